package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/simulator/cluster"
)

// StatefulClaimName returns the name of the claim that a StatefulSet makes for a pod from one of its templates.
func StatefulClaimName(template *v1.PersistentVolumeClaim, pod *v1.Pod) string {
	return template.Name + "-" + pod.Name
}

// addClaims makes the claims that controllers make for each pod: a StatefulSet's, ephemeral volumes, and devices by template.
func (c *Creator) addClaims(pod *v1.Pod) {
	if set, isSet := Controller(c.state, pod).(*appsv1.StatefulSet); isSet {
		for _, template := range set.Spec.VolumeClaimTemplates {
			claim := template.DeepCopy()
			claim.Namespace, claim.Name = pod.Namespace, StatefulClaimName(claim, pod)
			c.addIfMissing(claim)
		}
	}
	own := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: pod.Namespace, Name: name, OwnerReferences: ownedBy(pod)}
	}
	for i, volume := range pod.Spec.Volumes {
		if source := volume.Ephemeral; source != nil && source.VolumeClaimTemplate != nil {
			name := ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i])
			c.addIfMissing(&v1.PersistentVolumeClaim{ObjectMeta: own(name), Spec: *source.VolumeClaimTemplate.Spec.DeepCopy()})
		}
	}
	if len(pod.Status.ResourceClaimStatuses) > 0 {
		return
	}
	for _, wanted := range pod.Spec.ResourceClaims {
		template := cluster.Get[*resourcev1.ResourceClaimTemplate](c.state, pod.Namespace, ptr.Deref(wanted.ResourceClaimTemplateName, ""))
		status := v1.PodResourceClaimStatus{Name: wanted.Name}
		if template != nil {
			status.ResourceClaimName = new(pod.Name + "-" + wanted.Name)
			c.addIfMissing(&resourcev1.ResourceClaim{ObjectMeta: own(*status.ResourceClaimName), Spec: *template.Spec.Spec.DeepCopy()})
		} else if wanted.ResourceClaimTemplateName == nil || !c.state.Hides("resourceclaimtemplates.resource.k8s.io") {
			continue
		}
		pod.Status.ResourceClaimStatuses = append(pod.Status.ResourceClaimStatuses, status)
	}
}

func (c *Creator) addIfMissing(object cluster.Object) {
	if c.state.Find(object) != nil {
		return
	}
	objectfile.Default(object)
	MarkMadeUp(object)
	if claim, isClaim := object.(*v1.PersistentVolumeClaim); isClaim {
		c.Claim(claim)
	} else {
		c.state.Put(object)
	}
}

// OwnClaims returns the claims that were made for the pod alone, and are deleted with it.
func OwnClaims(state *cluster.State, pod *v1.Pod) []cluster.Object {
	var own []cluster.Object
	for _, claim := range ClaimsIn(state, pod) {
		if metav1.IsControlledBy(claim, pod) {
			own = append(own, claim)
		}
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		if claim := cluster.Get[*resourcev1.ResourceClaim](state, pod.Namespace, ptr.Deref(status.ResourceClaimName, "")); claim != nil && metav1.IsControlledBy(claim, pod) {
			own = append(own, claim)
		}
	}
	return own
}
