package engine

import (
	"context"

	"k8s.io/component-base/metrics"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"

	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/rules/pools"
)

func gauge(name, help string, labels ...string) *metrics.Desc {
	return metrics.NewDesc(name, help, append([]string{"profile"}, labels...), nil, metrics.ALPHA, "")
}

// collector reads the nodes' figures from the scheduler's cache at each scrape, so a deleted node leaves no series.
type collector struct {
	metrics.BaseStableCollector
	sched *scheduler.Scheduler

	cpuLeft, memoryLeft, cpuLent, memoryLent, live, exhausted, broken, readable *metrics.Desc
}

// Collector returns the gauges of a scheduler's nodes and pools.
func Collector(sched *scheduler.Scheduler) metrics.StableCollector {
	return &collector{
		sched:      sched,
		cpuLeft:    gauge("berth_control_plane_headroom_left_cpu_cores", "CPU that a control-plane node can still lend.", "node"),
		memoryLeft: gauge("berth_control_plane_headroom_left_memory_bytes", "Memory that a control-plane node can still lend.", "node"),
		cpuLent:    gauge("berth_control_plane_headroom_lent_cpu_cores", "CPU charged to the pods on a control-plane node, static pods apart.", "node"),
		memoryLent: gauge("berth_control_plane_headroom_lent_memory_bytes", "Memory charged to the pods on a control-plane node, static pods apart.", "node"),
		live:       gauge("berth_control_plane_live_usage", "1 while a fresh metrics.k8s.io sample guards the node, 0 while the formula alone does.", "node"),
		exhausted:  gauge("berth_nodes_out_of_pod_ips", "Nodes with no pod IP left."),
		broken:     gauge("berth_dedicated_pools_broken", "DedicatedPool objects that can't be evaluated."),
		readable:   gauge("berth_dedicated_pools_readable", "1 while the pools are loaded or their CRD is absent, 0 while pods are held for want of them."),
	}
}

func (c *collector) DescribeWithStability(out chan<- *metrics.Desc) {
	for _, desc := range []*metrics.Desc{c.cpuLeft, c.memoryLeft, c.cpuLent, c.memoryLent, c.live, c.exhausted, c.broken, c.readable} {
		out <- desc
	}
}

type emitFunc func(desc *metrics.Desc, value float64, labels ...string)

func (c *collector) CollectWithStability(out chan<- metrics.Metric) {
	ctx := context.Background()
	var nodes []fwk.NodeInfo
	for _, info := range c.sched.Cache.Dump().Nodes {
		// The cache keeps an entry for a deleted node until its pods are gone.
		if info.Node() != nil {
			nodes = append(nodes, info)
		}
	}
	for name, profile := range c.sched.Profiles {
		emit := func(desc *metrics.Desc, value float64, labels ...string) {
			out <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, value, append([]string{name}, labels...)...)
		}
		if rule, on := PluginOf[HeadroomRule](profile); on {
			c.collectHeadroom(ctx, rule, nodes, emit)
		}
		if rule, on := PluginOf[AddressRule](profile); on {
			emit(c.exhausted, count(nodes, func(info fwk.NodeInfo) bool { return rule.AddressAccount(ctx, info).Full() }))
		}
		if rule, on := PluginOf[PoolRule](profile); on {
			set, err := rule.Pools(ctx)
			emit(c.readable, oneIf(err == nil))
			emit(c.broken, count(set.All(), func(pool *pools.Pool) bool { return pool.Broken != nil }))
		}
	}
}

func (c *collector) collectHeadroom(ctx context.Context, rule HeadroomRule, nodes []fwk.NodeInfo, emit emitFunc) {
	cores := func(amount headroom.Amount) float64 { return float64(amount.MilliCPU) / 1000 }
	for _, info := range nodes {
		node := info.Node()
		if !rule.HeadroomPolicy().IsControlPlane(node) {
			continue
		}
		// A malformed annotation leaves a limit of zero, and so nothing to lend, which is the truth.
		account, _ := rule.HeadroomAccount(ctx, info)
		emit(c.cpuLeft, cores(account.Left()), node.Name)
		emit(c.memoryLeft, float64(account.Left().Memory), node.Name)
		emit(c.cpuLent, cores(account.Lent), node.Name)
		emit(c.memoryLent, float64(account.Lent.Memory), node.Name)
		emit(c.live, oneIf(account.Live != nil), node.Name)
	}
}

func count[T any](items []T, counts func(T) bool) float64 {
	var total float64
	for _, item := range items {
		total += oneIf(counts(item))
	}
	return total
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
