package kube

import (
	"maps"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	nodeutil "k8s.io/component-helpers/node/util"
	kubenode "k8s.io/kubernetes/pkg/util/node"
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

const defaultMaxPods = 110

// IsNotReady reports whether the node's kubelet is down or out of reach. A node with no Ready condition, as people write
// them, goes by its taints.
func IsNotReady(node *corev1.Node) bool {
	if _, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady); ready != nil {
		return !kubenode.IsNodeReady(node)
	}
	return slices.ContainsFunc(node.Spec.Taints, isNotReadyTaint)
}

func isNotReadyTaint(taint corev1.Taint) bool {
	return taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable
}

// TaintIfNotReady adds the taint by which the node controller keeps new pods off a node that is not Ready. The scheduler
// reads the taint, and not the condition.
func TaintIfNotReady(node *corev1.Node) {
	if !IsNotReady(node) || slices.ContainsFunc(node.Spec.Taints, isNotReadyTaint) {
		return
	}
	taint := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	if _, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady); ready.Status == corev1.ConditionUnknown {
		taint.Key = corev1.TaintNodeUnreachable
	}
	node.Spec.Taints = append(node.Spec.Taints, taint)
}

// CompleteNode returns a copy of node as its kubelet would leave it: with a pod capacity, allocatable
// resources, a Ready condition and the well-known labels. Whatever the node states itself is kept.
// The not-ready taint goes, unless the node says that it is not Ready.
func CompleteNode(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	wellKnown := labels.Set{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	if len(validation.IsValidLabelValue(node.Name)) == 0 {
		wellKnown[corev1.LabelHostname] = node.Name
	}
	node.Labels = labels.Merge(wellKnown, node.Labels)

	status := &node.Status
	capacity := corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(defaultMaxPods, resource.DecimalSI)}
	maps.Copy(capacity, status.Allocatable)
	maps.Copy(capacity, status.Capacity)
	allocatable := capacity.DeepCopy()
	maps.Copy(allocatable, status.Allocatable)
	status.Capacity, status.Allocatable = capacity, allocatable

	if _, ready := nodeutil.GetNodeCondition(status, corev1.NodeReady); ready == nil {
		status.Conditions = append(status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
			LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
		})
	}
	if kubenode.IsNodeReady(node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
	}
	return node
}

// IsOpen reports whether the node is neither cordoned nor known to be down.
func IsOpen(node *corev1.Node) bool { return !node.Spec.Unschedulable && !IsNotReady(node) }

// Cordoned returns a shallow copy of the node, cordoned or not. The taint that mirrors the field is left out, since the scheduler reads the field.
func Cordoned(node *corev1.Node, cordoned bool) *corev1.Node {
	node = new(*node)
	node.Spec.Unschedulable = cordoned
	node.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnschedulable })
	return node
}

// NoNetworkPlugin is the reason that container runtimes give, within the message of a node's Ready condition.
const NoNetworkPlugin = "NetworkPluginNotReady"

var noNetworkPlugin = regexp.MustCompile(`(?i)` + NoNetworkPlugin + `|network plugin|\bcni\b|runtime network not ready`)

// LacksNetworkPlugin reports whether the node's kubelet says that it is not Ready for want of a CNI.
func LacksNetworkPlugin(node *corev1.Node) bool {
	_, ready := nodeutil.GetNodeCondition(&node.Status, corev1.NodeReady)
	return ready != nil && ready.Status != corev1.ConditionTrue && noNetworkPlugin.MatchString(ready.Message)
}
