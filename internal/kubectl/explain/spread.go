package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

func (t *podDiagnosis) spread(status *fwk.Status, node *v1.Node) []Reason {
	hard := slices.DeleteFunc(slices.Clone(t.pod.Spec.TopologySpreadConstraints), func(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable != v1.DoNotSchedule })
	var parts []string
	reason := Reason{topic: "skew"}
	for _, constraint := range hard {
		domain, has := node.Labels[constraint.TopologyKey]
		if !has && status.Message() == podtopologyspread.ErrReasonNodeLabelNotMatch {
			return []Reason{t.lacksTopology("topology spread", constraint.TopologyKey, node, relaxSpread(constraint.TopologyKey))}
		}
		selector, err := metav1.LabelSelectorAsSelector(constraint.LabelSelector)
		if err != nil {
			continue
		}
		counted := t.occupants("spread "+selector.String(), constraint.TopologyKey, func(other *v1.Pod) bool {
			return other.Namespace == t.pod.Namespace && selector.Matches(labels.Set(other.Labels))
		})[domain]
		// A domain with none of the pods can't be the one that is too full.
		if t.remediesOnly || counted.staying || counted.leaving {
			parts = append(parts, fmt.Sprintf("maxSkew %d in %s=%s", constraint.MaxSkew, constraint.TopologyKey, domain))
			reason.Temporary = reason.Temporary || counted.leaving
		}
	}
	if len(parts) == 0 {
		return nil
	}
	reason.Text = "topology spread: one more pod would exceed " + strings.Join(parts, " or ")
	if t.spreadCause == nil {
		t.spreadCause = t.findSpreadCause(hard)
	}
	reason.advice, reason.remedies = t.spreadCause.advice, t.spreadCause.remedies
	return []Reason{reason}
}

// findSpreadCause returns the advice and the remedies, which are the same for every node.
func (t *podDiagnosis) findSpreadCause(hard []v1.TopologySpreadConstraint) *Reason {
	cause := &Reason{advice: "A spread constraint counts every node that the pod's selector allows, even one that is full or refuses the pod."}
	var steps []plugin.Remedy
	for _, constraint := range hard {
		key := constraint.TopologyKey
		domains, closed := t.domains(key)
		switch least := int(ptr.Deref(constraint.MinDomains, 0)); {
		case least > domains:
			cause.advice = fmt.Sprintf("The constraint has minDomains: %d, and the nodes have only %s of %s, so each takes no more than %s.",
				least, text.Count(domains, "value"), key, text.Count(int(constraint.MaxSkew), "pod"))
			steps = append(steps, editSpread(plugin.Remedy{Kind: RelaxSpread, Subject: "minDomains " + key, Cost: plugin.CostSmall,
				Summary: "drop minDomains from the spread constraint on " + key}, key, func(c *v1.TopologySpreadConstraint) { c.MinDomains = nil }))
		case len(closed) > 0 && ptr.Deref(constraint.NodeTaintsPolicy, "") != v1.NodeInclusionPolicyHonor:
			cause.advice = fmt.Sprintf("The constraint counts %s as empty, though a taint keeps the pod out. So the other nodes stop at %s each.",
				text.List(closed), text.Count(int(constraint.MaxSkew), "pod"))
			if key != v1.LabelHostname {
				cause.advice = strings.Replace(cause.advice, "other nodes", "others", 1)
			}
			steps = append(steps, editSpread(plugin.Remedy{Kind: HonorTaints, Subject: key, Cost: plugin.CostTypo,
				Summary: "set nodeTaintsPolicy: Honor on the spread constraint on " + key + ", so that it counts only the nodes that the pod can use"},
				key, func(c *v1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(v1.NodeInclusionPolicyHonor) }))
		}
		steps = append(steps, relaxSpread(key))
	}
	cause.remedies = remediesOf(steps...)
	return cause
}

// domains counts a topology key's values among the nodes that the pod selects, and returns those in which every node has a
// taint that the pod does not tolerate.
func (t *podDiagnosis) domains(key string) (count int, closed []string) {
	all, open, required := sets.New[string](), sets.New[string](), nodeaffinity.GetRequiredNodeAffinity(t.pod)
	for _, node := range t.nodes {
		domain, has := node.Labels[key]
		if allowed, _ := required.Match(node); !allowed || !has {
			continue
		}
		all.Insert(domain)
		if !slices.ContainsFunc(node.Spec.Taints, t.bars) {
			open.Insert(domain)
		}
	}
	return all.Len(), sets.List(all.Difference(open))
}

// bars reports whether a taint keeps the pod off a node, unless Berth lifts it.
func (t *podDiagnosis) bars(taint v1.Taint) bool {
	return helper.DoNotScheduleTaintsFilterFunc()(&taint) && !rules.Tolerates(t.pod.Spec.Tolerations, taint)
}

func editSpread(step plugin.Remedy, key string, edit func(*v1.TopologySpreadConstraint)) plugin.Remedy {
	step.EditPod = func(p *v1.PodTemplateSpec) {
		for i, constraint := range p.Spec.TopologySpreadConstraints {
			if constraint.TopologyKey == key && constraint.WhenUnsatisfiable == v1.DoNotSchedule {
				edit(&p.Spec.TopologySpreadConstraints[i])
			}
		}
	}
	return step
}

// relaxSpread softens the constraint on one key, and leaves the others hard.
func relaxSpread(key string) plugin.Remedy {
	return plugin.Remedy{
		Kind: RelaxSpread, Subject: key, Cost: plugin.CostGiveUp, Summary: "set whenUnsatisfiable: ScheduleAnyway on the spread constraint on " + key,
		EditPod: func(p *v1.PodTemplateSpec) {
			constraints := p.Spec.TopologySpreadConstraints
			on := func(when v1.UnsatisfiableConstraintAction) int {
				return slices.IndexFunc(constraints, func(c v1.TopologySpreadConstraint) bool { return c.TopologyKey == key && c.WhenUnsatisfiable == when })
			}
			switch hard := on(v1.DoNotSchedule); {
			case hard < 0:
			case on(v1.ScheduleAnyway) >= 0:
				// A pod may have only one soft constraint on a key.
				p.Spec.TopologySpreadConstraints = slices.Delete(constraints, hard, hard+1)
			default:
				constraints[hard].WhenUnsatisfiable, constraints[hard].MinDomains = v1.ScheduleAnyway, nil
			}
		},
	}
}
