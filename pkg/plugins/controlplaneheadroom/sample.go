package controlplaneheadroom

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/rules"
)

// maxSampleAge is the age at which a usage sample stops counting.
const maxSampleAge = 2 * time.Minute

// sample is a node's measured usage.
type sample struct {
	usage rules.Amount
	// stamped is the time that the API gave it. taken is the same, but never later than it was first seen: a node
	// whose clock runs ahead would otherwise hide the pods placed after its sample.
	stamped, taken time.Time
	// window is how long before that the measuring began.
	window time.Duration
}

// samples holds samples by node name. It is never changed.
type samples map[string]sample

func sampleOf(metrics *metricsv1beta1.NodeMetrics, now time.Time) sample {
	s := sample{usage: rules.AmountOf(metrics.Usage), stamped: metrics.Timestamp.Time, taken: metrics.Timestamp.Time}
	s.window = min(max(metrics.Window.Duration, 0), maxSampleAge)
	if s.taken.After(now) {
		s.taken = now
	}
	return s
}

func (s sample) freshAt(now time.Time) bool {
	return now.Sub(s.taken) < maxSampleAge
}

// misses reports whether a bound pod was placed too late for the sample to include all of it.
func (s sample) misses(pod *v1.Pod) bool {
	// A pod created with its nodeName was placed at once, and may have no condition to say so.
	placed := pod.CreationTimestamp.Time
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodScheduled && condition.Status == v1.ConditionTrue && condition.LastTransitionTime.After(placed) {
			placed = condition.LastTransitionTime.Time
		}
	}
	// The API keeps whole seconds, so a pod placed in the window's first second counts as later.
	return !placed.Before(s.taken.Add(-s.window).Truncate(time.Second))
}
