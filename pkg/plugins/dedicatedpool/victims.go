package dedicatedpool

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
)

// dryRun chooses one member's victims. It decides who may go and in what order, and stock preemption does the rest.
type dryRun struct {
	preemption.Interface
	*state
	// mayEvictMore is unset once the member may only wait for the borrowers that are leaving.
	mayEvictMore bool
}

func (s *state) newDryRun() *dryRun {
	return &dryRun{s.plugin.preemption, s, s.plugin.roundsOf(s.pod) < maxRounds && s.plugin.failuresOf(s.pod) < maxFailures}
}

func (d *dryRun) evaluator() *preemption.Evaluator {
	return preemption.NewEvaluator(Name, d.plugin.handle, d, d.plugin.preemption.Executor)
}

func (s *state) planReclaim(ctx context.Context, cycleState fwk.CycleState, nodes []fwk.NodeInfo) *plugin.Reclaim {
	s.cycle.Refused()
	if plugin.EvictionsHeld(cycleState) {
		nodes = nil
	}
	d := s.newDryRun()
	// Each pod that leaves has the member retried, and mostly it has only to go on waiting.
	if i := slices.IndexFunc(nodes, func(info fwk.NodeInfo) bool { return info.Node().Name == s.pod.Status.NominatedNodeName }); i >= 0 {
		if plan := d.best(ctx, cycleState, nodes[i:i+1]); plan.Node != "" && len(d.staying(plan.Victims)) == 0 {
			return plan
		}
	}
	return d.best(ctx, cycleState, nodes)
}

// best returns the plan that evicts the fewest pods, among as many nodes as stock preemption would look at.
func (d *dryRun) best(ctx context.Context, cycleState fwk.CycleState, nodes []fwk.NodeInfo) *plugin.Reclaim {
	plan := &plugin.Reclaim{Plugin: Name, Reason: reasonReclaiming}
	nodes = d.lent(nodes)
	if len(nodes) == 0 {
		return plan
	}
	_, wanted := d.GetOffsetAndNumCandidates(int32(len(nodes)))
	candidates, _, err := d.evaluator().DryRunPreemption(ctx, cycleState, d.pod, nodes, nil, 0, wanted)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Could not try reclaiming some nodes", "pod", klog.KObj(d.pod))
	}
	if len(candidates) == 0 {
		return plan
	}
	best := slices.MinFunc(candidates, func(a, b preemption.Candidate) int {
		ofA, ofB := d.staying(a.Victims().Pods), d.staying(b.Victims().Pods)
		return cmp.Or(cmp.Compare(len(ofA), len(ofB)), cmp.Compare(highestPriority(ofA), highestPriority(ofB)), cmp.Compare(a.Name(), b.Name()))
	})
	plan.Node, plan.Victims = best.Name(), best.Victims().Pods
	return plan
}

// lent returns the nodes that have borrowers, starting with those that one is leaving, where room may be had for nothing.
func (d *dryRun) lent(nodes []fwk.NodeInfo) []fwk.NodeInfo {
	var emptying, others []fwk.NodeInfo
	for _, info := range nodes {
		isBorrower := func(resident fwk.PodInfo) bool { return d.lender(resident.GetPod(), info.Node()) != nil }
		isLeaving := func(resident fwk.PodInfo) bool {
			return d.plugin.isLeaving(resident.GetPod()) && isBorrower(resident)
		}
		switch {
		case slices.ContainsFunc(info.GetPods(), isLeaving):
			emptying = append(emptying, info)
		case slices.ContainsFunc(info.GetPods(), isBorrower):
			others = append(others, info)
		}
	}
	return append(emptying, others...)
}

// staying returns the pods that would have to be evicted.
func (s *state) staying(pods []*v1.Pod) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), s.plugin.isLeaving)
}

func highestPriority(pods []*v1.Pod) int32 {
	highest := int32(math.MinInt32)
	for _, pod := range pods {
		highest = max(highest, corev1helpers.PodPriority(pod))
	}
	return highest
}

