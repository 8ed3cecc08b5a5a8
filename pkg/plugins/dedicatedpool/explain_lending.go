package dedicatedpool

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// maxEntries is the CRD's limit on borrowers.
const maxEntries = 64

func describeBorrowers(pool *pools.Pool) string {
	switch borrowers := pool.Object.Spec.Lending.Borrowers; {
	case len(borrowers) == 0 || pool.MaxPercent == 0:
		return "lends to no one"
	case len(borrowers) == 1:
		return "lends only to " + describeMember(borrowers[0])
	default:
		return "lends only to " + describeMember(borrowers[0]) + " and some others"
	}
}

func lendTo(pool *pools.Pool, namespace *v1.Namespace, caution string) []plugin.Remedy {
	if pool.MaxPercent == 0 || len(pool.Object.Spec.Lending.Borrowers) >= maxEntries {
		return nil
	}
	entry := v1alpha1.Member{NamespaceSelector: &v1alpha1.Selector{
		MatchLabels: map[string]v1alpha1.LabelValue{v1.LabelMetadataName: v1alpha1.LabelValue(namespace.Name)},
	}}
	return []plugin.Remedy{plugin.Editing(plugin.Remedy{
		Kind: "LendPool", Subject: pool.Name, Cost: plugin.CostPolicy - plugin.CostTypo/2, Caution: caution,
		Summary: fmt.Sprintf("let namespace %s borrow from pool %s", namespace.Name, pool.Name),
	}, pool.Object, func(p *v1alpha1.DedicatedPool) { p.Spec.Lending.Borrowers = append(p.Spec.Lending.Borrowers, entry) })}
}

func (s *state) explainLoans(info fwk.NodeInfo, exceeded []loan) []plugin.Refusal {
	var refusals []plugin.Refusal
	for _, l := range exceeded {
		for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
			if l.lacks(s.need(), name) {
				refusals = append(refusals, explainLoan(l, name, s.need().Of(name), rules.AmountIn(info.GetAllocatable()).Of(name)))
			}
		}
	}
	return refusals
}

func explainLoan(l loan, name v1.ResourceName, need, allocatable int64) plugin.Refusal {
	share, left := l.share.Of(name), l.share.Beyond(l.used).Of(name)
	refusal := plugin.Refusal{
		Reason: reasonShare, Topic: l.pool.Name + " " + string(name), Temporary: need <= share, Shortfall: 1 - float64(left)/float64(need),
		Text: fmt.Sprintf("%s: needs %s; %s left of the %s (%d%%) that pool %s lends",
			text.Resource(name), text.Asked(name, need), text.Room(name, left), text.Room(name, share), l.pool.MaxPercent, l.pool.Name),
		Shrink: &plugin.Shrink{Name: name, Need: need, Room: left, Forced: need > share},
	}
	if wanted := l.used.Of(name) + need; wanted <= allocatable {
		percent := int32((wanted*100 + allocatable - 1) / allocatable)
		refusal.Remedies = []plugin.Remedy{plugin.Editing(plugin.Remedy{
			Kind: "LendMore", Subject: l.pool.Name, Cost: plugin.CostPolicy, Summary: fmt.Sprintf("have pool %s lend %d%% of each node", l.pool.Name, percent),
			Caution: fmt.Sprintf("the rest is kept for the members of pool %s, so ask its owner", l.pool.Name),
		}, l.pool.Object, func(p *v1alpha1.DedicatedPool) { p.Spec.Lending.MaxPercent = &percent })}
	}
	return refusal
}

// explainOutsiders names the outsiders on a node of the pod's own pool, and says why they keep their room.
func (s *state) explainOutsiders(ctx context.Context, cycleState fwk.CycleState, info fwk.NodeInfo) []plugin.Refusal {
	var refusals []plugin.Refusal
	for _, pool := range s.nodePools(info.Node()).Pools {
		if !s.membership.In(pool) {
			continue
		}
		var borrowers, others []*v1.Pod
		for _, resident := range info.GetPods() {
			switch pod := resident.GetPod(); {
			case !s.plugin.isOutsider(pool, pod):
			case s.mayDisplace(pod, info.Node()):
				borrowers = append(borrowers, pod)
			default:
				others = append(others, pod)
			}
		}
		if len(borrowers) > 0 {
			refusals = append(refusals, s.explainBorrowers(ctx, cycleState, info, pool, borrowers))
		}
		if len(others) > 0 {
			refusals = append(refusals, plugin.Refusal{
				Temporary: true, Topic: "outsiders in " + pool.Name,
				Text: fmt.Sprintf("runs %s that pool %s can't take back from: %s", text.Count(len(others), "outsider"), pool.Name, listPods(others)),
			})
		}
	}
	return refusals
}

func listPods(pods []*v1.Pod) string {
	return text.List(slices.Sorted(slices.Values(kube.FullNames(pods))))
}

func (s *state) explainBorrowers(ctx context.Context, cycleState fwk.CycleState, info fwk.NodeInfo, pool *pools.Pool, borrowers []*v1.Pod) plugin.Refusal {
	var why string
	refusal := plugin.Refusal{Temporary: true}
	switch {
	case !pool.LastResort:
		why = fmt.Sprintf("pool %s no longer admits outsiders, but moves none that are running", pool.Name)
		refusal.Advice = "kubectl berth rebalance moves outsiders out of a pool."
	case !pool.Reclaims:
		why = fmt.Sprintf("pool %s does not take back what it lends", pool.Name)
		refusal.Remedies = []plugin.Remedy{plugin.Editing(plugin.Remedy{
			Kind: "ReclaimPool", Subject: pool.Name, Cost: plugin.CostSmall,
			Summary: fmt.Sprintf("set lending on pool %s, so that its members evict borrowers", pool.Name),
			Caution: "from then on a borrower is evicted whenever a member needs its room",
		}, pool.Object, func(p *v1alpha1.DedicatedPool) {
			p.Spec.Lending = cmp.Or(p.Spec.Lending, &v1alpha1.Lending{})
			p.Spec.Lending.Reclaim = v1alpha1.ReclaimAlways
		})}
	case neverPreempts(s.pod):
		why = "a pod with preemptionPolicy: Never evicts no borrower"
	case !s.reclaims:
		why = "the scheduler's config turns off DedicatedPool's postFilter, which evicts borrowers"
	case s.plugin.roundsOf(s.pod) >= maxRounds:
		why = fmt.Sprintf("the pod has evicted borrowers %d times and still found no room, so it evicts no more", maxRounds)
		refusal.Advice = "Look for pods that come back to the pool when they are evicted. A new pod starts its count again."
	default:
		why = s.whyNoReclaim(ctx, cycleState, info)
	}
	refusal.Text, refusal.Topic = fmt.Sprintf("is lent to %s; %s", listPods(borrowers), why), why
	return refusal
}

func (s *state) whyNoReclaim(ctx context.Context, cycleState fwk.CycleState, info fwk.NodeInfo) string {
	d := s.newDryRun()
	if d.best(ctx, cycleState, []fwk.NodeInfo{info}).Node != "" {
		return "the pod can take its room back"
	}
	victims, _ := d.evaluator().GetVictimsOnNode(ctx, info) // It fails only for a pod whose node is missing.
	_, exhausted := d.evictable(info, victims)
	if names := sets.New(kube.FullNames(exhausted)...); len(names) > 0 {
		return fmt.Sprintf("disruption budget %s allows too few evictions", text.List(sets.List(names)))
	}
	return "evicting every borrower would not be enough"
}
