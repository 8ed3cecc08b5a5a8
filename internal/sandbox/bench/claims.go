package bench

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"berth.dev/berth/internal/kube/objectfile"
)

// driver is the CSI driver of the volumes that are made for claims which the files have none for.
const driver = "bench.berth.dev"

// takeClaims takes the claims and volumes out of the cluster's objects, adds a claim for each pod of a StatefulSet, and binds
// every claim. No controller runs, and a claim that one scheduler had bound would leave the next less to do.
func (p *plan) takeClaims() (claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) {
	p.cluster = slices.DeleteFunc(p.cluster, func(object objectfile.Object) bool {
		switch value := object.Value.DeepCopyObject().(type) {
		case *v1.PersistentVolumeClaim:
			claims = append(claims, value)
		case *v1.PersistentVolume:
			volumes = append(volumes, value)
		default:
			return false
		}
		return true
	})
	for i, group := range p.order {
		for _, claim := range p.groups[group].claims {
			pod := p.pod(i, binder)
			claims = append(claims, &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: claim.Name + "-" + pod.Name}, Spec: claim.Spec})
		}
	}
	given := volumes
	// Claims that name their volumes go first, so that no other claim takes those.
	slices.SortStableFunc(claims, func(a, b *v1.PersistentVolumeClaim) int { return len(b.Spec.VolumeName) - len(a.Spec.VolumeName) })
	for _, claim := range claims {
		claim.Namespace, claim.ResourceVersion = namespaceOf(claim), ""
		bound := volumeFor(claim, given)
		if bound == nil {
			bound = &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bench-", len(volumes))}, Spec: v1.PersistentVolumeSpec{
				Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
			}}
			bound.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: bound.Name}
			volumes = append(volumes, bound)
		}
		claim.Spec.VolumeName, bound.Spec.ClaimRef = bound.Name, &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
	}
	return claims, volumes
}

// volumeFor returns the volume that Kubernetes would bind the claim to, if any.
func volumeFor(claim *v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) *v1.PersistentVolume {
	var candidates []*v1.PersistentVolume
	for _, candidate := range volumes {
		candidate.Status.Phase = v1.VolumeAvailable
		if candidate.Name == claim.Spec.VolumeName {
			return candidate
		} else if volume.CheckAccessModes(claim, candidate) {
			candidates = append(candidates, candidate)
		}
	}
	// A claim with a bad selector is refused when it is created.
	match, _ := volume.FindMatchingVolume(claim, candidates, nil, nil, false, true)
	return match
}

func (r *race) createClaims(ctx context.Context, claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) error {
	core := r.cluster.Client.CoreV1()
	err := inParallel(ctx, len(volumes), func(ctx context.Context, i int) error {
		volumes[i].ResourceVersion = ""
		_, err := core.PersistentVolumes().Create(ctx, volumes[i], metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, len(claims), func(ctx context.Context, i int) error {
		stored, err := core.PersistentVolumeClaims(claims[i].Namespace).Create(ctx, claims[i], metav1.CreateOptions{})
		if err == nil {
			stored.Status.Phase = v1.ClaimBound
			_, err = core.PersistentVolumeClaims(stored.Namespace).UpdateStatus(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
}
