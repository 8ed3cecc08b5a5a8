package dedicatedpool

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
)

// loan is how much of one node a pool lends.
type loan struct {
	pool        *pools.Pool
	share, used rules.Amount
}

// lacks reports whether the loan has too little of a resource left. As in NodeResourcesFit, a need of zero always fits.
func (l loan) lacks(need rules.Amount, name v1.ResourceName) bool {
	return need.Of(name) > 0 && l.used.Of(name)+need.Of(name) > l.share.Of(name)
}

func (l loan) fits(need rules.Amount) bool {
	return !l.lacks(need, v1.ResourceCPU) && !l.lacks(need, v1.ResourceMemory)
}

// checkTerms holds a pod to the lending terms of the node's pools, where it is an outsider.
func (s *state) checkTerms(info fwk.NodeInfo, nodePools pools.NodePools) verdict {
	if pool := s.awaitedPool(info.Node(), nodePools); pool != nil {
		return verdict{code: fwk.UnschedulableAndUnresolvable, reason: reasonAwaited, awaited: pool}
	}
	exceeded := s.exceededLoans(info, nodePools)
	switch {
	case len(exceeded) == 0:
		return verdict{}
	case slices.ContainsFunc(exceeded, func(l loan) bool { return s.need().Exceeds(l.share) }):
		return verdict{code: fwk.UnschedulableAndUnresolvable, reason: reasonShare, exceeded: exceeded}
	default:
		return verdict{code: fwk.Unschedulable, reason: reasonShare, exceeded: exceeded}
	}
}

// exceededLoans returns the loans that the pod would take past their share.
func (s *state) exceededLoans(info fwk.NodeInfo, nodePools pools.NodePools) []loan {
	var exceeded []loan
	for _, pool := range nodePools.Pools {
		if !limitsOutsider(pool, s.membership) {
			continue
		}
		l := loan{pool: pool, share: pool.Share(rules.AmountIn(info.GetAllocatable()))}
		for _, resident := range info.GetPods() {
			if s.plugin.isOutsider(pool, resident.GetPod()) {
				l.used = l.used.Plus(rules.AmountIn(resident.CalculateResource().Resource))
			}
		}
		if !l.fits(s.need()) {
			exceeded = append(exceeded, l)
		}
	}
	return exceeded
}

func limitsOutsider(pool *pools.Pool, membership *pools.Membership) bool {
	return pool.MaxPercent < 100 && !membership.In(pool)
}

// awaitedPool returns a pool that the pod is an outsider to, and whose member waits for room on the node. The
// framework keeps that room only from pods of the member's priority or lower.
func (s *state) awaitedPool(node *v1.Node, nodePools pools.NodePools) *pools.Pool {
	for _, pool := range nodePools.Pools {
		if !pool.Reclaims || s.membership.In(pool) {
			continue
		}
		isMember := func(nominated fwk.PodInfo) bool { return s.plugin.isMember(pool, nominated.GetPod()) }
		if slices.ContainsFunc(s.plugin.handle.NominatedPodsForNode(node.Name), isMember) {
			return pool
		}
	}
	return nil
}

// isMember is false for a pod whose namespace has not been seen.
func (pl *dedicatedPool) isMember(pool *pools.Pool, pod *v1.Pod) bool {
	namespace, err := pl.namespaces.Get(pod.Namespace)
	return err == nil && pool.HasMember(pod, namespace.Labels)
}

// isOutsider reports whether a pod on one of the pool's nodes uses what the pool lends.
func (pl *dedicatedPool) isOutsider(pool *pools.Pool, pod *v1.Pod) bool {
	return !pl.comesWithNode(pod) && !pl.isMember(pool, pod)
}

func (pl *dedicatedPool) comesWithNode(pod *v1.Pod) bool {
	return rules.IsStatic(pod) || pl.daemonPods.Has(pod)
}

// requestsOf counts a pod's requests as the scheduler's cache will.
func requestsOf(pod *v1.Pod) fwk.Resource {
	return (&framework.PodInfo{Pod: kube.ClampPod(pod)}).CalculateResource().Resource
}
