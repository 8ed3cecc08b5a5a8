package explain

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// startUpTime is longer than any node takes to start.
const startUpTime = 30 * time.Minute

func (t *podDiagnosis) conditionTaint(node *v1.Node, taint v1.Taint, known rules.Condition) Reason {
	reason := Reason{Text: fmt.Sprintf("taint %s: %s", taint.ToString(), known.Cause), Temporary: known.Phase != rules.Leaving, nodeFault: known.Phase == rules.Unhealthy}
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
	case known.Phase == rules.Starting && overdue:
		reason.advice = fmt.Sprintf("%s should have lost its start-up taint by now. Mend what removes it, and don't tolerate it: %s", node.Name, describe)
	case known.Phase == rules.Starting:
		reason.advice = "A start-up taint comes off by itself once the node is set up. Wait, and don't tolerate it."
	case known.Phase == rules.Unhealthy:
		reason.advice = fmt.Sprintf("Mend %s, and don't tolerate its taint: %s", node.Name, describe)
	}
	return reason
}

func (t *podDiagnosis) cordon(node *v1.Node) []Reason {
	if slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { known, _ := rules.ConditionOf(taint); return known.Phase == rules.Leaving }) {
		return []Reason{{Text: "is cordoned", duplicate: true}}
	}
	return []Reason{{Text: "is cordoned", Temporary: true, remedies: remediesOf(plugin.Editing(
		plugin.Remedy{Kind: Uncordon, Subject: node.Name, Cost: plugin.CostSmall, Summary: "uncordon " + node.Name, Caution: "someone may be about to work on the node"},
		node, func(node *v1.Node) { *node = *kube.Cordoned(node, false) }))}}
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

func (t *podDiagnosis) taint(node *v1.Node, taint v1.Taint) Reason {
	if known, isCondition := rules.ConditionOf(taint); isCondition {
		return t.conditionTaint(node, taint, known)
	}
	reason := Reason{Text: fmt.Sprintf("taint %s is not tolerated", taint.ToString())}
	wrong, typo := t.nearToleration(node, taint)
	if typo != "" {
		reason.Text += "; " + typo
	}
	if t.diagnosis.Profile != t.Stock && t.ControlPlane.Has(node) && taint.Effect == v1.TaintEffectNoSchedule && !t.ControlPlane.Lifts(node, &taint) &&
		len(t.Pools.PoolsOf(node).Names()) == 0 {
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
		if slices.ContainsFunc(node.Spec.Taints, func(other v1.Taint) bool { return rules.Tolerates([]v1.Toleration{toleration}, other) }) {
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
