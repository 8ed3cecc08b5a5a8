package rules

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/controller/daemon"
)

// DaemonSetRef returns the pod's controller reference if that names a DaemonSet, or nil. Anyone can write one.
func DaemonSetRef(pod *v1.Pod) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return owner
	}
	return nil
}

// DaemonSetControls reports whether the pod belongs to this live DaemonSet.
func DaemonSetControls(set *appsv1.DaemonSet, pod *v1.Pod) bool {
	owner := DaemonSetRef(pod)
	return owner != nil && owner.UID == set.UID && owner.Name == set.Name && pod.Namespace == set.Namespace && set.DeletionTimestamp == nil
}

// DaemonServing reports whether a daemon's pod can be relied on: Ready, and not on its way out.
func DaemonServing(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && podutil.IsPodReady(pod)
}

// DaemonShouldRun reports whether the DaemonSet controller would start one of the set's pods on the node.
func DaemonShouldRun(logger klog.Logger, set *appsv1.DaemonSet, node *v1.Node) bool {
	if set.DeletionTimestamp != nil {
		return false
	}
	shouldRun, _ := daemon.NodeShouldRunDaemonPod(logger, node, set)
	return shouldRun
}
