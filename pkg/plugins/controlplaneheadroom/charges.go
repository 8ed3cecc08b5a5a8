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
	Guard       bool
}

func sizeOf(pod *v1.Pod) size {
	pod = kube.ClampPod(pod)
	return size{
		Requests:    rules.AmountOf(resourcehelper.PodRequests(pod, asKubelet)),
		MemoryLimit: rules.AmountOf(resourcehelper.PodLimits(pod, asKubelet)).Memory,
		Static:      rules.IsStatic(pod),
		Guard:       rules.IsGuard(pod),
	}
}

// charge returns what a pod counts for on a control-plane node. A static pod counts for its bare requests, because the
// baseline already covers what it leaves unsaid. The baseline covers the guard too.
func (p *policy) charge(s size, byLimits bool) rules.Amount {
	switch {
	case s.Static:
		return s.Requests
	case s.Guard:
		return rules.Amount{}
	case byLimits:
		s.Requests.Memory = max(s.Requests.Memory, s.MemoryLimit)
	}
	return rules.Amount{MilliCPU: cmp.Or(s.Requests.MilliCPU, p.unsizedPod.MilliCPU), Memory: cmp.Or(s.Requests.Memory, p.unsizedPod.Memory)}
}

// sizedPod is a pod with its size, which is too costly to work out for every guest in every cycle.
type sizedPod struct {
	pod *v1.Pod
	size
}

// sizeCache holds the sizes of one node's pods. It is safe for concurrent use.
type sizeCache struct {
	latest atomic.Pointer[[]sizedPod]
}

// update returns the node's pods, and keeps them for next time.
func (c *sizeCache) update(node fwk.NodeInfo) []sizedPod {
	var known []sizedPod
	if latest := c.latest.Load(); latest != nil {
		known = *latest
	}
	if slices.EqualFunc(known, node.GetPods(), func(a sizedPod, b fwk.PodInfo) bool { return a.pod == b.GetPod() }) {
		return known
	}
	pods := sizedPods(node, known)
	c.latest.Store(&pods)
	return pods
}

// sizedPods reuses the known sizes. A pod that has changed is a new object, and most keep their place in the list.
func sizedPods(node fwk.NodeInfo, known []sizedPod) []sizedPod {
	pods := make([]sizedPod, len(node.GetPods()))
	for i, info := range node.GetPods() {
		pod, at := info.GetPod(), i
		if at >= len(known) || known[at].pod != pod {
			at = slices.IndexFunc(known, func(c sizedPod) bool { return c.pod == pod })
		}
		if at >= 0 {
			pods[i] = known[at]
		} else {
			pods[i] = sizedPod{pod, sizeOf(pod)}
		}
	}
	return pods
}
