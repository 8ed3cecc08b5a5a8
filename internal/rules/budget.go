package rules

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

// Eviction is what the Eviction API would make of a request to evict one pod. Stock preemption's rule differs: it takes
// an empty selector to match no pod, and charges a budget for pods that are not Ready.
type Eviction struct {
	// Refusing holds the budgets because of which it is refused.
	Refusing []*policyv1.PodDisruptionBudget
	// Spent is the budget as the eviction would leave it, or nil if it costs none.
	Spent *policyv1.PodDisruptionBudget
}

// PastBudget says what to do about a budget that allows no eviction.
const PastBudget = "add a replica, loosen the budget's minAvailable or maxUnavailable, or delete the pod and accept the downtime"

// Allowed reports whether the pod would be evicted.
func (e Eviction) Allowed() bool { return len(e.Refusing) == 0 }

// Why says why it is refused.
func (e Eviction) Why() string {
	var names []string
	for _, budget := range e.Refusing {
		names = append(names, budget.Name)
	}
	if slices.Sort(names); len(names) > 1 {
		return "the Eviction API refuses a pod with more than one disruption budget: " + strings.Join(names, " and ")
	}
	return fmt.Sprintf("PodDisruptionBudget %s allows no disruption", strings.Join(names, ""))
}

// Covers reports whether the budget selects the pod. An invalid selector selects nothing.
func Covers(budget *policyv1.PodDisruptionBudget, pod *v1.Pod) bool {
	if budget.Namespace != pod.Namespace {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pod.Labels))
}

// JudgeEviction holds a pod's eviction to those of the budgets that cover it.
func JudgeEviction(pod *v1.Pod, budgets []*policyv1.PodDisruptionBudget) Eviction {
	if pod.Status.Phase == v1.PodPending || podutil.IsPodTerminal(pod) || pod.DeletionTimestamp != nil {
		return Eviction{}
	}
	budgets = slices.DeleteFunc(slices.Clone(budgets), func(budget *policyv1.PodDisruptionBudget) bool { return !Covers(budget, pod) })
	if len(budgets) != 1 {
		return Eviction{Refusing: budgets}
	}
	budget, status := budgets[0], budgets[0].Status
	healthy := status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy
	if !podutil.IsPodReady(pod) && (healthy || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow) {
		return Eviction{}
	}
	if status.ObservedGeneration < budget.Generation || status.DisruptionsAllowed <= 0 {
		return Eviction{Refusing: budgets}
	}
	spent := new(*budget)
	spent.Status.DisruptionsAllowed--
	return Eviction{Spent: spent}
}