// lender returns the pool for which the member may evict a pod from the node, or nil.
func (s *state) lender(resident *v1.Pod, node *v1.Node) *pools.Pool {
	for _, pool := range s.nodePools(node).Pools {
		if pool.Reclaims && s.membership.In(pool) && !s.plugin.isMember(pool, resident) && s.mayDisplace(resident, node) {
			return pool
		}
	}
	return nil
}

// mayDisplace is false also for a member of another pool on the same node, unless the pod is in that pool too.
func (s *state) mayDisplace(resident *v1.Pod, node *v1.Node) bool {
	if !s.plugin.isEvictable(resident) {
		return false
	}
	theirs, err := s.plugin.membership(s.set, resident)
	return err == nil && s.membership.MayEvict(theirs, s.nodePools(node))
}

// isEvictable reports whether the pod is a borrower wherever it is an outsider.
func (pl *dedicatedPool) isEvictable(pod *v1.Pod) bool {
	if pl.peers[pod.Spec.SchedulerName] == nil || pl.comesWithNode(pod) || rules.IsCritical(pod) {
		return false
	}
	// No scheduler bound a pod whose template names its node, and its replacement would come straight back.
	template := pl.templateOf(pod)
	return template == nil || template.Spec.NodeName == ""
}

// SelectVictimsOnNode has stock preemption take off every borrower that may go, and put back as many as it can.
func (d *dryRun) SelectVictimsOnNode(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo, all []*preemption.DomainVictim, _ []*policyv1.PodDisruptionBudget) ([]*v1.Pod, int, *fwk.Status) {
	borrowers, _ := d.evictable(info, all)
	for i, borrower := range borrowers {
		reranked := *borrower
		reranked.Victim = ranked{borrower.Victim, math.MinInt32 + int32(i)}
		borrowers[i] = &reranked
	}
	victims, _, status := d.Interface.SelectVictimsOnNode(ctx, cycleState, pod, info, borrowers, nil)
	if status.IsSuccess() && len(victims) == 0 {
		return nil, 0, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "no borrower is in the pod's way")
	}
	return victims, 0, status
}

// ranked gives a victim a priority below the member's, which also says how soon it is evicted.
type ranked struct {
	preemption.Victim
	priority int32
}

func (r ranked) Priority() int32 { return r.priority }

// evictable returns the borrowers that may go, in the order in which they should, and the budgets that keep others.
func (d *dryRun) evictable(info fwk.NodeInfo, all []*preemption.DomainVictim) (borrowers []*preemption.DomainVictim, exhausted []*policyv1.PodDisruptionBudget) {
	candidates := slices.DeleteFunc(slices.Clone(all), func(victim *preemption.DomainVictim) bool { return !d.mayEvict(victim, info.Node()) })
	lacking, gains := d.shortfall(info), map[*preemption.DomainVictim]float64{}
	for _, victim := range candidates {
		gains[victim] = d.gain(victim, lacking)
	}
	slices.SortStableFunc(candidates, func(a, b *preemption.DomainVictim) int {
		return cmp.Or(cmp.Compare(gains[b], gains[a]), cmp.Compare(a.Priority(), b.Priority()), b.EarliestStartTime().Compare(a.EarliestStartTime().Time))
	})
	spent := map[types.NamespacedName]*policyv1.PodDisruptionBudget{}
	for _, victim := range candidates {
		if forbids := d.spend(spent, d.staying(podsOf(victim))); len(forbids) > 0 {
			exhausted = append(exhausted, forbids...)
		} else {
			borrowers = append(borrowers, victim)
		}
	}
	return borrowers, exhausted
}

