package dedicatedpool

import (
	"sync"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// budgets is the disruption budgets as one plan sees them. Stock preemption's own check would not do: it takes an
// empty selector to match no pod, where the Eviction API takes it to match all. It is safe for concurrent use.
type budgets struct {
	lister policylisters.PodDisruptionBudgetLister
	pods   corelisters.PodLister
	recent recent

	mu          sync.Mutex
	byNamespace map[string][]*budget
}

type budget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	// left is how many more of its pods may be evicted.
	left int
}

func (pl *dedicatedPool) budgetsNow() *budgets {
	return &budgets{lister: pl.budgets, pods: pl.pods, recent: pl.evictions.recent(), byNamespace: map[string][]*budget{}}
}

// covering returns the budgets that the pod's eviction would count against.
func (b *budgets) covering(pod *v1.Pod) []*budget {
	var covering []*budget
	for _, candidate := range b.in(pod.Namespace) {
		if _, counted := candidate.Status.DisruptedPods[pod.Name]; !counted && candidate.selector.Matches(labels.Set(pod.Labels)) {
			covering = append(covering, candidate)
		}
	}
	return covering
}

func (b *budgets) in(namespace string) []*budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	all, known := b.byNamespace[namespace]
	if !known {
		objects, _ := b.lister.PodDisruptionBudgets(namespace).List(labels.Everything()) // A lister's List can't fail.
		for _, object := range objects {
			all = append(all, &budget{object, selectorOf(object), b.left(object)})
		}
		b.byNamespace[namespace] = all
	}
	return all
}

// selectorOf matches nothing if the selector is invalid, as in the disruption controller.
func selectorOf(object *policyv1.PodDisruptionBudget) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(object.Spec.Selector)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

// left is what the budget's status allows, less the recent evictions that it does not show yet.
func (b *budgets) left(object *policyv1.PodDisruptionBudget) int {
	status := object.Status
	if status.ObservedGeneration != 0 && status.ObservedGeneration < object.Generation {
		return 0
	}
	charged, unseen := 0, 0
	for _, ev := range b.recent {
		if version, covered := ev.budgets[object.UID]; covered {
			charged++
			if version == object.ResourceVersion {
				unseen++
			}
		}
	}
	if charged > unseen {
		// The status has been written since, but perhaps from an older view of the pods.
		unseen = max(unseen, min(charged, int(status.CurrentHealthy)-b.healthy(object)))
	}
	return int(status.DisruptionsAllowed) - unseen
}

func (b *budgets) healthy(object *policyv1.PodDisruptionBudget) int {
	pods, _ := b.pods.Pods(object.Namespace).List(selectorOf(object)) // A lister's List can't fail.
	count := 0
	for _, pod := range pods {
		if podutil.IsPodReady(pod) && !b.recent.leaving(pod) {
			count++
		}
	}
	return count
}

// spending counts the evictions that one dry run has set against each budget.
type spending map[*budget]int

// spend charges for evicting all of the pods, or returns a budget that forbids it.
func (b *budgets) spend(spent spending, pods []*v1.Pod) (exhausted *budget) {
	cost := spending{}
	for _, pod := range pods {
		for _, covering := range b.covering(pod) {
			cost[covering]++
			if spent[covering]+cost[covering] > covering.left {
				return covering
			}
		}
	}
	for covering, count := range cost {
		spent[covering] += count
	}
	return nil
}
