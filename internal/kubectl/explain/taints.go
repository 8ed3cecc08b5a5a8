package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// nodePhase says what a condition's taint means for the node: that it is unhealthy, starting or leaving.
type nodePhase int

const (
	// unhealthy lasts until the node is mended, or mends itself.
	unhealthy nodePhase = iota
	// starting ends by itself, once the node has been set up.
	starting
	// leaving ends with the node.
	leaving
)

// condition is why software has put a taint on a node.
type condition struct {
	cause string
	phase nodePhase
}

// conditionTaints holds the conditions by their taint's key. One that starts or ends with a slash is a suffix or a prefix.
var conditionTaints = map[string]condition{
	v1.TaintNodeNotReady:           {"the node is not Ready", unhealthy},
	v1.TaintNodeUnreachable:        {"its kubelet has stopped reporting", unhealthy},
	v1.TaintNodeUnschedulable:      {"the node is cordoned", unhealthy},
	v1.TaintNodeMemoryPressure:     {"the node is short of memory", unhealthy},
	v1.TaintNodeDiskPressure:       {"the node is short of disk", unhealthy},
	v1.TaintNodePIDPressure:        {"the node is short of process IDs", unhealthy},
	v1.TaintNodeNetworkUnavailable: {"the node's network is not set up", unhealthy},
	v1.TaintNodeOutOfService:       {"the node is out of service", unhealthy},

	"node.cloudprovider.kubernetes.io/shutdown":      {"the node is shut down", unhealthy},
	"status-taint.cluster-autoscaler.kubernetes.io/": {"the node is not fit for pods for now", unhealthy},

	"node.cloudprovider.kubernetes.io/uninitialized":  {"the cloud controller has not set the node up yet", starting},
	"node.cluster.x-k8s.io/uninitialized":             {"Cluster API has not set the node up yet", starting},
	"karpenter.sh/unregistered":                       {"Karpenter has not set the node up yet", starting},
	"startup-taint.cluster-autoscaler.kubernetes.io/": {"the node is still starting", starting},
	"ignore-taint.cluster-autoscaler.kubernetes.io/":  {"the node is still starting", starting},
	"readiness.k8s.io/":                               {"the node has yet to pass a readiness rule", starting},
	"nidhogg.uswitch.com/":                            {"a DaemonSet has not started on the node yet", starting},
	"/agent-not-ready":                                {"an agent on the node has not started yet", starting},
	"/not-ready":                                      {"an agent on the node has not started yet", starting},

	"ToBeDeletedByClusterAutoscaler":              {"the autoscaler is removing the node", leaving},
	"karpenter.sh/disrupted":                      {"Karpenter is removing the node", leaving},
	"karpenter.sh/disruption":                     {"Karpenter is removing the node", leaving},
	"aws-node-termination-handler/":               {"the cloud is taking the node back", leaving},
	"cloud.google.com/impending-node-termination": {"the cloud is taking the node back", leaving},
}

func conditionOf(taint v1.Taint) (condition, bool) {
	prefix, name, _ := strings.Cut(taint.Key, "/")
	for _, key := range []string{taint.Key, prefix + "/", "/" + name} {
		if known, has := conditionTaints[key]; has {
			return known, true
		}
	}
	return condition{}, false
}

func isConditionTaint(taint v1.Taint) bool {
	_, is := conditionOf(taint)
	return is
}

// startUpTime is longer than any node takes to start.
const startUpTime = 30 * time.Minute

func (t *podDiagnosis) conditionTaint(node *v1.Node, taint v1.Taint, known condition) Reason {
	reason := Reason{Text: fmt.Sprintf("taint %s: %s", taint.ToString(), known.cause), Temporary: known.phase != leaving}
	dated := !node.CreationTimestamp.IsZero()
	overdue := dated && t.State.Now.Sub(node.CreationTimestamp.Time) > startUpTime
	switch describe := t.kubectl.On("describe", node); {
	case taint.Key == v1.TaintNodeUnschedulable:
		reason.duplicate = true
	case taint.Key == v1.TaintNodeNotReady && kube.LacksNetworkPlugin(node):
		reason.Text += ", because no network plugin (CNI) is running on it"
		// With no DaemonSet at all, there is no CNI on its way.
		reason.Temporary = !overdue && (len(cluster.All[*appsv1.DaemonSet](t.State)) > 0 || t.State.Hides("daemonsets.apps"))
		reason.advice = "Install a CNI, or see why its pods don't start. Don't tolerate the taint: a pod can't start without a network."
	case known.phase == starting && overdue:
		reason.advice = fmt.Sprintf("%s should have lost its start-up taint by now. Mend what removes it, and don't tolerate it: %s", node.Name, describe)
	case known.phase == starting:
		reason.advice = "A start-up taint comes off by itself once the node is set up. Wait, and don't tolerate it."
	case known.phase == unhealthy:
		reason.advice = fmt.Sprintf("Mend %s, and don't tolerate its taint: %s", node.Name, describe)
	}
	return reason
}

func (t *podDiagnosis) cordon(node *v1.Node) []Reason {
	if slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { known, _ := conditionOf(taint); return known.phase == leaving }) {
		return []Reason{{Text: "is cordoned", duplicate: true}}
	}
	return []Reason{{Text: "is cordoned", Temporary: true, remedies: remediesOf(plugin.Editing(
		plugin.Remedy{Kind: Uncordon, Subject: node.Name, Cost: plugin.CostSmall, Summary: "uncordon " + node.Name, Caution: "someone may be about to work on the node"},
		node, func(node *v1.Node) {
			// The node controller drops the taint that mirrors the field.
			node.Spec.Unschedulable = false
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeUnschedulable })
		}))}}
}

