package rules

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// ControlPlane says how control-plane nodes are marked.
type ControlPlane struct {
	// Labels holds label keys. A node with any of them is a control-plane node.
	Labels []string
	// Taints holds the keys of the taints that Berth lifts on those nodes.
	Taints []string
}

// DefaultControlPlane returns the marks of the common distributions.
func DefaultControlPlane() ControlPlane {
	roles := []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/controlplane"}
	return ControlPlane{
		Labels: slices.Concat(roles, []string{"node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane"}),
		Taints: roles,
	}
}

// Has goes by label alone, so that the rules hold on a node that lacks its taint.
func (c ControlPlane) Has(node *v1.Node) bool {
	for _, key := range c.Labels {
		if _, found := node.Labels[key]; found {
			return true
		}
	}
	return false
}

// Lifts reports whether a pod may pass this taint of the node with no toleration.
func (c ControlPlane) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoSchedule && slices.Contains(c.Taints, taint.Key) && c.Has(node)
}

// IsStatic reports whether the pod is the API's mirror of a static pod.
func IsStatic(pod *v1.Pod) bool {
	_, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]
	return mirror
}
