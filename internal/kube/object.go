package kube

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ControllerUID returns the UID of the pod's controller, or "" if it has none.
func ControllerUID(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// TrimManagedFields keeps only what tools have set by server-side apply, which tells the changes that they would fight. The rest
// can double an object's size.
func TrimManagedFields(object metav1.Object) {
	applied := slices.DeleteFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation != metav1.ManagedFieldsOperationApply || entry.Subresource != "" || entry.FieldsV1 == nil
	})
	object.SetManagedFields(append([]metav1.ManagedFieldsEntry(nil), applied...))
}

// NodeName returns the node that the pod is bound to, or "".
func NodeName(pod *corev1.Pod) string { return pod.Spec.NodeName }

// LastSeen returns when an event was last reported, by either events API.
func LastSeen(event *corev1.Event) time.Time {
	seen := []time.Time{event.CreationTimestamp.Time, event.LastTimestamp.Time, event.EventTime.Time}
	if event.Series != nil {
		seen = append(seen, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(seen, time.Time.Compare)
}
