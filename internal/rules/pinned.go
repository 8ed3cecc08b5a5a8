package rules

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/scheduling"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/utils/ptr"
)

// storageEngines holds a label of the pods that serve a node's disks, for each engine that runs them outside a DaemonSet.
var storageEngines = []struct{ label, engine string }{
	{"longhorn.io/instance-manager-type", "Longhorn"},
	{"longhorn.io/component", "Longhorn"},
	{"ceph-osd-id", "Ceph"},
	{"openebs.io/cstor-pool-instance", "OpenEBS"},
	{"operator.libopenstorage.org/driver", "Portworx"},
}

// Pinned says why no one should be told to move the pod off its node, as in "it is system-critical", or returns "".
func (c ControlPlane) Pinned(pod *v1.Pod) string {
	if why := c.MeantForNode(pod); why != "" || !IsCritical(pod) {
		return why
	}
	return "it is system-critical"
}

// MeantForNode is Pinned for every reason but the pod's priority.
func (c ControlPlane) MeantForNode(pod *v1.Pod) string {
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case IsStatic(pod):
		return "it is a static pod"
	case DaemonSetRef(pod) != nil:
		return "DaemonSet " + owner.Name + " runs it on each node"
	case IsBerthsOwn(pod.Labels):
		return "it is one of Berth's own pods, which Berth can't be left to place"
	case c.SelectedBy(&pod.Spec):
		return "it selects control-plane nodes"
	case requires(&pod.Spec, namesOneNode):
		return "it selects its node by name"
	case owner != nil && servesItsNode(pod, owner):
		return fmt.Sprintf("%s %s runs it for that node", owner.Kind, owner.Name)
	}
	for _, known := range storageEngines {
		if _, has := pod.Labels[known.label]; has {
			return fmt.Sprintf("it serves %s's volumes from that node", known.engine)
		}
	}
	return ""
}

// The annotations by which autoscalers are told whether they may evict a pod.
const (
	SafeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	DoNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// Protected says which annotation forbids the pod's eviction, or returns "".
func Protected(pod *v1.Pod) string {
	if pod.Annotations[SafeToEvict] == "false" {
		return "it is annotated " + SafeToEvict + "=false"
	}
	if value := pod.Annotations[DoNotDisrupt]; value != "" && value != "false" {
		return "it is annotated " + DoNotDisrupt
	}
	return ""
}

// IsBerthsOwn reports whether a pod with these labels is a part of Berth.
func IsBerthsOwn(podLabels map[string]string) bool {
	return podLabels["app.kubernetes.io/name"] == "berth"
}

// IsCritical reports whether the pod is system-critical. A pod that has not been admitted has only the class's name.
func IsCritical(pod *v1.Pod) bool {
	class := pod.Spec.PriorityClassName
	return corev1helpers.PodPriority(pod) >= scheduling.SystemCriticalPriority || class == scheduling.SystemNodeCritical || class == scheduling.SystemClusterCritical
}

// SelectedBy reports whether the pod's selector or required affinity asks for a control-plane node.
func (c ControlPlane) SelectedBy(spec *v1.PodSpec) bool {
	return requires(spec, func(r v1.NodeSelectorRequirement) bool {
		marks := func(value string) bool {
			return c.Has(&v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{r.Key: value}}})
		}
		return (r.Operator == v1.NodeSelectorOpExists && marks("")) || (r.Operator == v1.NodeSelectorOpIn && slices.ContainsFunc(r.Values, marks))
	})
}

func namesOneNode(r v1.NodeSelectorRequirement) bool {
	return (r.Key == v1.LabelHostname || r.Key == metav1.ObjectNameField) && r.Operator == v1.NodeSelectorOpIn && len(r.Values) == 1
}

// IsOperators reports whether the pod's controller is a custom resource. Only those have a dot in their API group.
func IsOperators(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && strings.Contains(owner.APIVersion, ".")
}

// servesItsNode takes an operator's pod that reaches into its host for one of the operator's per-node agents.
func servesItsNode(pod *v1.Pod, owner *metav1.OwnerReference) bool {
	if !IsOperators(pod) {
		return owner.Kind == "Node"
	}
	return strings.HasPrefix(owner.APIVersion, "longhorn.io/") || strings.HasSuffix(owner.Kind, "DaemonSet") || MountsHost(&pod.Spec)
}

// requires reports whether every node that the spec allows has to meet a requirement of the given sort.
func requires(spec *v1.PodSpec, wanted func(v1.NodeSelectorRequirement) bool) bool {
	for key, value := range spec.NodeSelector {
		if wanted(v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{value}}) {
			return true
		}
	}
	terms := ptr.Deref(RequiredAffinity(spec), v1.NodeSelector{}).NodeSelectorTerms
	return len(terms) > 0 && !slices.ContainsFunc(terms, func(term v1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, wanted) && !slices.ContainsFunc(term.MatchFields, wanted)
	})
}

// MaintainsNode reports whether the pod is pinned to one node, and is privileged or uses the host, as an upgrade's Job is.
func MaintainsNode(spec *v1.PodSpec) bool {
	if !requires(spec, namesOneNode) {
		return false
	}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		if container.SecurityContext != nil && ptr.Deref(container.SecurityContext.Privileged, false) {
			return true
		}
	}
	return spec.HostNetwork || spec.HostPID || spec.HostIPC || MountsHost(spec)
}

// MountsHost reports whether the pod has a hostPath volume.
func MountsHost(spec *v1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(volume v1.Volume) bool { return volume.HostPath != nil })
}

// IsNodeAgent reports whether an operator runs the pod for its node, as Longhorn does its instance managers. Such pods name their node.
func IsNodeAgent(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && !IsStatic(pod) && servesItsNode(pod, owner)
}

// RequiredAffinity returns a pod's required node affinity, or nil.
func RequiredAffinity(spec *v1.PodSpec) *v1.NodeSelector {
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return nil
	}
	return spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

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
