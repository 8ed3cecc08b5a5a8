package controlplaneheadroom

import (
	"cmp"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// asKubelet counts a pod that is being resized at the larger of its old and new sizes.
var asKubelet = resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}

// size is what a pod states that it needs.
type size struct {
	Requests    rules.Amount
	MemoryLimit int64
	Static      bool
}

func sizeOf(pod *v1.Pod) size {
	pod = kube.ClampPod(pod)
	return size{
		Requests:    rules.AmountOf(resourcehelper.PodRequests(pod, asKubelet)),
		MemoryLimit: rules.AmountOf(resourcehelper.PodLimits(pod, asKubelet)).Memory,
		Static:      rules.IsStatic(pod),
	}
}

// charge returns what a pod counts for on a control-plane node. A static pod counts for its bare
// requests, because the baseline already covers what it leaves unsaid.
func (p *policy) charge(s size) rules.Amount {
	if s.Static {
		return s.Requests
	}
	// Memory can't be taken back from a pod that grows to its limit. CPU can.
	memory := max(s.Requests.Memory, s.MemoryLimit)
	return rules.Amount{MilliCPU: cmp.Or(s.Requests.MilliCPU, p.unsizedPod.MilliCPU), Memory: cmp.Or(memory, p.unsizedPod.Memory)}
}

// chargeOf is charge with the cap that a waiting pod would be given.
func (pl *controlPlaneHeadroom) chargeOf(pod sizedPod) rules.Amount {
	charge := pl.policy.charge(pod.size)
	if pod.unlimited && pl.policy.CapMemory.applies(pl.roles.hadWorkers()) {
		charge.Memory = capFor(charge.Memory)
	}
	return charge
}

// chargeOfPod is chargeOf for a caller that has only one pod to ask about.
func (pl *controlPlaneHeadroom) chargeOfPod(pod *v1.Pod) rules.Amount {
	return pl.chargeOf(pl.policy.sized(pod))
}

// sizedPod is a pod with its size, which is too costly to work out for every guest in every cycle.
type sizedPod struct {
	pod *v1.Pod
	size
	// unlimited is set for a waiting guest that has yet to get its cap, where there are caps.
	unlimited bool
}

func (p *policy) sized(pod *v1.Pod) sizedPod {
	return sizedPod{pod, sizeOf(pod), pod.Spec.NodeName == "" && !limitsMemory(pod) && !p.isTrusted(pod)}
}

// sizeCache holds the sizes of one node's pods. It is safe for concurrent use.
type sizeCache struct {
	latest atomic.Pointer[[]sizedPod]
}

// update returns the node's pods, and keeps them for next time.
func (c *sizeCache) update(p *policy, node fwk.NodeInfo) []sizedPod {
	var known []sizedPod
	if latest := c.latest.Load(); latest != nil {
		known = *latest
	}
	if slices.EqualFunc(known, node.GetPods(), func(a sizedPod, b fwk.PodInfo) bool { return a.pod == b.GetPod() }) {
		return known
	}
	pods := p.sizedPods(node, known)
	c.latest.Store(&pods)
	return pods
}

// sizedPods reuses the known sizes. A pod that has changed is a new object, and most keep their place in the list.
func (p *policy) sizedPods(node fwk.NodeInfo, known []sizedPod) []sizedPod {
	pods := make([]sizedPod, len(node.GetPods()))
	for i, info := range node.GetPods() {
		pod, at := info.GetPod(), i
		if at >= len(known) || known[at].pod != pod {
			at = slices.IndexFunc(known, func(c sizedPod) bool { return c.pod == pod })
		}
		if at >= 0 {
			pods[i] = known[at]
		} else {
			pods[i] = p.sized(pod)
		}
	}
	return pods
}
