package simulator

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

// budgetIndex holds the names of the disruption budgets, each under the rarest label that it requires. A budget that requires
// none is under its namespace alone.
type budgetIndex map[podLabel][]string

type podLabel struct{ namespace, key, value string }

func newBudgetIndex(budgets []*policyv1.PodDisruptionBudget) budgetIndex {
	index := budgetIndex{}
	for _, budget := range budgets {
		under := podLabel{namespace: budget.Namespace}
		if selector := budget.Spec.Selector; selector != nil {
			for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
				if label := (podLabel{budget.Namespace, key, selector.MatchLabels[key]}); under.key == "" || len(index[label]) < len(index[under]) {
					under = label
				}
			}
		}
		index[under] = append(index[under], budget.Name)
	}
	return index
}

// JudgeEviction returns what the Eviction API would make of evicting the pod.
func (s *Scheduler) JudgeEviction(pod *v1.Pod) rules.Eviction {
	if s.budgets == nil {
		s.budgets = newBudgetIndex(cluster.All[*policyv1.PodDisruptionBudget](s.State))
	}
	names := slices.Clone(s.budgets[podLabel{namespace: pod.Namespace}])
	for key, value := range pod.Labels {
		names = append(names, s.budgets[podLabel{pod.Namespace, key, value}]...)
	}
	var budgets []*policyv1.PodDisruptionBudget
	for _, name := range slices.Sorted(slices.Values(names)) {
		budgets = append(budgets, s.withStatus(cluster.Get[*policyv1.PodDisruptionBudget](s.State, pod.Namespace, name)))
	}
	return rules.JudgeEviction(pod, budgets)
}

// withStatus does the disruption controller's work for a budget that was written by hand, and so has no status.
func (s *Scheduler) withStatus(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	if budget.Status.ObservedGeneration > 0 || !equality.Semantic.DeepEqual(budget.Status, policyv1.PodDisruptionBudgetStatus{}) {
		return budget
	}
	budget = new(*budget)
	expected, status := 0, &budget.Status
	for _, pod := range cluster.In[*v1.Pod](s.State, budget.Namespace) {
		if isLive(pod) && rules.Covers(budget, pod) {
			if expected++; s.IsReady(pod) {
				status.CurrentHealthy++
			}
		}
	}
	// A value that is missing or malformed counts as zero.
	desired, _ := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, expected, true)
	if unavailable, err := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MaxUnavailable, expected, true); err == nil {
		desired = max(expected-unavailable, 0)
	}
	status.DesiredHealthy, status.DisruptionsAllowed = int32(desired), max(status.CurrentHealthy-int32(desired), 0)
	return budget
}

// Spend charges a disruption budget for an eviction.
func (s *Scheduler) Spend(eviction rules.Eviction) {
	if spent := eviction.Spent; spent != nil {
		spent.Status.ObservedGeneration = max(spent.Generation, 1)
		s.Put(spent)
	}
}
