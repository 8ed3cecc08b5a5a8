package workload

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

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
