package dedicatedpool

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (pl *dedicatedPool) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		plugin.HintFor(fwk.Node, fwk.Add|fwk.UpdateNodeLabel|fwk.UpdateNodeTaint|fwk.UpdateNodeAllocatable, pl.isSchedulableAfterNodeChange),
		plugin.HintFor(fwk.AssignedPod, fwk.Delete|fwk.UpdatePodLabel|fwk.UpdatePodScaleDown, pl.isSchedulableAfterResidentChange),
		plugin.Hint(fwk.TargetPod, fwk.Update, func(before, after *v1.Pod) bool {
			return plugin.MembershipChanged(before, after) || (before != nil && after != nil && shrank(before, after))
		}),
	}, nil
}

// membershipNow is nil while the pools or the pod's namespace are missing. Their arrival wakes the pod.
func (pl *dedicatedPool) membershipNow(pod *v1.Pod) (*pools.Set, *pools.Membership) {
	set, err := pl.pools.Current()
	if err != nil {
		return nil, nil
	}
	membership, _ := pl.membership(set, pod)
	return set, membership
}

func (pl *dedicatedPool) isSchedulableAfterNodeChange(pod *v1.Pod, before, after *v1.Node) bool {
	set, membership := pl.membershipNow(pod)
	if membership == nil || after == nil {
		return false
	}
	now := set.PoolsOf(after)
	if open := membership.Tier(now) != rules.TierClosed; !open || before == nil {
		return open
	}
	// A node that was open already may have left a pool that limits the pod, or joined one that the pod can reclaim.
	return set.PoolsOf(before).Key() != now.Key() ||
		(slices.ContainsFunc(now.Pools, func(pool *pools.Pool) bool { return limitsOutsider(pool, membership) }) &&
			rules.AmountOf(after.Status.Allocatable).Exceeds(rules.AmountOf(before.Status.Allocatable)))
}

// isSchedulableAfterResidentChange looks for an outsider that gives up some of a pool's share, and for a member
// that becomes a borrower.
func (pl *dedicatedPool) isSchedulableAfterResidentChange(pod, before, after *v1.Pod) bool {
	set, membership := pl.membershipNow(pod)
	if membership == nil || before == nil {
		return false
	}
	nodePools := pl.poolsOfNode(set, plugin.NodeOf(before))
	return membership.Tier(nodePools) != rules.TierClosed && slices.ContainsFunc(nodePools.Pools, func(pool *pools.Pool) bool {
		if membership.In(pool) {
			// New labels may also take a borrower out of its disruption budget.
			return pool.Reclaims && after != nil && !maps.Equal(before.Labels, after.Labels) && pl.isOutsider(pool, after)
		}
		return limitsOutsider(pool, membership) && pl.isOutsider(pool, before) &&
			(after == nil || !pl.isOutsider(pool, after) || shrank(before, after))
	})
}

func shrank(before, after *v1.Pod) bool {
	return rules.AmountIn(requestsOf(before)).Exceeds(rules.AmountIn(requestsOf(after)))
}

func (pl *dedicatedPool) poolsOfNode(set *pools.Set, name string) pools.NodePools {
	node, err := pl.nodes.Get(name)
	if err != nil {
		return pools.NodePools{}
	}
	return poolIndex{pl, set}.nodePools(node)
}

// watch retries pods after the changes that raise no scheduler event.
func (pl *dedicatedPool) watch(ctx context.Context) error {
	go pl.watchPools(ctx)
	informers := pl.handle.SharedInformerFactory()
	return errors.Join(
		plugin.OnChange(informers.Core().V1().Namespaces().Informer(), pl.wakeAfterNamespaceChange),
		plugin.OnChange(informers.Core().V1().Pods().Informer(), func(before, after *v1.Pod) {
			pl.wakeAfterNomination(before, after)
			pl.wakeAfterBorrowerChange(before, after)
		}),
		plugin.OnChange(informers.Policy().V1().PodDisruptionBudgets().Informer(), pl.wakeAfterBudgetChange),
	)
}

func (pl *dedicatedPool) watchPools(ctx context.Context) {
	known := pools.NewSet()
	for {
		select {
		case <-ctx.Done():
			return
		case <-pl.pools.Changed:
		}
		set, err := pl.pools.Current()
		if err != nil {
			continue
		}
		if pl.holdsPods.Swap(false) {
			pl.requeuer.WakeRefused("the dedicated pools can be read", nil)
		}
		pl.afterPoolChanges(pools.Diff(known, set))
		known = set
	}
}

func (pl *dedicatedPool) afterPoolChanges(changes []pools.Change) {
	if len(changes) == 0 {
		return
	}
	anyChange := func(frees func(pools.Change, *v1.Pod, labels.Set) bool) func(*v1.Pod) bool {
		return func(pod *v1.Pod) bool {
			namespace, err := pl.namespaces.Get(pod.Namespace)
			return err == nil && slices.ContainsFunc(changes, func(change pools.Change) bool { return frees(change, pod, namespace.Labels) })
		}
	}
	pl.requeuer.WakeRefused("a dedicated pool changed", anyChange(pools.Change.MayAdmit))
	pl.requeuer.WakeWaiting("a dedicated pool changed", anyChange(pools.Change.MayClearWay))
	for _, change := range changes {
		if change.After == nil {
			reclaimedPods().DeleteLabelValues(pl.handle.ProfileName(), change.Before.Name)
		}
	}
}

