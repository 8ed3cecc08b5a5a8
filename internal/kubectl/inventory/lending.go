package inventory

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Lending is a pool's terms, with the defaults filled in.
type Lending struct {
	// Everyone is set if any pod may borrow. If not, Namespaces is those whose pods can.
	Everyone   bool             `json:"everyone"`
	Namespaces []string         `json:"namespaces,omitempty"`
	MaxPercent int64            `json:"maxPercent"`
	Reclaim    v1alpha1.Reclaim `json:"reclaim"`
}

// Loan is what one namespace's outsiders request in a pool.
type Loan struct {
	Namespace string `json:"namespace"`
	Pods      int    `json:"pods"`
	MilliCPU  int64  `json:"milliCPU"`
	Memory    int64  `json:"memoryBytes"`
}

func lendingOf(state *cluster.State, pool *pools.Pool) *Lending {
	terms := pool.Object.Spec.Lending
	lending := &Lending{Everyone: terms == nil || terms.Borrowers == nil, MaxPercent: pool.MaxPercent, Reclaim: v1alpha1.ReclaimNever}
	if pool.Reclaims {
		lending.Reclaim = v1alpha1.ReclaimAlways
	}
	if !lending.Everyone {
		lending.Namespaces = kube.Names(cluster.Where(state, func(n *v1.Namespace) bool { return pool.LendsToNamespace(n.Labels) }))
	}
	return lending
}

// loans is a pool's loans by namespace.
type loans map[string]Loan

func (l loans) add(pod *v1.Pod) {
	amount, loan := rules.AmountOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})), l[pod.Namespace]
	l[pod.Namespace] = Loan{pod.Namespace, loan.Pods + 1, loan.MilliCPU + amount.MilliCPU, loan.Memory + amount.Memory}
}

func (l loans) largestFirst() []Loan {
	return slices.SortedFunc(maps.Values(l), func(a, b Loan) int {
		return cmp.Or(cmp.Compare(b.MilliCPU, a.MilliCPU), cmp.Compare(b.Memory, a.Memory), cmp.Compare(a.Namespace, b.Namespace))
	})
}
