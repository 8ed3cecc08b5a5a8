package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// LastSeen returns when an event was last reported, by either events API.
func LastSeen(event *corev1.Event) time.Time {
	seen := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		seen = append(seen, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(seen, time.Time.Compare)
}
