package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/framework"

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

func (t *trial) cordon(node *v1.Node) []Reason {
	return []Reason{{Text: "is cordoned", Temporary: true, remedies: just(editing(
		step{kind: Uncordon, cost: costSmall, summary: "uncordon " + node.Name, caution: "someone may be about to work on the node"},
		node, func(node *v1.Node) {
			// The node controller drops the taint that mirrors the field.
			node.Spec.Unschedulable = false
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeUnschedulable })
		}))}}
}

func (t *trial) taints(node *v1.Node) []Reason {
	var reasons []Reason
	for _, taint := range t.blockingTaints(node) {
		if cause := conditionOf(taint); cause == "" {
			reasons = append(reasons, t.taint(node, taint))
		} else {
			reason := Reason{Text: fmt.Sprintf("taint %s: %s", taint.ToString(), cause), Temporary: true, echo: taint.Key == v1.TaintNodeUnschedulable}
			if !reason.echo {
				reason.advice = fmt.Sprintf("Mend %s, and don't tolerate its taint: %s", node.Name, t.kubectl.On("describe", node))
			}
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

func (t *trial) blockingTaints(node *v1.Node) []v1.Taint {
	if rule := t.diagnosis.Profile.Taints; rule != nil {
		return rule.BlockingTaints(t.Context(), t.diagnosis.State, t.pod, node)
	}
	// Where no plugin has lifted anything, TaintLift is the stock rule.
	if rule := t.Berth.Taints; rule != nil {
		return rule.BlockingTaints(t.Context(), framework.NewCycleState(), t.pod, node)
	}
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool {
		return taint.Effect == v1.TaintEffectPreferNoSchedule || tolerates(t.pod.Spec.Tolerations, taint)
	})
}

func tolerates(tolerations []v1.Toleration, taint v1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, &taint, false)
}

func (t *trial) taint(node *v1.Node, taint v1.Taint) Reason {
	reason := Reason{Text: fmt.Sprintf("taint %s is not tolerated", taint.ToString())}
	wrong, slip := t.nearToleration(node, taint)
	if slip != "" {
		reason.Text += "; " + slip
	}
	reason.remedies = func() []step {
		var steps []step
		nodePools, master := t.Pools.PoolsOf(node), t.Policy().Lifts(node, &taint)
		membership := t.Membership(t.pod)
		if t.diagnosis.Profile == t.Stock && (master || membership.Lifts(nodePools, &taint)) {
			use := t.useScheduler(t.Berth.Name)
			use.summary += ", which needs no toleration there"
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
func (t *trial) nearToleration(node *v1.Node, taint v1.Taint) (*v1.Toleration, string) {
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
func (t *trial) tolerate(node *v1.Node, taint v1.Taint, wrong *v1.Toleration, meant bool) step {
	right := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
	if taint.Value == "" {
		right.Operator = v1.TolerationOpExists
	}
	s := step{kind: AddToleration, subject: taint.ToString(), cost: costGiveUp, summary: "tolerate " + taint.ToString()}
	switch {
	case t.Policy().Lifts(node, &taint):
		s.cost, s.caution = costPolicy, "with a toleration, kube-scheduler keeps no headroom for the control plane"
	case meant:
	case taint.Key == pools.TaintKey:
		s.cost, s.caution = costPolicy, fmt.Sprintf("the nodes are set aside for %s, so ask their owner", taint.Value)
	default:
		s.caution = "the taint is there for a reason, so ask the node's owner"
	}
	if meant {
		s.kind, s.cost, s.summary = CorrectToleration, costSlip, "correct the toleration to "+taint.ToString()
	}
	// A pod can be given a toleration where it stands, but can't lose one.
	if _, bare := t.owner.(*v1.Pod); bare {
		wrong = nil
	}
	s.editPod = func(p *v1.PodTemplateSpec) {
		kept := slices.DeleteFunc(p.Spec.Tolerations, func(old v1.Toleration) bool { return wrong != nil && wrong.MatchToleration(&old) })
		p.Spec.Tolerations = append(kept, right)
	}
	return s
}
