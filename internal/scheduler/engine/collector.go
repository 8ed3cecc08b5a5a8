package engine

import (
	"context"
	"strings"

	"k8s.io/component-base/metrics"
	"k8s.io/kubernetes/pkg/scheduler"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

// collector reads the nodes' figures from the scheduler's cache at each scrape, so a deleted node leaves no series.
type collector struct {
	metrics.BaseStableCollector
	sched *scheduler.Scheduler
	descs map[*plugin.Gauge]*metrics.Desc
}

// Collector returns the gauges of a scheduler's plugins.
func Collector(sched *scheduler.Scheduler) metrics.StableCollector {
	c := &collector{sched: sched, descs: map[*plugin.Gauge]*metrics.Desc{}}
	for _, definition := range schedconfig.Plugins {
		for _, gauge := range definition.Gauges {
			c.descs[gauge] = metrics.NewDesc(gauge.Name, gauge.Help, append([]string{"profile"}, gauge.Labels...), nil, metrics.ALPHA, "")
		}
	}
	return c
}

func (c *collector) DescribeWithStability(out chan<- *metrics.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) CollectWithStability(out chan<- metrics.Metric) {
	ctx, nodes := context.Background(), c.sched.Cache.Dump().Nodes
	for name, profile := range c.sched.Profiles {
		var samples []plugin.Sample
		for _, reader := range plugin.All[plugin.ClusterReader](profile) {
			samples = append(samples, reader.ReadCluster(ctx).Samples...)
		}
		for _, reader := range plugin.All[plugin.NodeReader](profile) {
			for _, info := range nodes {
				// The cache keeps an entry for a deleted node until its pods are gone.
				if info.Node() != nil {
					samples = append(samples, reader.ReadNode(ctx, info).Samples...)
				}
			}
		}
		totals := map[string]plugin.Sample{}
		for _, sample := range samples {
			series := sample.Gauge.Name + "\n" + strings.Join(sample.Labels, "\n")
			sample.Value += totals[series].Value
			totals[series] = sample
		}
		for _, total := range totals {
			out <- metrics.NewLazyConstMetric(c.descs[total.Gauge], metrics.GaugeValue, total.Value, append([]string{name}, total.Labels...)...)
		}
	}
}
