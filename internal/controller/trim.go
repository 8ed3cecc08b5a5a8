package controller

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// nodeAgentMark is the annotation of a trimmed pod that rules.IsNodeAgent accepted.
const nodeAgentMark = "node-agent"

// trimPod keeps a pod's node, and its total request as that of one nameless container. Pods are most of the cache.
func trimPod(object any) (any, error) {
	pod, ok := object.(*v1.Pod)
	if !ok || len(pod.Spec.Containers) == 1 && pod.Spec.Containers[0].Name == "" { // Trimmed already.
		return object, nil
	}
	requests := resourcehelper.PodRequests(kube.ClampPod(pod), resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true})
	trimmed := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Spec:       v1.PodSpec{NodeName: pod.Spec.NodeName, Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: requests}}}},
	}
	if rules.IsNodeAgent(pod) {
		trimmed.Labels, trimmed.Annotations = pod.Labels, map[string]string{nodeAgentMark: ""}
	}
	return trimmed, nil
}

// trimDaemonSet drops the status, so that only a change of the spec wakes a loop.
func trimDaemonSet(object any) (any, error) {
	if set, ok := object.(*appsv1.DaemonSet); ok {
		set.Status, set.ManagedFields, set.Annotations = appsv1.DaemonSetStatus{}, nil, nil
	}
	return object, nil
}

// trimNode keeps, of a node's status, only what it offers and whether it is Ready. A heartbeat then changes nothing.
func trimNode(object any) (any, error) {
	node, ok := object.(*v1.Node)
	if !ok {
		return object, nil
	}
	status := v1.NodeStatus{Allocatable: node.Status.Allocatable}
	if nodeutil.IsNodeReady(node) {
		status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	}
	node.Status, node.ManagedFields = status, nil
	kube.ClampQuantities(node)
	return node, nil
}
