package rules

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ControlPlane says how control-plane nodes are marked.
type ControlPlane struct {
	// Labels holds entries of the form key or key=value. A node that matches any is a control-plane node.
	Labels []string
	// Taints holds the keys of the taints that Berth lifts on those nodes.
	Taints []string
}

// DefaultControlPlane returns the marks of the common distributions.
func DefaultControlPlane() ControlPlane {
	roles := []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/controlplane"}
	return ControlPlane{
		Labels: slices.Concat(roles, []string{"node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane", "node.k0sproject.io/role=control-plane"}),
		Taints: roles,
	}
}

// Has goes by label alone, so that the rules hold on a node that lacks its taint.
func (c ControlPlane) Has(node *v1.Node) bool {
	return slices.ContainsFunc(c.Labels, func(entry string) bool { return hasLabel(node, entry) })
}

// Unlabel takes off a node the labels that make it a control-plane node.
func (c ControlPlane) Unlabel(node *v1.Node) {
	for _, entry := range c.Labels {
		if key, _, _ := strings.Cut(entry, "="); hasLabel(node, entry) {
			delete(node.Labels, key)
		}
	}
}

func hasLabel(node *v1.Node, entry string) bool {
	key, want, exact := strings.Cut(entry, "=")
	value, found := node.Labels[key]
	return found && (!exact || value == want)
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

// ReasonMemoryCapped is the reason of the event by which berth-guard reports a cap.
const ReasonMemoryCapped = "MemoryCapped"

// IsGuard reports whether the pod is berth-guard's. It guards its node only while DaemonServing holds too.
func IsGuard(pod metav1.Object) bool {
	return pod.GetNamespace() == metav1.NamespaceSystem && IsBerthsOwn(pod.GetLabels()) && pod.GetLabels()["app.kubernetes.io/component"] == "guard"
}
