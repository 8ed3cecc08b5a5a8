package plugin

import (
	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// IsDeferredResize reports whether the pod is running already, and is in the queue only to make room for its resize.
// Berth's rules skip such a pod, as the in-tree filters do.
func IsDeferredResize(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && resourcehelper.IsPodResizeDeferred(pod)
}
