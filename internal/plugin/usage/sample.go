// Package usage follows the measured use of nodes, in one list of NodeMetrics for all of a scheduler's plugins.
package usage

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// MaxAge is the age at which a sample stops counting.
const MaxAge = 2 * time.Minute

// Sample is the measured use of a whole machine, so it can exceed what is allocatable.
type Sample struct {
	Used rules.Amount
	// Stamped is the time that the API gave it. taken is the same, but never later than it was first seen: a node
	// whose clock runs ahead would otherwise hide the pods placed after its sample.
	Stamped, taken time.Time
	// window is how long before that the measuring began.
	window time.Duration
}

// Samples holds samples by node name. It is never changed.
type Samples map[string]Sample

// SampleOf reads what the API reported, and was first seen now.
func SampleOf(metrics *metricsv1beta1.NodeMetrics, now time.Time) Sample {
	s := Sample{Used: rules.AmountOf(metrics.Usage), Stamped: metrics.Timestamp.Time, taken: metrics.Timestamp.Time}
	s.window = min(max(metrics.Window.Duration, 0), MaxAge)
	if s.taken.After(now) {
		s.taken = now
	}
	return s
}

// FreshAt reports whether the sample still counts. The zero Sample never does.
func (s Sample) FreshAt(now time.Time) bool { return now.Sub(s.taken) < MaxAge }

// Predates reports whether something happened too late for the sample to show all of it.
func (s Sample) Predates(event time.Time) bool {
	// The API keeps whole seconds, so the window's first second counts as later.
	return !event.Before(s.taken.Add(-s.window).Truncate(time.Second))
}

// Misses reports whether a pod on the sample's node was placed or started too late for the sample to include all of it.
func (p *Poller) Misses(sample Sample, pod *v1.Pod) bool {
	placed, known := placedAt(pod)
	if !known {
		// The scheduler's copy of a pod that is nominated or being bound doesn't show that.
		stored, err := p.pods.Pods(pod.Namespace).Get(pod.Name)
		if err != nil || stored.UID != pod.UID || stored.Spec.NodeName == "" {
			return true
		}
		placed, _ = placedAt(stored)
	}
	return sample.Predates(placed)
}

// placedAt returns when the pod was bound or, if that was later, when it started. One with no condition was created with its nodeName.
func placedAt(pod *v1.Pod) (placed time.Time, known bool) {
	times := []time.Time{pod.CreationTimestamp.Time}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == v1.ConditionTrue && (condition.Type == v1.PodScheduled || condition.Type == v1.PodReady) {
			times, known = append(times, condition.LastTransitionTime.Time), true
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if running := container.State.Running; running != nil {
			times = append(times, running.StartedAt.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare), known
}

// Estimate returns what a pod with these requests is taken to use until a sample shows it.
func Estimate(requests rules.Amount) rules.Amount {
	return requests.AtLeast(rules.Amount{MilliCPU: 100, Memory: 200 << 20})
}

// RequestsOf returns what a pod requests in all.
func RequestsOf(pod *v1.Pod) rules.Amount {
	return rules.AmountOf(resourcehelper.PodRequests(kube.ClampPod(pod), resourcehelper.PodResourcesOptions{}))
}

// OfPod returns what a pod's containers use in all.
func OfPod(metrics *metricsv1beta1.PodMetrics) (used rules.Amount) {
	for _, container := range metrics.Containers {
		used = used.Plus(rules.AmountOf(container.Usage))
	}
	return used
}
