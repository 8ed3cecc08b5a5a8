package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
)

// conditionTaints are put on a node and taken off again by software, each for the cause given.
var conditionTaints = map[string]string{
	v1.TaintNodeNotReady:                             "the node is not Ready",
	v1.TaintNodeUnreachable:                          "its kubelet has stopped reporting",
	v1.TaintNodeUnschedulable:                        "the node is cordoned",
	v1.TaintNodeMemoryPressure:                       "the node is short of memory",
	v1.TaintNodeDiskPressure:                         "the node is short of disk",
	v1.TaintNodePIDPressure:                          "the node is short of process IDs",
	v1.TaintNodeNetworkUnavailable:                   "the node's network is not set up",
	v1.TaintNodeOutOfService:                         "the node is out of service",
	"node.cloudprovider.kubernetes.io/uninitialized": "the cloud controller has not set the node up",
	"node.cloudprovider.kubernetes.io/shutdown":      "the node is shut down",
	"ToBeDeletedByClusterAutoscaler":                 "the autoscaler is removing the node",
	"karpenter.sh/disrupted":                         "Karpenter is removing the node",
	"karpenter.sh/unregistered":                      "Karpenter has not set the node up",
}

func conditionOf(taint v1.Taint) string {
	if strings.HasSuffix(taint.Key, "/agent-not-ready") {
		return "an agent on the node has not started"
	}
	return conditionTaints[taint.Key]
}

func isConditionTaint(taint v1.Taint) bool { return conditionOf(taint) != "" }

func (t *attempt) cordon(node *v1.Node) []Reason {
	return []Reason{{Text: "is cordoned", Temporary: true, remedies: just(plugin.Editing(
		plugin.Remedy{Kind: Uncordon, Cost: plugin.CostSmall, Summary: "uncordon " + node.Name, Caution: "someone may be about to work on the node"},
		node, func(node *v1.Node) {
			// The node controller drops the taint that mirrors the field.
			node.Spec.Unschedulable = false
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeUnschedulable })
		}))}}
}

func (t *attempt) taints(node *v1.Node) []Reason {
	var reasons []Reason
	for _, taint := range node.Spec.Taints {
		if helper.DoNotScheduleTaintsFilterFunc()(&taint) && !tolerates(t.pod.Spec.Tolerations, taint) {
			reasons = append(reasons, t.taint(node, taint))
		}
	}
	return reasons
}

func tolerates(tolerations []v1.Toleration, taint v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &taint, utilfeature.DefaultFeatureGate.Enabled(features.TaintTolerationComparisonOperators))
}

func (t *attempt) taint(node *v1.Node, taint v1.Taint) Reason {
	if cause := conditionOf(taint); cause != "" {
		reason := Reason{Text: fmt.Sprintf("taint %s: %s", taint.ToString(), cause), Temporary: true, duplicate: taint.Key == v1.TaintNodeUnschedulable}
		if !reason.duplicate {
			reason.advice = fmt.Sprintf("Mend %s, and don't tolerate its taint: %s", node.Name, t.kubectl.On("describe", node))
		}
		return reason
	}
	reason := Reason{Text: fmt.Sprintf("taint %s is not tolerated", taint.ToString())}
	wrong, slip := t.nearToleration(node, taint)
	if slip != "" {
		reason.Text += "; " + slip
	}
	reason.remedies = func() []plugin.Remedy {
		var steps []plugin.Remedy
		nodePools, master := t.Pools.PoolsOf(node), t.ControlPlane.Lifts(node, &taint)
		membership := t.Membership(t.pod)
		if t.diagnosis.Profile == t.Stock && (master || membership.Lifts(nodePools, &taint)) {
			use := t.useScheduler(t.Berth.Name)
			use.Summary += ", which needs no toleration there"
			steps = append(steps, use)
		}
		// A toleration would get an outsider past a pool's taint, but it would still be an outsider.
		if len(nodePools.Pools) == 0 || membership.PoolTier(nodePools) != rules.TierClosed {
			steps = append(steps, t.tolerate(node, taint, wrong, slip != ""))
		}
		return steps
	}
	return reason
}

// nearToleration finds the toleration that was probably meant for the taint, and says what is wrong with it.
func (t *attempt) nearToleration(node *v1.Node, taint v1.Taint) (*v1.Toleration, string) {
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
			// One that is right for another node is no slip.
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
func (t *attempt) tolerate(node *v1.Node, taint v1.Taint, wrong *v1.Toleration, meant bool) plugin.Remedy {
	right := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
	if taint.Value == "" {
		right.Operator = v1.TolerationOpExists
	}
	s := plugin.Remedy{Kind: AddToleration, Subject: taint.ToString(), Cost: plugin.CostGiveUp, Summary: "tolerate " + taint.ToString()}
	switch {
	case t.ControlPlane.Lifts(node, &taint):
		s.Cost, s.Caution = plugin.CostPolicy, "with a toleration, kube-scheduler keeps no headroom for the control plane"
	case meant:
	case taint.Key == pools.TaintKey:
		s.Cost, s.Caution = plugin.CostPolicy, fmt.Sprintf("the nodes are set aside for %s, so ask their owner", taint.Value)
	default:
		s.Caution = "the taint is there for a reason, so ask the node's owner"
	}
	if meant {
		s.Kind, s.Cost, s.Summary = CorrectToleration, plugin.CostSlip, "correct the toleration to "+taint.ToString()
	}
	// A pod can be given a toleration where it stands, but can't lose one.
	if _, bare := t.owner.(*v1.Pod); bare {
		wrong = nil
	}
	s.EditPod = func(p *v1.PodTemplateSpec) {
		kept := slices.DeleteFunc(p.Spec.Tolerations, func(old v1.Toleration) bool { return wrong != nil && wrong.MatchToleration(&old) })
		p.Spec.Tolerations = append(kept, right)
	}
	return s
}
