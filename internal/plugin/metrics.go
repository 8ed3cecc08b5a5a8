package plugin

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"berth.dev/berth/internal/rules"
)

var (
	placements = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "berth_placements_total",
		Help: "Pods bound, by the tier of their node. DaemonSet pods have no tier and are not counted.",
	}, []string{"profile", "tier"})

	batched = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "berth_batched_pods_total",
		Help: "Pods for which the results of an earlier pod with the same signature were reused.",
	}, []string{"profile"})

	register = sync.OnceFunc(func() { legacyregistry.MustRegister(placements, batched) })
)

// RegisterMetrics adds the counters to /metrics. It starts a profile's at zero, so that the first increase shows in a rate.
func RegisterMetrics(profile string) {
	register()
	for t := rules.TierOwnPool; t < rules.TierClosed; t++ {
		placements.WithLabelValues(profile, t.String())
	}
	batched.WithLabelValues(profile)
}

// CountBatched counts a pod that reused earlier results.
func CountBatched(profile string) {
	register()
	batched.WithLabelValues(profile).Inc()
}
