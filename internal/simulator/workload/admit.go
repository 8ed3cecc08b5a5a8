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
	admit.SettleQuotas(state)
	state.AddMissingNamespaces()
	for _, draft := range cluster.Where(state, isDraft[*v1.PersistentVolume]) {
		if draft.Status.Phase == v1.VolumePending {
			available := draft.DeepCopy()
			available.Status.Phase = v1.VolumeAvailable
			state.Put(available)
		}
	}
	c := NewCreator(state, func(object cluster.Object) { state.Put(object) })
	for _, draft := range cluster.Where(state, isDraft[*v1.PersistentVolumeClaim]) {
		c.server.Claim(draft, c.put)
	}

	var wanted []*v1.Pod
	for _, draft := range cluster.Where(state, isDraft[*v1.Pod]) {
		if IsMadeUp(draft) || !admit.Exists(draft) {
			wanted = append(wanted, draft)
			state.Remove(draft) // It takes nothing of a quota yet.
			continue
		}
		// It is there, so whatever would refuse it now came later.
		pod, _ := c.server.Prepare(draft)
		pod.Spec.SchedulerName = draft.Spec.SchedulerName
		c.addClaims(pod)
		state.Put(pod)
	}
	for _, draft := range wanted {
		c.Create(draft)
	}
	c.note()
}

func isDraft[T cluster.Object](object T) bool { return cluster.IsDraft(object) }

// RefusalOf returns why the API server would not create a pod of the state's, or nil.
func RefusalOf(pod *v1.Pod) *admit.Refusal { return admit.RefusalOf(pod) }

// SettleQuotas must be called before any pod is removed from a state that is yet to go through Admit.
func SettleQuotas(state *cluster.State) { admit.SettleQuotas(state) }

// Creator adds new pods to a state, with their claims.
type Creator struct {
	state  *cluster.State
	put    func(cluster.Object)
	server *admit.Server
	// prepared holds what admission made of the first of a Maker's pods, by the containers that they share.
	prepared map[*v1.Container]preparedPod
}

type preparedPod struct {
	spec    *v1.PodSpec
	refusal *admit.Refusal
}

// NewCreator returns a Creator that changes the state through put.
func NewCreator(state *cluster.State, put func(cluster.Object)) *Creator {
	return &Creator{state, put, admit.New(state), map[*v1.Container]preparedPod{}}
}

// Create admits a pod that is not in the state, and adds it. If it is refused, it is added with that mark.
func (c *Creator) Create(draft *v1.Pod) (*v1.Pod, *admit.Refusal) {
	pod, refusal := c.prepare(draft)
	if refusal == nil {
		refusal = c.server.Charge(pod)
	}
	if refusal != nil {
		admit.MarkRefused(pod, refusal)
	}
	c.addClaims(pod)
	c.put(pod)
	return pod, refusal
}

// Release gives back a pod's share of its quotas. Call it before the pod is removed.
func (c *Creator) Release(pod *v1.Pod) { c.server.Release(pod) }

// prepare admits one pod of a template, and has the rest share its spec: there can be 150,000 of them.
func (c *Creator) prepare(draft *v1.Pod) (*v1.Pod, *admit.Refusal) {
	if len(draft.Spec.Containers) == 0 || admit.UsesLabelKeys(&draft.Spec) {
		return c.server.Prepare(draft)
	}
	first, known := c.prepared[&draft.Spec.Containers[0]]
	if !known {
		pod, refusal := c.server.Prepare(draft)
		first = preparedPod{&pod.Spec, refusal}
		c.prepared[&draft.Spec.Containers[0]] = first
	}
	pod := *draft
	pod.Spec = *first.spec
	pod.Spec.Volumes, pod.Spec.Affinity = draft.Spec.Volumes, draft.Spec.Affinity
	return &pod, first.refusal
}

func (c *Creator) note() {
	for _, class := range sets.List(c.server.Provisioned) {
		c.state.Notef("StorageClass %s makes a volume before its pod has a node, and is taken to make one that every node can reach", class)
	}
}