// spend charges the budgets for evicting all of the pods, or returns those that forbid it. spent holds the ones that
// have been charged.
func (s *state) spend(spent map[types.NamespacedName]*policyv1.PodDisruptionBudget, pods []*v1.Pod) []*policyv1.PodDisruptionBudget {
	charged := maps.Clone(spent)
	for _, pod := range pods {
		budgets := s.plugin.budgetsOf(pod.Namespace)
		for i, budget := range budgets {
			budgets[i] = cmp.Or(charged[types.NamespacedName{Namespace: budget.Namespace, Name: budget.Name}], budget)
		}
		eviction := rules.JudgeEviction(pod, budgets)
		if !eviction.Allowed() {
			return eviction.Refusing
		} else if eviction.Spent != nil {
			charged[types.NamespacedName{Namespace: pod.Namespace, Name: eviction.Spent.Name}] = eviction.Spent
		}
	}
	maps.Copy(spent, charged)
	return nil
}

// mayEvict judges a pod, or a pod group that can only be evicted whole and may reach to other nodes.
func (d *dryRun) mayEvict(victim *preemption.DomainVictim, node *v1.Node) bool {
	return !slices.ContainsFunc(podsOf(victim), func(pod *v1.Pod) bool {
		switch at, terminating := overdueAt(d.plugin.latest(pod)); {
		case terminating && !time.Now().Before(at):
			return true
		case !d.plugin.isLeaving(pod) && (!d.mayEvictMore || d.plugin.failuresOf(pod) >= maxFailures):
			return true
		case pod.Spec.NodeName == node.Name:
			return d.lender(pod, node) == nil
		default:
			return !d.mayDisplace(pod, victim.AffectedNodes()[pod.Spec.NodeName].Node())
		}
	})
}

func podsOf(victim preemption.Victim) []*v1.Pod { return text.Map(victim.Pods(), fwk.PodInfo.GetPod) }

// shortfall returns how much the node will lack of each resource that the member requests, once the pods that are
// leaving have gone and those that are nominated have come.
func (d *dryRun) shortfall(info fwk.NodeInfo) map[v1.ResourceName]int64 {
	pods := slices.DeleteFunc(slices.Clone(info.GetPods()), func(resident fwk.PodInfo) bool { return d.plugin.isLeaving(resident.GetPod()) })
	for _, nominated := range d.plugin.handle.NominatedPodsForNode(info.Node().Name) {
		if nominated.GetPod().UID != d.pod.UID {
			pods = append(pods, nominated)
		}
	}
	lacking := map[v1.ResourceName]int64{}
	names := slices.AppendSeq([]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage}, maps.Keys(d.requests().GetScalarResources()))
	for _, name := range names {
		if need := quantityOf(d.requests(), name); need > 0 {
			lacking[name] = need + requestedBy(pods, name) - quantityOf(info.GetAllocatable(), name)
		}
	}
	return lacking
}

// gain is how much of the shortfall each of the victim's pods makes up. Victims that would each be enough tie, and so
// go by priority.
func (d *dryRun) gain(victim preemption.Victim, lacking map[v1.ResourceName]int64) float64 {
	staying := len(d.staying(podsOf(victim)))
	if staying == 0 {
		return math.Inf(1)
	}
	var gain float64
	for _, name := range slices.Sorted(maps.Keys(lacking)) {
		if short := lacking[name]; short > 0 {
			gain += float64(min(requestedBy(victim.Pods(), name), short)) / float64(short)
		}
	}
	return gain / float64(staying)
}

func requestedBy(pods []fwk.PodInfo, name v1.ResourceName) int64 {
	var total int64
	for _, pod := range pods {
		total += quantityOf(pod.CalculateResource().Resource, name)
	}
	return total
}

func quantityOf(resources fwk.Resource, name v1.ResourceName) int64 {
	switch name {
	case v1.ResourceCPU:
		return resources.GetMilliCPU()
	case v1.ResourceMemory:
		return resources.GetMemory()
	case v1.ResourceEphemeralStorage:
		return resources.GetEphemeralStorage()
	default:
		return resources.GetScalarResources()[name]
	}
}
