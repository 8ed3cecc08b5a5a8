package simulator

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

// budgetIndex finds the disruption budgets of a pod, and the pods of a budget.
type budgetIndex struct {
	// names holds each budget under the rarest label that it requires. One that requires none is under its namespace alone.
	names map[podLabel][]string
	// pods holds the pods that have each of those labels.
	pods  map[podLabel]sets.Set[*v1.Pod]
	under map[types.NamespacedName]podLabel
}

type podLabel struct{ namespace, key, value string }

func newBudgetIndex(state *cluster.State) *budgetIndex {
	index := &budgetIndex{map[podLabel][]string{}, map[podLabel]sets.Set[*v1.Pod]{}, map[types.NamespacedName]podLabel{}}
	for _, budget := range cluster.All[*policyv1.PodDisruptionBudget](state) {
		under := podLabel{namespace: budget.Namespace}
		if selector := budget.Spec.Selector; selector != nil {
			for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
				if label := (podLabel{budget.Namespace, key, selector.MatchLabels[key]}); under.key == "" || len(index.names[label]) < len(index.names[under]) {
					under = label
				}
			}
		}
		index.names[under], index.pods[under], index.under[cluster.NameOf(budget)] = append(index.names[under], budget.Name), sets.New[*v1.Pod](), under
	}
	for _, pod := range cluster.All[*v1.Pod](state) {
		index.follow(nil, pod)
	}
	return index
}

// labelsOf returns those of the pod's labels that some budget is under.
func (b *budgetIndex) labelsOf(object cluster.Object) (found []podLabel) {
	if b == nil || object == nil {
		return nil
	}
	found = []podLabel{{namespace: object.GetNamespace()}}
	for key, value := range object.GetLabels() {
		found = append(found, podLabel{object.GetNamespace(), key, value})
	}
	return slices.DeleteFunc(found, func(label podLabel) bool { return b.names[label] == nil })
}

// follow takes in a change to a pod.
func (b *budgetIndex) follow(before, after cluster.Object) {
	for _, label := range b.labelsOf(before) {
		b.pods[label].Delete(before.(*v1.Pod))
	}
	for _, label := range b.labelsOf(after) {
		b.pods[label].Insert(after.(*v1.Pod))
	}
}

// JudgeEviction returns what the Eviction API would make of evicting the pod.
func (s *Scheduler) JudgeEviction(pod *v1.Pod) rules.Eviction {
	if s.budgets == nil {
		s.budgets = newBudgetIndex(s.State)
	}
	var budgets []*policyv1.PodDisruptionBudget
	for _, label := range s.budgets.labelsOf(pod) {
		for _, name := range s.budgets.names[label] {
			budgets = append(budgets, s.withStatus(cluster.Get[*policyv1.PodDisruptionBudget](s.State, pod.Namespace, name)))
		}
	}
	slices.SortFunc(budgets, kube.ByName)
	return rules.JudgeEviction(pod, budgets)
}

// withStatus does the disruption controller's work for a budget that was written by hand, and so has no status.
func (s *Scheduler) withStatus(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	if status := budget.Status; status.ObservedGeneration > 0 || status.DisruptionsAllowed+status.CurrentHealthy+status.DesiredHealthy+status.ExpectedPods > 0 {
		return budget
	}
	budget = new(*budget)
	expected, status := 0, &budget.Status
	for pod := range s.budgets.pods[s.budgets.under[cluster.NameOf(budget)]] {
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
