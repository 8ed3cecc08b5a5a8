package controlplaneheadroom

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

var (
	cpuLeft      = nodeGauge("berth_control_plane_headroom_left_cpu_cores", "CPU that a control-plane node can still lend.")
	memoryLeft   = nodeGauge("berth_control_plane_headroom_left_memory_bytes", "Memory that a control-plane node can still lend.")
	cpuLent      = nodeGauge("berth_control_plane_headroom_lent_cpu_cores", "CPU that the pods on a control-plane node count for, static pods apart.")
	memoryLent   = nodeGauge("berth_control_plane_headroom_lent_memory_bytes", "Memory that the pods on a control-plane node count for, static pods apart.")
	liveUsage    = nodeGauge("berth_control_plane_live_usage", "1 while a fresh metrics.k8s.io sample guards the node, 0 while the formula alone does.")
	overflowPods = nodeGauge("berth_control_plane_overflow_pods", "Pods that are on a control-plane node because no other node had room.")
	guarded      = nodeGauge("berth_control_plane_may_cap_memory", "1 while berth-guard is Ready on a control-plane node.")
)

func nodeGauge(name, help string) *plugin.Gauge {
	return &plugin.Gauge{Name: name, Help: help, Labels: []string{"node"}}
}

func (pl *controlPlaneHeadroom) ReadNode(_ context.Context, info fwk.NodeInfo) plugin.Reading {
	if pl.isWorker(info) {
		return plugin.Reading{}
	}
	node, account := info.Node().Name, pl.currentAccount(info)
	reading := plugin.Reading{Usage: map[v1.ResourceName]plugin.Usage{}, Err: account.malformed, Guarded: account.guarded, Overload: pl.overload(info, account), Samples: []plugin.Sample{
		cpuLeft.Sample(float64(account.left().MilliCPU)/1000, node),
		memoryLeft.Sample(float64(account.left().Memory), node),
		cpuLent.Sample(float64(account.lent.MilliCPU)/1000, node),
		memoryLent.Sample(float64(account.lent.Memory), node),
		guarded.OneIf(account.guarded, node),
		liveUsage.OneIf(account.live != nil, node),
		overflowPods.Sample(float64(pl.countOverflow(info)), node),
	}}
	for _, name := range cpuAndMemory {
		used := account.used().Beyond(account.controlPlane).Of(name)
		reading.Usage[name] = plugin.Usage{Used: used, Total: account.lendable().Of(name), Measured: used != account.lent.Of(name)}
	}
	return reading
}

// countOverflow goes by the deletion cost, which a pod is given when it misses a better tier.
func (pl *controlPlaneHeadroom) countOverflow(info fwk.NodeInfo) (count int) {
	for _, resident := range info.GetPods() {
		pod := resident.GetPod()
		spilled := strings.HasPrefix(pod.Annotations[v1.PodDeletionCost], "-")
		if spilled && pl.policy.Use == useOverflow && pod.Spec.SchedulerName == pl.handle.ProfileName() && pl.policy.controlPlane.Pinned(pod) == "" {
			count++
		}
	}
	return count
}

func (pl *controlPlaneHeadroom) ReadCluster(context.Context) plugin.ClusterReading {
	return plugin.ClusterReading{ControlPlane: &pl.policy.controlPlane}
}

var podMetricsKind = &kube.Kind{
	Example: &metricsv1beta1.PodMetrics{}, APIVersion: "metrics.k8s.io/v1beta1", Name: "PodMetrics", Resource: "pods", Namespaced: true,
	Loss: "no pod can be named for using more than it counts for",
}

// redactPodMetrics drops the labels, which are a copy of the pod's.
func redactPodMetrics(metrics *metricsv1beta1.PodMetrics) { metrics.Labels = nil }

// usageOf returns a pod's measured usage, and whether it has been measured.
func (pl *controlPlaneHeadroom) usageOf(pod *v1.Pod) (used rules.Amount, measured bool) {
	stored, measured, _ := pl.podMetrics.Get(pod) // A pod has metadata.
	if measured {
		used = usage.OfPod(stored.(*metricsv1beta1.PodMetrics))
	}
	return used, measured
}

