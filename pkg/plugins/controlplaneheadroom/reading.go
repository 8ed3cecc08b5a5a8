package controlplaneheadroom

import (
	"context"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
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
