package dedicatedpool

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (pl *dedicatedPool) Explain(ctx context.Context, cluster plugin.Cluster, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil
	}
	switch v := s.check(info); v.reason {
	case "":
		return s.explainOutsiders(ctx, cycleState, info)
	case reasonAwaited:
		return []plugin.Refusal{{Reason: v.reason, Temporary: true, Text: fmt.Sprintf("is being taken back for a member of pool %s", v.awaited.Name)}}
	case reasonShare:
		return s.explainLoans(info, v.exceeded)
	}
	var refusals []plugin.Refusal
	nodePools := s.nodePools(info.Node())
	for _, pool := range nodePools.Pools {
		// With any pool object, PreFilter has seen the namespace.
		if namespace, err := pl.namespaces.Get(pod.Namespace); err == nil && s.membership.TierIn(pool) == rules.TierClosed {
			refusals = append(refusals, outsider(cluster, pool, pod, namespace))
		}
	}
	for _, taint := range nodePools.Taints {
		if s.membership.TierInTaintPool(&taint) == rules.TierClosed {
			refusals = append(refusals, plugin.Refusal{
				Reason: reasonTainted, Taint: &taint, Text: fmt.Sprintf("is in pool %s, which takes only pods that tolerate %s by name", taint.Value, taint.ToString()),
			})
		}
	}
	for _, pool := range s.membership.Own {
		if pool.Required && !slices.Contains(nodePools.Pools, pool) {
			refusals = append(refusals, required(pool))
		}
	}
	return refusals
}

func required(pool *pools.Pool) plugin.Refusal {
	return plugin.Refusal{
		Reason: reasonConfined, Text: fmt.Sprintf("is outside pool %s, which its members are required to use", pool.Name),
		Remedies: []plugin.Remedy{plugin.Editing(plugin.Remedy{
			Kind: "AllowSpill", Subject: pool.Name, Cost: plugin.CostGiveUp, Summary: fmt.Sprintf("let the members of pool %s use other nodes", pool.Name),
			Caution: "this holds for every member of the pool",
		}, pool.Object, func(p *v1alpha1.DedicatedPool) { p.Spec.Placement = v1alpha1.PlacementPreferred })},
	}
}

func outsider(cluster plugin.Cluster, pool *pools.Pool, pod *v1.Pod, namespace *v1.Namespace) plugin.Refusal {
	refusal := plugin.Refusal{Reason: reasonOutsider, Text: fmt.Sprintf("is in pool %s, which has no members", pool.Name)}
	if pool.Broken != nil {
		refusal.Text = fmt.Sprintf("is in pool %s, which admits no one because it can't be evaluated: %v", pool.Name, pool.Broken)
		refusal.Advice = "Mend the pool: " + cluster.Command("edit", pool.Object)
		return refusal
	}
	ask := fmt.Sprintf("the nodes are set aside for pool %s, so ask its owner", pool.Name)
	for i, member := range pool.Object.Spec.Members {
		if i == 0 || selects(member.NamespaceSelector, namespace.Labels) {
			refusal.Text = fmt.Sprintf("is in pool %s, which is for %s", pool.Name, describeMember(member))
		}
		if !slices.ContainsFunc(member.Requests, func(name v1.ResourceName) bool { return !pools.Requests(pod, name) }) && (!member.ResourceClaims || len(pod.Spec.ResourceClaims) > 0) {
			refusal.Remedies = append(refusal.Remedies, join(pool.Name, member, namespace, ask)...)
		}
	}
	if len(pool.Object.Spec.Members) > 1 {
		refusal.Text += ", among others"
	}
	if pool.LastResort {
		refusal.Text += ", and " + describeBorrowers(pool)
		refusal.Remedies = append(refusal.Remedies, lendTo(pool, namespace, ask)...)
		return refusal
	}
	refusal.Remedies = append(refusal.Remedies, plugin.Editing(plugin.Remedy{
		Kind: "OpenPool", Subject: pool.Name, Cost: plugin.CostPolicy + plugin.CostTypo, Caution: ask,
		Summary: fmt.Sprintf("lend pool %s to outsiders that have nowhere else to go, until its members need the room", pool.Name),
	}, pool.Object, func(p *v1alpha1.DedicatedPool) {
		p.Spec.Outsiders, p.Spec.Lending = v1alpha1.OutsidersLastResort, &v1alpha1.Lending{Reclaim: v1alpha1.ReclaimAlways}
	}))
	return refusal
}

func selects(selector *v1alpha1.Selector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector.LabelSelector())
	return err == nil && compiled.Matches(set)
}

func describeMember(member v1alpha1.Member) string {
	namespaces := "namespaces with " + metav1.FormatLabelSelector(member.NamespaceSelector.LabelSelector())
	if len(member.NamespaceSelector.MatchLabels)+len(member.NamespaceSelector.MatchExpressions) == 0 {
		namespaces = "any namespace"
	}
	pods := "pods"
	if member.PodSelector != nil {
		pods += " with " + metav1.FormatLabelSelector(member.PodSelector.LabelSelector())
	}
	resources := text.Map(member.Requests, func(name v1.ResourceName) string { return string(name) })
	if member.ResourceClaims {
		resources = append(resources, "a device by ResourceClaim")
	}
	switch {
	case len(resources) > 0:
		return fmt.Sprintf("%s that request %s, in %s", pods, text.List(resources), namespaces)
	case member.PodSelector != nil:
		return pods + " in " + namespaces
	default:
		return namespaces
	}
}

// wanted returns the labels that a selector asks for by value.
func wanted(selector *v1alpha1.Selector) labels.Set {
	if selector == nil {
		return nil
	}
	set := labels.Merge(selector.LabelSelector().MatchLabels, nil)
	for _, requirement := range selector.MatchExpressions {
		if requirement.Operator == metav1.LabelSelectorOpIn && len(requirement.Values) > 0 {
			set[requirement.Key] = string(requirement.Values[0])
		}
	}
	return set
}

// join returns the next step towards matching a members entry. It only adds labels: to change one could take the
// namespace out of another pool, or the pod away from its controller.
func join(pool string, member v1alpha1.Member, namespace *v1.Namespace, caution string) []plugin.Remedy {
	if !selects(member.NamespaceSelector, namespace.Labels) {
		add := wanted(member.NamespaceSelector)
		if len(add) == 0 || labels.Conflicts(add, namespace.Labels) || !selects(member.NamespaceSelector, labels.Merge(namespace.Labels, add)) {
			return nil
		}
		return []plugin.Remedy{plugin.Editing(plugin.Remedy{
			Kind: "JoinPool", Subject: "namespace " + pool, Cost: plugin.CostPolicy, Caution: caution,
			Summary: fmt.Sprintf("make namespace %s a member of pool %s", namespace.Name, pool),
		}, namespace, func(n *v1.Namespace) { n.Labels = labels.Merge(n.Labels, add) })}
	}
	add := wanted(member.PodSelector)
	if len(add) == 0 {
		return nil
	}
	return []plugin.Remedy{{
		Kind: "JoinPool", Subject: "pod " + pool, Cost: plugin.CostSmall, Summary: fmt.Sprintf("label the pod %s, as pool %s asks", add, pool),
		EditPod: func(p *v1.PodTemplateSpec) { p.Labels = labels.Merge(add, p.Labels) },
	}}
}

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
