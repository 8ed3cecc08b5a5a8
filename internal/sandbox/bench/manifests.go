package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
)

const (
	podName = "bench-%06d"
	// measuredLabel marks the pods that a run schedules, with the number of their group.
	measuredLabel = "berth.dev/bench"
	// hintsAnnotation marks a workload whose tolerations and node selector stand for Berth's rules. Berth's pods go without them.
	hintsAnnotation = "bench.berth.dev/hints"
	// churnAnnotation marks an object that is created and deleted again and again during a run.
	churnAnnotation = "bench.berth.dev/churn"
)

// plan is manifests, sorted into the pods to schedule and the cluster around them.
type plan struct {
	groups []group
	// order holds each pod's group, in the order that the pods are created: the groups take turns.
	order          []int
	cluster, churn []objectfile.Object
}

// group is the pods of one template.
type group struct {
	source   objectfile.Object
	template v1.PodTemplateSpec
	pods     int
	// selector is nil unless schedulers spread the pods by their owner. A ReplicaSet then stands in for that owner.
	selector *metav1.LabelSelector
	owner    []metav1.OwnerReference
	// claims is a StatefulSet's claim templates.
	claims []v1.PersistentVolumeClaim
}

// newPlan deals that many pods evenly to the workloads, or with 0 gives each the replicas that it states.
func newPlan(objects []objectfile.Object, pods int) (*plan, error) {
	p, stated := &plan{}, 0
	for _, object := range objects {
		if pod, isPod := object.Value.(*v1.Pod); isPod {
			// No kubelet runs, so a victim with a grace period would never go.
			pod.Spec.TerminationGracePeriodSeconds = new(int64(0))
		}
		switch g, isWorkload := groupOf(object.Value); {
		case object.Value.GetAnnotations()[churnAnnotation] == "true":
			p.churn = append(p.churn, object)
		case isWorkload:
			// Either would keep the pod from the schedulers.
			g.template.Spec.NodeName, g.template.Spec.SchedulingGates = "", nil
			g.source, stated = object, stated+max(g.pods, 0)
			p.groups = append(p.groups, g)
		default:
			p.cluster = append(p.cluster, object)
		}
	}
	switch nodes := len(valuesOf[*v1.Node](p.cluster)); {
	case len(p.groups) == 0:
		return nil, errors.New("the files hold nothing to schedule: add a Deployment, ReplicaSet, StatefulSet, Job, CronJob or a Pod with no nodeName")
	case pods == 0 && (stated < 1 || stated > mostPods):
		return nil, fmt.Errorf("the files ask for %d pods, and a run takes from 1 to %d: change their replicas, or give --pods", stated, mostPods)
	case nodes > mostNodes:
		return nil, fmt.Errorf("the files hold %d nodes, and the limit is %d", nodes, mostNodes)
	}
	wanting := make([]int, len(p.groups))
	for i := range p.groups {
		wanting[i] = i
		if pods > 0 {
			p.groups[i].pods = (pods + len(p.groups) - 1 - i) / len(p.groups)
		}
	}
	for round := 0; len(wanting) > 0; round++ {
		wanting = slices.DeleteFunc(wanting, func(i int) bool { return p.groups[i].pods <= round })
		p.order = append(p.order, wanting...)
	}
	return p, nil
}

func valuesOf[T objectfile.Value](objects []objectfile.Object) (values []T) {
	for _, object := range objects {
		if value, ok := object.Value.(T); ok {
			values = append(values, value)
		}
	}
	return values
}

func groupOf(object objectfile.Value) (g group, isWorkload bool) {
	count := func(replicas *int32) int { return int(ptr.Deref(replicas, 1)) }
	switch o := object.(type) {
	case *appsv1.Deployment:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.ReplicaSet:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas)}, true
	case *appsv1.StatefulSet:
		return group{template: o.Spec.Template, selector: o.Spec.Selector, pods: count(o.Spec.Replicas), claims: o.Spec.VolumeClaimTemplates}, true
	case *batchv1.Job:
		return group{template: o.Spec.Template, pods: count(o.Spec.Parallelism)}, true
	case *batchv1.CronJob:
		return group{template: o.Spec.JobTemplate.Spec.Template, pods: count(o.Spec.JobTemplate.Spec.Parallelism)}, true
	case *v1.Pod:
		return group{template: v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}, pods: 1}, o.Spec.NodeName == ""
	}
	return group{}, false
}

// blame says which object an error is about.
func (g group) blame(err error) error {
	if err == nil {
		return nil
	}
	return &objectfile.Error{Position: g.source.Position, Err: err}
}

// needsOwnNodes reports whether the pods have a required term by hostname, which InterPodAffinityHostnameFastPath speeds up.
func (g group) needsOwnNodes() bool {
	apart := ptr.Deref(g.template.Spec.Affinity, v1.Affinity{}).PodAntiAffinity
	return apart != nil && slices.ContainsFunc(apart.RequiredDuringSchedulingIgnoredDuringExecution,
		func(term v1.PodAffinityTerm) bool { return term.TopologyKey == v1.LabelHostname })
}

// pod returns the i-th pod, as that scheduler gets it.
func (p *plan) pod(i int, s *Scheduler) *v1.Pod {
	g := p.groups[p.order[i]]
	pod := &v1.Pod{Spec: *g.template.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Name: fmt.Sprintf(podName, i), Namespace: sandbox.NamespaceOf(g.source.Value), OwnerReferences: g.owner, Annotations: g.template.Annotations,
		Labels: labels.Merge(g.template.Labels, labels.Set{measuredLabel: strconv.Itoa(p.order[i])}),
	}}
	pod.Spec.SchedulerName, pod.Spec.TerminationGracePeriodSeconds = s.schedulerName, new(int64(0))
	if s.isBerth() && g.source.Value.GetAnnotations()[hintsAnnotation] == "true" {
		pod.Spec.Tolerations, pod.Spec.NodeSelector = nil, nil
	}
	if _, isStateful := g.source.Value.(*appsv1.StatefulSet); isStateful {
		pod.Labels[appsv1.StatefulSetPodNameLabel], pod.Labels[appsv1.PodIndexLabel] = pod.Name, strconv.Itoa(i)
	}
	for _, claim := range g.claims {
		source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + pod.Name}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: claim.Name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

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
		claim.Namespace, claim.ResourceVersion = sandbox.NamespaceOf(claim), ""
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
