package cluster

import (
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/feed"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Pools compiles the state's DedicatedPool objects.
func (s *State) Pools() *pools.Set {
	var compiled []*pools.Pool
	for _, pool := range All[*v1alpha1.DedicatedPool](s) {
		compiled = append(compiled, pools.Compile(pool))
	}
	return pools.NewSet(compiled...)
}

// Feeds returns what the running scheduler would read in the background.
func (s *State) Feeds() feed.Fixed {
	fixed := feed.Fixed{Pools: s.Pools(), Cilium: feed.CiliumNodes{}, Usage: feed.Samples{}}
	for _, node := range All[*kube.CiliumNode](s) {
		fixed.Cilium[node.Name] = feed.ParseCiliumNode(node.Spec)
	}
	for _, metrics := range All[*metricsv1beta1.NodeMetrics](s) {
		fixed.Usage[metrics.Name] = feed.SampleOf(metrics)
	}
	return fixed
}