func (t *podDiagnosis) taints(node *v1.Node) []Reason {
	var reasons []Reason
	for _, taint := range node.Spec.Taints {
		if t.bars(taint) {
			reasons = append(reasons, t.taint(node, taint))
		}
	}
	return reasons
}

func tolerates(tolerations []v1.Toleration, taint v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &taint, utilfeature.DefaultFeatureGate.Enabled(features.TaintTolerationComparisonOperators))
}

func (t *podDiagnosis) taint(node *v1.Node, taint v1.Taint) Reason {
	if known, isCondition := conditionOf(taint); isCondition {
		return t.conditionTaint(node, taint, known)
	}
	reason := Reason{Text: fmt.Sprintf("taint %s is not tolerated", taint.ToString())}
	wrong, typo := t.nearToleration(node, taint)
	if typo != "" {
		reason.Text += "; " + typo
	}
	if t.diagnosis.Profile != t.Stock && t.ControlPlane.Has(node) && taint.Effect == v1.TaintEffectNoSchedule && len(t.Pools.PoolsOf(node).Names()) == 0 {
		reason.advice = fmt.Sprintf("On a control-plane node Berth lifts only the taints in its liftTaints arg, and %s is not among them.", taint.Key)
	}
	reason.remedies = func() []plugin.Remedy {
		var steps []plugin.Remedy
		nodePools, master := t.Pools.PoolsOf(node), t.ControlPlane.Lifts(node, &taint)
		membership := t.Membership(t.pod)
		// Berth lifts nothing for a DaemonSet.
		if t.diagnosis.Profile == t.Stock && rules.DaemonSetRef(t.pod) == nil && (master || membership.Lifts(nodePools, &taint)) {
			use := t.useScheduler(t.Berth.Name)
			use.Summary += ", which needs no toleration there"
			steps = append(steps, use)
		}
		// A toleration would get an outsider past a pool's taint, but it would still be an outsider.
		if len(nodePools.Pools) == 0 || membership.PoolTier(nodePools) != rules.TierClosed {
			steps = append(steps, t.tolerate(node, taint, wrong, typo != ""))
		}
		return steps
	}
	return reason
}

// nearToleration finds the toleration that was probably meant for the taint, and says what is wrong with it.
func (t *podDiagnosis) nearToleration(node *v1.Node, taint v1.Taint) (*v1.Toleration, string) {
	for _, toleration := range t.pod.Spec.Tolerations {
		if slices.ContainsFunc(node.Spec.Taints, func(other v1.Taint) bool { return tolerates([]v1.Toleration{toleration}, other) }) {
			continue
		}
		_, nearKey := text.NearKey(toleration.Key, []string{taint.Key})
		switch {
		case nearKey:
			return &toleration, fmt.Sprintf("the pod's toleration has key %s", toleration.Key)
		case toleration.Key != taint.Key:
		case toleration.Operator != v1.TolerationOpExists && toleration.Value != taint.Value:
			// One that is right for another node is no typo.
			if !t.taintValues.Has(toleration.Key + "=" + toleration.Value) {
				return &toleration, fmt.Sprintf("the pod's toleration has value %q", toleration.Value)
			}
		default:
			return &toleration, fmt.Sprintf("the pod's toleration has effect %s", toleration.Effect)
		}
	}
	var ignored []v1.Toleration
	if json.Unmarshal([]byte(t.pod.Annotations[alphaPrefix+"tolerations"]), &ignored) == nil &&
		slices.ContainsFunc(ignored, func(old v1.Toleration) bool { return old.Key == taint.Key }) {
		return nil, "the pod's toleration is in an annotation that nothing reads"
	}
	return nil, ""
}

// tolerate is the step that adds a toleration, or corrects a wrong one. meant is set if the author tried to.
func (t *podDiagnosis) tolerate(node *v1.Node, taint v1.Taint, wrong *v1.Toleration, meant bool) plugin.Remedy {
	s := plugin.Remedy{Kind: AddToleration, Subject: taint.ToString(), Cost: plugin.CostGiveUp, Summary: "tolerate " + taint.ToString()}
	switch {
	case t.ControlPlane.Lifts(node, &taint):
		s.Cost, s.Caution = plugin.CostPolicy, "with a toleration, kube-scheduler keeps no headroom for the control plane"
	case meant:
	case t.ControlPlane.Has(node):
		s.Cost, s.Caution = plugin.CostPolicy, "the taint is there to protect the control plane"
	case taint.Key == systemPoolTaint:
		s.Cost, s.Caution = plugin.CostPolicy, "these nodes are kept for the cluster's own add-ons"
	case taint.Key == pools.TaintKey:
		s.Cost, s.Caution = plugin.CostPolicy, fmt.Sprintf("the nodes are set aside for %s, so ask their owner", taint.Value)
	default:
		s.Caution = "the taint is there for a reason, so ask the node's owner"
	}
	if meant {
		s.Kind, s.Cost, s.Summary = CorrectToleration, plugin.CostTypo, "correct the toleration to "+taint.ToString()
	}
	// A pod can be given a toleration where it stands, but can't lose one.
	if _, bare := t.owner.(*v1.Pod); bare {
		wrong = nil
	}
	s.EditPod = func(p *v1.PodTemplateSpec) {
		p.Spec.Tolerations = slices.DeleteFunc(p.Spec.Tolerations, func(old v1.Toleration) bool { return wrong != nil && wrong.MatchToleration(&old) })
		workload.Tolerate(taint)(p)
	}
	return s
}
