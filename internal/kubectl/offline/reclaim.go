package offline

import (
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/plugin"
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
		restore = restore.Then(s.spendBudgets(victim)).Then(s.Remove(victim))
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

// spendBudgets counts an eviction as the disruption controller would, so that the next member has less to spend.
func (s *Scheduler) spendBudgets(victim *v1.Pod) Undo {
	undo := Nothing
	if victim.DeletionTimestamp != nil {
		return undo
	}
	for _, budget := range cluster.Where(s.State, func(budget *policyv1.PodDisruptionBudget) bool { return budget.Namespace == victim.Namespace }) {
		if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(victim.Labels)) {
			spent := budget.DeepCopy()
			spent.Status.DisruptionsAllowed = max(spent.Status.DisruptionsAllowed-1, 0)
			undo = undo.Then(s.Put(spent))
		}
	}
	return undo
}
