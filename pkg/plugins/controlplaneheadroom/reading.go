package controlplaneheadroom

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
)

var (
	cpuLeft    = nodeGauge("berth_control_plane_headroom_left_cpu_cores", "CPU that a control-plane node can still lend.")
	memoryLeft = nodeGauge("berth_control_plane_headroom_left_memory_bytes", "Memory that a control-plane node can still lend.")
	cpuLent    = nodeGauge("berth_control_plane_headroom_lent_cpu_cores", "CPU charged to the pods on a control-plane node, static pods apart.")
	memoryLent = nodeGauge("berth_control_plane_headroom_lent_memory_bytes", "Memory charged to the pods on a control-plane node, static pods apart.")
	liveUsage  = nodeGauge("berth_control_plane_live_usage", "1 while a fresh metrics.k8s.io sample guards the node, 0 while the formula alone does.")
)

func nodeGauge(name, help string) *plugin.Gauge {
	return &plugin.Gauge{Name: name, Help: help, Labels: []string{"node"}}
}

func (pl *controlPlaneHeadroom) ReadNode(_ context.Context, info fwk.NodeInfo) plugin.Reading {
	if pl.isWorker(info) {
		return plugin.Reading{}
	}
	node, account := info.Node().Name, pl.accountOf(info, info, pl.usage.current())
	reading := plugin.Reading{Usage: map[v1.ResourceName]plugin.Usage{}, Err: account.malformed, Samples: []plugin.Sample{
		cpuLeft.Sample(float64(account.left().MilliCPU)/1000, node),
		memoryLeft.Sample(float64(account.left().Memory), node),
		cpuLent.Sample(float64(account.lent.MilliCPU)/1000, node),
		memoryLent.Sample(float64(account.lent.Memory), node),
		liveUsage.OneIf(account.live != nil, node),
	}}
	for _, name := range cpuAndMemory {
		used := account.used().Beyond(account.controlPlane).Of(name)
		reading.Usage[name] = plugin.Usage{Used: used, Total: account.lendable().Of(name), Measured: used != account.lent.Of(name)}
	}
	return reading
}