// overUse is a guest that uses more of a resource than it is charged.
type overUse struct {
	pod          *v1.Pod
	name         v1.ResourceName
	used, charge rules.Amount
}

func (o overUse) excess() int64 { return o.used.Beyond(o.charge).Of(o.name) }

func (o overUse) String() string {
	return fmt.Sprintf("%s uses %s, and counts for %s", klog.KObj(o.pod), text.Need(o.name, o.used.Of(o.name)), text.Room(o.name, o.charge.Of(o.name)))
}

// overCharge returns those of the pods that use more than their charge, furthest above it first.
func (pl *controlPlaneHeadroom) overCharge(account account, pods []*v1.Pod, name v1.ResourceName) []overUse {
	var over []overUse
	for _, pod := range pods {
		used, _ := pl.usageOf(pod)
		o := overUse{pod, name, used, account.chargeOf(pod)}
		if o.excess() > 0 && pod.DeletionTimestamp == nil {
			over = append(over, o)
		}
	}
	slices.SortStableFunc(over, func(a, b overUse) int { return cmp.Compare(b.excess(), a.excess()) })
	return over
}

// describeExcess words what is over the limit, and returns the worse resource: memory, if both are over.
func describeExcess(used, limit rules.Amount) (figures string, worst v1.ResourceName) {
	var parts []string
	for _, name := range cpuAndMemory {
		if used.Of(name) > limit.Of(name) {
			worst = name
			parts = append(parts, fmt.Sprintf("%s is at %s against a limit of %s", text.Resource(name), text.Need(name, used.Of(name)), text.Room(name, limit.Of(name))))
		}
	}
	return strings.Join(parts, ", and "), worst
}

// overload goes by the sample alone, without the charges of pods placed since: only what was measured justifies an eviction.
func (pl *controlPlaneHeadroom) overload(info fwk.NodeInfo, account account) *plugin.Overload {
	sample := pl.usage.Current()[info.Node().Name]
	if account.live == nil || account.malformed != nil || !account.measured.Exceeds(account.limit) {
		return nil
	}
	guests := slices.DeleteFunc(text.Map(info.GetPods(), fwk.PodInfo.GetPod), func(pod *v1.Pod) bool {
		return pod.DeletionTimestamp != nil || pl.policy.controlPlane.Pinned(pod) != ""
	})
	slices.SortFunc(guests, kube.ByName)
	figures, worst := describeExcess(account.measured, account.limit)
	over := text.Map(pl.overCharge(account, guests, worst), func(o overUse) *v1.Pod { return o.pod })
	overload := &plugin.Overload{Sampled: sample.Stamped, Text: "is over its limit: " + figures, Guests: addOverLent(over, guests, account, worst)}
	overload.EndedBy = func(going []*v1.Pod) bool {
		used := account.measured
		for _, pod := range going {
			freed, measured := pl.usageOf(pod)
			if !measured {
				freed = account.chargeOf(pod)
			}
			used = used.Beyond(freed)
		}
		return used.Of(worst) <= account.limit.Of(worst)
	}
	return overload
}

// addOverLent adds the largest of the movable guests to those that go, until the charges that stay are within the limit.
// Charges pass it when something else resizes a guest in place, as a vertical autoscaler does.
func addOverLent(going, movable []*v1.Pod, account account, worst v1.ResourceName) []*v1.Pod {
	excess, charges := account.charged().Beyond(account.limit), map[*v1.Pod]rules.Amount{}
	for _, pod := range going {
		excess = excess.Beyond(account.chargeOf(pod))
	}
	for _, pod := range movable {
		charges[pod] = account.chargeOf(pod)
	}
	slices.SortStableFunc(movable, func(a, b *v1.Pod) int { return cmp.Compare(charges[b].Of(worst), charges[a].Of(worst)) })
	for _, pod := range movable {
		if excess != (rules.Amount{}) && !slices.Contains(going, pod) {
			going, excess = append(going, pod), excess.Beyond(charges[pod])
		}
	}
	return going
}
