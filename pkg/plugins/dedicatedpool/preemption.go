package dedicatedpool

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"berth.dev/berth/internal/plugin"
)

// guardPreemption has stock preemption spare the members of a pool that the preemptor is an outsider to.
func (pl *dedicatedPool) guardPreemption(profile framework.Framework) {
	stock, preempts := plugin.Named[*defaultpreemption.DefaultPreemption](profile, defaultpreemption.Name)
	if !preempts {
		return
	}
	stock.IsEligiblePod = func(info fwk.NodeInfo, victim preemption.Victim, preemptor *v1.Pod) bool {
		// A pod group's members may be on several nodes, and each node is asked about in turn.
		return !slices.ContainsFunc(podsOf(victim), func(pod *v1.Pod) bool {
			return pod.Spec.NodeName == info.Node().Name && !pl.mayPreempt(preemptor, pod, info.Node())
		})
	}
}

// mayPreempt reports whether preemptor may evict victim from the node.
func (pl *dedicatedPool) mayPreempt(preemptor, victim *v1.Pod, node *v1.Node) bool {
	if pl.daemonPods.Exempt(preemptor) {
		return true
	}
	set, err := pl.poolsFor(preemptor)
	if err != nil {
		return false
	}
	nodePools := poolIndex{pl, set}.nodePools(node)
	if nodePools.Key() == "" {
		return true
	}
	evictor, evictorErr := pl.membership(set, preemptor)
	resident, err := pl.membership(set, victim)
	return evictorErr == nil && err == nil && evictor.MayEvict(resident, nodePools)
}