func (pl *dedicatedPool) wakeAfterNamespaceChange(before, after *v1.Namespace) {
	if after == nil {
		pl.poolsByNamespace.Trim(0)
		return
	}
	inNamespace := func(pod *v1.Pod) bool { return pod.Namespace == after.Name }
	if before == nil {
		pl.requeuer.WakeRefused("the pod's namespace was seen", inNamespace)
		return
	}
	if maps.Equal(before.Labels, after.Labels) {
		return
	}
	set, _ := pl.pools.Current() // Pools that load later wake the pods then.
	affected := slices.DeleteFunc(slices.Clone(set.All()), func(pool *pools.Pool) bool { return pool.TreatsAlike(before.Labels, after.Labels) })
	if len(affected) == 0 {
		return
	}
	pl.requeuer.WakeWaiting("the pod's namespace was relabelled", inNamespace)
	// The namespace's running pods may have become members, or borrowers.
	pl.requeuer.WakeRefused("a namespace joined or left a pool", func(pod *v1.Pod) bool {
		return slices.ContainsFunc(affected, func(pool *pools.Pool) bool {
			if pl.isMember(pool, pod) {
				return pool.Reclaims
			}
			return pool.MaxPercent < 100
		})
	})
}

// wakeAfterNomination retries the outsiders that a member's nomination kept off a node. The scheduler retries only
// those of the member's priority or lower.
func (pl *dedicatedPool) wakeAfterNomination(before, after *v1.Pod) {
	if before == nil || before.Spec.NodeName != "" || before.Status.NominatedNodeName == "" {
		return
	}
	node := before.Status.NominatedNodeName
	if after != nil && after.Spec.NodeName == "" && after.Status.NominatedNodeName == node {
		return
	}
	set, _ := pl.pools.Current() // Pools that load later wake the pods then.
	for _, pool := range pl.poolsOfNode(set, node).Pools {
		if pool.Reclaims && pl.isMember(pool, before) {
			pl.requeuer.WakeRefused("a member no longer waits for a node", func(pod *v1.Pod) bool {
				_, membership := pl.membershipNow(pod)
				return membership != nil && !pl.isMember(pool, pod) && membership.TierIn(pool) == rules.TierLastResort
			})
		}
	}
}

// wakeAfterBorrowerChange retries the members that a borrower's budget may have held back, once that no longer shields it.
func (pl *dedicatedPool) wakeAfterBorrowerChange(before, after *v1.Pod) {
	if before == nil || after == nil || !podutil.IsPodReady(before) || podutil.IsPodReady(after) {
		return
	}
	set, _ := pl.pools.Current() // Pools that load later wake the pods then.
	for _, pool := range pl.poolsOfNode(set, after.Spec.NodeName).Pools {
		if pool.Reclaims && pl.isOutsider(pool, after) {
			pl.requeuer.WakeRefused("a borrower is no longer Ready", func(pod *v1.Pod) bool { return pl.isMember(pool, pod) })
		}
	}
}

// wakeAfterBudgetChange retries the members of the pools in which the budget may have kept a borrower.
func (pl *dedicatedPool) wakeAfterBudgetChange(before, after *policyv1.PodDisruptionBudget) {
	set, _ := pl.pools.Current() // Pools that load later wake the pods then.
	if before == nil || !slices.ContainsFunc(set.All(), func(pool *pools.Pool) bool { return pool.Reclaims }) {
		return
	}
	// A budget that allows nothing still lets its pods that are not Ready go, once it has enough that are.
	closed := after != nil && after.Status.DisruptionsAllowed == 0 && after.Status.CurrentHealthy < after.Status.DesiredHealthy
	if after != nil && equality.Semantic.DeepEqual(before.Spec, after.Spec) && (closed || equality.Semantic.DeepEqual(before.Status, after.Status)) {
		return
	}
	lenders := sync.OnceValue(func() []*pools.Pool { return pl.lendersTo(set, before) })
	pl.requeuer.WakeRefused("a disruption budget changed", func(pod *v1.Pod) bool {
		return slices.ContainsFunc(lenders(), func(pool *pools.Pool) bool { return pl.isMember(pool, pod) })
	})
}

// lendersTo returns the pools that could reclaim from the budget's pods.
func (pl *dedicatedPool) lendersTo(set *pools.Set, budget *policyv1.PodDisruptionBudget) []*pools.Pool {
	pods, _ := pl.pods.Pods(budget.Namespace).List(labels.Everything()) // A lister's List can't fail.
	var lenders []*pools.Pool
	for _, pod := range pods {
		for _, pool := range pl.poolsOfNode(set, pod.Spec.NodeName).Pools {
			if pool.Reclaims && !slices.Contains(lenders, pool) && pl.isOutsider(pool, pod) && rules.Covers(budget, pod) {
				lenders = append(lenders, pool)
			}
		}
	}
	return lenders
}

// poolSource keeps a pool's name and spec, so that one whose status changes stays equal.
var poolSource = feed.Source{Kind: kube.PoolKind, Decode: func(data json.RawMessage) kube.Object {
	pool := pools.Decode(data)
	pool.ResourceVersion, pool.Status = "", v1alpha1.DedicatedPoolStatus{}
	return pool
}}

func followPools(logger klog.Logger, handle fwk.Handle) *feed.Feed[*pools.Set] {
	compile := func(object *v1alpha1.DedicatedPool) *pools.Pool {
		pool := pools.Compile(object)
		if pool.Broken != nil {
			logger.Error(pool.Broken, "A DedicatedPool can't be evaluated, so its nodes admit no one", "pool", object.Name)
		}
		return pool
	}
	return feed.Of(poolSource.For(handle.SharedInformerFactory(), handle.KubeConfig()), compile, func(byName map[string]*pools.Pool) *pools.Set {
		return pools.NewSet(slices.Collect(maps.Values(byName))...)
	})
}
