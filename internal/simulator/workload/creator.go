package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
)

// Admit does to the state's drafts what admission and the volume controller would have done by the time a
// scheduler saw them. A pod that the API server would refuse stays in the state, marked. Call it once.
func Admit(state *cluster.State) {
	c := NewCreator(state)
	state.AddMissingNamespaces()
	for _, draft := range cluster.Where(state, cluster.IsDraft[*v1.PersistentVolume]) {
		if draft.Status.Phase == v1.VolumePending {
			available := draft.DeepCopy()
			available.Status.Phase = v1.VolumeAvailable
			state.Put(available)
		}
	}
	for _, draft := range cluster.Where(state, cluster.IsDraft[*v1.PersistentVolumeClaim]) {
		c.Claim(draft)
	}

	var wanted []*v1.Pod
	for _, draft := range cluster.Where(state, cluster.IsDraft[*v1.Pod]) {
		if IsMadeUp(draft) || !admit.Exists(draft) {
			wanted = append(wanted, draft)
			state.Remove(draft) // It takes nothing of a quota yet.
			continue
		}
		// It is there, so whatever would refuse it now came later.
		pod, _ := c.Prepare(draft)
		pod.Spec.SchedulerName = draft.Spec.SchedulerName
		c.addClaims(pod)
		state.Put(pod)
	}
	for _, draft := range wanted {
		c.Create(draft)
	}
	c.note()
}

// RefusalOf returns why the API server would not create a pod of the state's, or nil.
func RefusalOf(pod *v1.Pod) *admit.Refusal { return admit.RefusalOf(pod) }

// Creator adds new pods to a state, with their claims, as controllers and the API server would.
type Creator struct {
	*admit.Server
	state *cluster.State
	last  preparedPod
}

// preparedPod is what admission made of a pod. The other pods of its Maker share its containers.
type preparedPod struct {
	container *v1.Container
	spec      *v1.PodSpec
	refusal   *admit.Refusal
}

// NewCreator returns a Creator. Make it before any pod is removed from the state.
func NewCreator(state *cluster.State) *Creator {
	return &Creator{Server: admit.New(state), state: state}
}

// Create admits a pod and adds it to the state. If it is refused, it is added with that mark.
func (c *Creator) Create(draft *v1.Pod) *v1.Pod { return c.Add(marked(c.prepare(draft))) }

// Add is Create for a pod from NextPod, which only the quotas have yet to admit.
func (c *Creator) Add(pod *v1.Pod) *v1.Pod {
	if pod = new(*pod); RefusalOf(pod) == nil {
		pod = marked(pod, c.CheckQuotas(pod))
	}
	c.addClaims(pod)
	c.state.Put(pod)
	return pod
}

// Delete removes a pod, and the claims that were made for it alone.
func (c *Creator) Delete(pod *v1.Pod) {
	c.state.Remove(pod)
	for _, claim := range OwnClaims(c.state, pod) {
		c.state.Remove(claim)
	}
}

func marked(pod *v1.Pod, refusal *admit.Refusal) *v1.Pod {
	if refusal != nil {
		admit.MarkRefused(pod, refusal)
	}
	return pod
}

// prepare admits one pod of a template, and has the rest share its spec: there can be 150,000 of them.
func (c *Creator) prepare(draft *v1.Pod) (*v1.Pod, *admit.Refusal) {
	if len(draft.Spec.Containers) == 0 || admit.UsesLabelKeys(&draft.Spec) {
		return c.Prepare(draft)
	}
	if c.last.container != &draft.Spec.Containers[0] {
		pod, refusal := c.Prepare(draft)
		c.last = preparedPod{&draft.Spec.Containers[0], &pod.Spec, refusal}
	}
	pod := *draft
	pod.Spec = *c.last.spec
	pod.Spec.Volumes, pod.Spec.Affinity = draft.Spec.Volumes, draft.Spec.Affinity
	return &pod, c.last.refusal
}

func (c *Creator) note() {
	for _, class := range sets.List(c.Provisioned) {
		c.state.Notef("StorageClass %s makes a volume before its pod has a node, and is taken to make one that every node can reach", class)
	}
}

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
