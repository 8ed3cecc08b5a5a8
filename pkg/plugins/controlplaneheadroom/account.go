package controlplaneheadroom

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

// account is the figures of one control-plane node.
type account struct {
	policy *policy
	// guarded is set if a guard is Ready on the node, and byLimits if memory limits are charged.
	guarded, byLimits bool
	// limit is what everything on the node may add up to. It is zero if malformed is set.
	limit     rules.Amount
	malformed error
	// controlPlane is the larger of the baseline and the static pods' requests.
	controlPlane rules.Amount
	// lent is the charges of all other pods.
	lent rules.Amount
	// measured is the latest sample, less what may refuse no pod.
	measured rules.Amount
	// live is that plus the charges of the pods that it misses. It is nil with no fresh sample.
	live *rules.Amount
}

func (a account) chargeOf(pod *v1.Pod) rules.Amount { return a.policy.charge(sizeOf(pod), a.byLimits) }

// lendable returns how much the node lends in all.
func (a account) lendable() rules.Amount { return a.limit.Beyond(a.controlPlane) }

// charged returns the node's use by the formula.
func (a account) charged() rules.Amount { return a.controlPlane.Plus(a.lent) }

// used returns the use that decides: the formula's or the measured one, whichever is higher.
func (a account) used() rules.Amount {
	if a.live != nil {
		return a.charged().AtLeast(*a.live)
	}
	return a.charged()
}

// left returns how much more the node can lend.
func (a account) left() rules.Amount { return a.limit.Beyond(a.used()) }

// shortfall returns what the node lacks for a further charge. It is zero when the charge fits. As in kube-scheduler,
// the other pods' charges can't refuse a pod for a resource of which it asks for none.
func (a account) shortfall(charge rules.Amount) rules.Amount {
	short := a.charged().Plus(charge).Beyond(a.limit)
	if charge.MilliCPU == 0 {
		short.MilliCPU = 0
	}
	if charge.Memory == 0 {
		short.Memory = 0
	}
	if a.live != nil {
		short = short.AtLeast(a.live.Plus(charge).Beyond(a.limit))
	}
	return short
}

// accountOf adds a node up. Preemption's dry run may have stripped mirror pods or the guard from info, but evicting those
// frees nothing, so they are read from whole.
func (pl *controlPlaneHeadroom) accountOf(p *policy, info, whole fwk.NodeInfo, samples usage.Samples) account {
	node := whole.Node()
	residents := pl.sizes.Get(node.Name, node.UID, func(types.UID) *sizeCache { return &sizeCache{} }).update(whole)

	a := account{policy: p}
	a.limit, a.malformed = p.limit(info.Node())
	for _, resident := range residents {
		if resident.Static {
			a.controlPlane = a.controlPlane.Plus(resident.Requests)
		}
		a.guarded = a.guarded || (resident.Guard && rules.DaemonServing(resident.pod))
	}
	a.controlPlane, a.byLimits = a.controlPlane.AtLeast(p.baseline), p.boundsByLimits(a.guarded)

	sample, sampled := samples[node.Name]
	if sampled && sample.FreshAt(time.Now()) {
		a.measured = p.measured(sample)
		a.live = new(a.measured)
	}
	if info != whole {
		residents = sizedPods(info, residents)
	}
	for _, resident := range residents {
		if resident.Static {
			continue
		}
		charge := p.charge(resident.size, a.byLimits)
		a.lent = a.lent.Plus(charge)
		if a.live != nil && pl.usage.Misses(sample, resident.pod) {
			*a.live = a.live.Plus(charge)
		}
	}
	return a
}

// currentAccount is accountOf for a report, outside a scheduling cycle.
func (pl *controlPlaneHeadroom) currentAccount(info fwk.NodeInfo) account {
	return pl.accountOf(pl.policyFor(pl.anyWorker()), info, info, pl.usage.Current())
}

// measured leaves out a sample's CPU where there are no workers, since a busy node is then better than none.
func (p *policy) measured(sample usage.Sample) rules.Amount {
	if !p.hasWorkers {
		sample.Used.MilliCPU = 0
	}
	return sample.Used
}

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
