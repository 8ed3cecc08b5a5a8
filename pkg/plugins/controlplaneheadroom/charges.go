package controlplaneheadroom

import (
	"cmp"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
)

// asKubelet counts a pod that is being resized at the larger of its old and new sizes.
var asKubelet = resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}

// charge returns what a pod counts for on a control-plane node. A static pod counts for its bare requests,
// because the baseline already covers what it leaves unsaid.
func (p *policy) charge(pod *v1.Pod) rules.Amount {
	requests := rules.AmountOf(resourcehelper.PodRequests(pod, asKubelet))
	if rules.IsStatic(pod) {
		return requests
	}
	// Memory can't be taken back from a pod that grows to its limit. CPU can.
	memory := max(requests.Memory, rules.AmountOf(resourcehelper.PodLimits(pod, asKubelet)).Memory)
	return rules.Amount{MilliCPU: cmp.Or(requests.MilliCPU, p.unsizedPod.MilliCPU), Memory: cmp.Or(memory, p.unsizedPod.Memory)}
}

// podCharge is a pod with its charge, which is too costly to work out for every guest in every cycle.
type podCharge struct {
	pod    *v1.Pod
	charge rules.Amount
	static bool
}

// chargeCache holds the charges of one node's pods. It is safe for concurrent use.
type chargeCache struct {
	latest atomic.Pointer[[]podCharge]
}

// update returns the node's charges, and keeps them for next time.
func (c *chargeCache) update(p *policy, node fwk.NodeInfo) []podCharge {
	var known []podCharge
	if latest := c.latest.Load(); latest != nil {
		known = *latest
	}
	charges := p.chargesOf(node, known)
	c.latest.Store(&charges)
	return charges
}

// chargesOf reuses the known charges. A pod that has changed is a new object, and most keep their place in the list.
func (p *policy) chargesOf(node fwk.NodeInfo, known []podCharge) []podCharge {
	charges := make([]podCharge, len(node.GetPods()))
	for i, info := range node.GetPods() {
		pod, at := info.GetPod(), i
		if at >= len(known) || known[at].pod != pod {
			at = slices.IndexFunc(known, func(c podCharge) bool { return c.pod == pod })
		}
		if at >= 0 {
			charges[i] = known[at]
		} else {
			charges[i] = podCharge{pod, p.charge(pod), rules.IsStatic(pod)}
		}
	}
	return charges
}
