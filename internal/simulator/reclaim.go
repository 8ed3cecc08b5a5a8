package simulator

import (
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

// PlaceOrReclaim is Place, and also returns the borrowers that the pod evicted from its pool.
func (s *Scheduler) PlaceOrReclaim(pod *v1.Pod) (Outcome, Undo) {
	outcome, undo, _ := s.placeOrReclaim(pod, framework.NewCycleState())
	return outcome, undo
}

func (s *Scheduler) placeOrReclaim(pod *v1.Pod, state *framework.CycleState) (Outcome, Undo, *framework.FitError) {
	node, undo, unfit := s.place(pod, state)
	plan := plugin.ReclaimOf(state)
	if plan == nil || plan.Node == "" {
		return Outcome{Node: node}, undo, unfit
	}
	restore := Nothing
	for _, victim := range plan.Victims {
		restore = restore.Then(s.Evict(victim))
	}
	pod = new(*pod)
	pod.Status.NominatedNodeName = plan.Node
	node, undo, _ = s.place(pod, framework.NewCycleState())
	if node == "" {
		restore()
		return Outcome{}, Nothing, nil
	}
	return Outcome{Node: node, Victims: plan.Victims, Reclaimed: true}, restore.Then(undo), nil
}

// JudgeEviction returns what the Eviction API would make of evicting the pod.
func (s *Scheduler) JudgeEviction(pod *v1.Pod) rules.Eviction {
	eviction := rules.JudgeEviction(pod, cluster.Where(s.State, func(budget *policyv1.PodDisruptionBudget) bool { return budget.Namespace == pod.Namespace }))
	// A budget that was written by hand has no status to go by.
	if len(eviction.Refusing) == 1 && eviction.Refusing[0].Status.ObservedGeneration == 0 && eviction.Refusing[0].Status.ExpectedPods == 0 {
		return rules.Eviction{}
	}
	return eviction
}

// Evict removes a pod and charges its budget, whether or not that allows it.
func (s *Scheduler) Evict(pod *v1.Pod) Undo {
	if spent := s.JudgeEviction(pod).Spent; spent != nil {
		return s.Put(spent).Then(s.Remove(pod))
	}
	return s.Remove(pod)
}
