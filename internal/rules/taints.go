package rules

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
)

// Tolerates reports whether one of the tolerations matches the taint, as the scheduler judges that.
func Tolerates(tolerations []v1.Toleration, taint v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &taint, utilfeature.DefaultFeatureGate.Enabled(features.TaintTolerationComparisonOperators))
}

// TolerationFor returns the toleration for just this taint.
func TolerationFor(taint v1.Taint) v1.Toleration {
	return v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect}
}

// MayBeForLift reports whether a toleration has the form of those that Berth adds to a bound pod.
func MayBeForLift(toleration v1.Toleration) bool {
	return toleration.Operator == v1.TolerationOpEqual && toleration.Effect == v1.TaintEffectNoSchedule
}

// OwnTolerations returns a pod's tolerations less any that Berth may have added after binding it.
func OwnTolerations(pod *v1.Pod) []v1.Toleration {
	if pod.Spec.NodeName == "" {
		return pod.Spec.Tolerations
	}
	return slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), MayBeForLift)
}

// NodePhase says what a condition's taint means for the node.
type NodePhase int

// The values of NodePhase.
const (
	// Unhealthy lasts until the node is mended, or mends itself.
	Unhealthy NodePhase = iota
	// Starting ends by itself, once the node has been set up.
	Starting
	// Leaving ends with the node.
	Leaving
)

// Condition is why software has put a taint on a node.
type Condition struct {
	Cause string
	Phase NodePhase
}

// conditionTaints holds the conditions by their taint's key. One that starts or ends with a slash is a suffix or a prefix.
var conditionTaints = map[string]Condition{
	v1.TaintNodeNotReady:           {"the node is not Ready", Unhealthy},
	v1.TaintNodeUnreachable:        {"its kubelet has stopped reporting", Unhealthy},
	v1.TaintNodeUnschedulable:      {"the node is cordoned", Unhealthy},
	v1.TaintNodeMemoryPressure:     {"the node is short of memory", Unhealthy},
	v1.TaintNodeDiskPressure:       {"the node is short of disk", Unhealthy},
	v1.TaintNodePIDPressure:        {"the node is short of process IDs", Unhealthy},
	v1.TaintNodeNetworkUnavailable: {"the node's network is not set up", Unhealthy},
	v1.TaintNodeOutOfService:       {"the node is out of service", Unhealthy},

	"node.cloudprovider.kubernetes.io/shutdown":      {"the node is shut down", Unhealthy},
	"status-taint.cluster-autoscaler.kubernetes.io/": {"the node is not fit for pods for now", Unhealthy},

	"node.cloudprovider.kubernetes.io/uninitialized":  {"the cloud controller has not set the node up yet", Starting},
	"node.cluster.x-k8s.io/uninitialized":             {"Cluster API has not set the node up yet", Starting},
	"karpenter.sh/unregistered":                       {"Karpenter has not set the node up yet", Starting},
	"startup-taint.cluster-autoscaler.kubernetes.io/": {"the node is still starting", Starting},
	"ignore-taint.cluster-autoscaler.kubernetes.io/":  {"the node is still starting", Starting},
	"readiness.k8s.io/":                               {"the node has yet to pass a readiness rule", Starting},
	"nidhogg.uswitch.com/":                            {"a DaemonSet has not started on the node yet", Starting},
	"/agent-not-ready":                                {"an agent on the node has not started yet", Starting},
	"/not-ready":                                      {"an agent on the node has not started yet", Starting},

	"ToBeDeletedByClusterAutoscaler":              {"the autoscaler is removing the node", Leaving},
	"karpenter.sh/disrupted":                      {"Karpenter is removing the node", Leaving},
	"karpenter.sh/disruption":                     {"Karpenter is removing the node", Leaving},
	"aws-node-termination-handler/":               {"the cloud is taking the node back", Leaving},
	"cloud.google.com/impending-node-termination": {"the cloud is taking the node back", Leaving},
}

// ConditionOf returns the passing condition that a taint stands for, if it does.
func ConditionOf(taint v1.Taint) (Condition, bool) {
	prefix, name, _ := strings.Cut(taint.Key, "/")
	for _, key := range []string{taint.Key, prefix + "/", "/" + name} {
		if known, has := conditionTaints[key]; has {
			return known, true
		}
	}
	return Condition{}, false
}

// IsConditionTaint is false of a taint that someone has set to last.
func IsConditionTaint(taint v1.Taint) bool {
	_, is := ConditionOf(taint)
	return is
}

// HasTaint reports whether the node has a taint with this one's key, value and effect.
func HasTaint(node *v1.Node, taint v1.Taint) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) && t.Value == taint.Value })
}
