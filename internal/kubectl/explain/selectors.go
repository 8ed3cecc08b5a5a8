package explain

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

const roleLabelPrefix = "node-role.kubernetes.io/"

// need is one condition that a pod sets on a node's labels.
type need struct {
	v1.NodeSelectorRequirement
	// inAffinity is set for required node affinity, as against nodeSelector.
	inAffinity bool
}

func (n need) String() string {
	switch values := strings.Join(n.Values, ", "); {
	case n.Operator == v1.NodeSelectorOpIn && len(n.Values) == 1:
		return n.Key + "=" + values
	case n.Operator == v1.NodeSelectorOpExists:
		return "label " + n.Key
	case n.Operator == v1.NodeSelectorOpDoesNotExist:
		return "no label " + n.Key
	default:
		return fmt.Sprintf("%s %s (%s)", n.Key, n.Operator, values)
	}
}

func (n need) field() string {
	if n.inAffinity {
		return "node affinity"
	}
	return "nodeSelector"
}

// positive reports whether the need is for a label to be there.
func (n need) positive() bool {
	return n.Operator != v1.NodeSelectorOpNotIn && n.Operator != v1.NodeSelectorOpDoesNotExist
}

func matches(node *v1.Node, term v1.NodeSelectorTerm) bool {
	// An invalid term matches nothing.
	matched, _ := corev1helpers.MatchNodeSelectorTerms(node, &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{term}})
	return matched
}

func (n need) metBy(node *v1.Node) bool {
	return matches(node, v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{n.NodeSelectorRequirement}})
}

func (t *podDiagnosis) selectors(node *v1.Node) []Reason {
	var reasons []Reason
	for _, key := range slices.Sorted(maps.Keys(t.pod.Spec.NodeSelector)) {
		if value, has := node.Labels[key]; !has || value != t.pod.Spec.NodeSelector[key] {
			requirement := v1.NodeSelectorRequirement{Key: key, Operator: v1.NodeSelectorOpIn, Values: []string{t.pod.Spec.NodeSelector[key]}}
			reasons = append(reasons, t.unmet(need{requirement, false}, node))
		}
	}
	required := rules.RequiredAffinity(&t.pod.Spec)
	if required == nil {
		return reasons
	}
	// Any one term will do, so the closest is the one to tell of.
	var closest []Reason
	for i, term := range required.NodeSelectorTerms {
		if unmet := t.unmetIn(term, node); i == 0 || len(unmet) < len(closest) {
			closest = unmet
		}
	}
	return append(reasons, closest...)
}

func (t *podDiagnosis) unmetIn(term v1.NodeSelectorTerm, node *v1.Node) []Reason {
	if len(term.MatchExpressions)+len(term.MatchFields) == 0 {
		return []Reason{{Text: "node affinity has an empty term, which matches no node"}}
	}
	var reasons []Reason
	for _, requirement := range term.MatchExpressions {
		if n := (need{requirement, true}); !n.metBy(node) {
			reasons = append(reasons, t.unmet(n, node))
		}
	}
	for _, requirement := range term.MatchFields {
		if !matches(node, v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{requirement}}) {
			reasons = append(reasons, Reason{Text: fmt.Sprintf("node affinity needs %s", need{requirement, true})})
		}
	}
	return reasons
}

func (t *podDiagnosis) unmet(n need, node *v1.Node) Reason {
	asks, source := fmt.Sprintf("%s needs %s", n.field(), n), t.sourceOf(n)
	if source != "" {
		asks = fmt.Sprintf("the nodeSelector that %s adds needs %s", source, n)
	}
	// Hostnames are all alike, so one that no node has is that of a node which has gone, and is no typo.
	nodeIsGone := n.Key == v1.LabelHostname && n.Operator == v1.NodeSelectorOpIn && !t.labels[n.Key].HasAny(n.Values...)
	if nodeIsGone && rules.MountsHost(&t.pod.Spec) {
		return Reason{Text: asks + ", and the cluster has no such node", advice: "The pod's hostPath data was on that node. Bring it back, or restore the data " +
			"on another and select that one. An operator may have its own way to fail over."}
	}
	if meant, misspelt := t.meantBy(n, node); misspelt {
		return Reason{Text: fmt.Sprintf("%s; did you mean %s?", asks, meant), remedies: remediesOf(plugin.Remedy{
			Kind: CorrectSelector, Subject: n.Key, Cost: plugin.CostTypo, Summary: fmt.Sprintf("select %s in place of %s", meant, n), EditPod: replaceNeed(n, &meant),
		})}
	}
	reason := Reason{Text: asks + "; the node has no such label", topic: asks}
	value, has := node.Labels[n.Key]
	switch {
	case nodeIsGone:
		reason.Text = asks + ", and the cluster has no such node"
	case has:
		reason.Text = fmt.Sprintf("%s; the node has %s=%s", asks, n.Key, value)
	case t.labels[n.Key] == nil:
		reason.Text = asks + "; no node has that label"
	}
	reason.remedies = func() []plugin.Remedy {
		var steps []plugin.Remedy
		// What looks like a typo for another node's label is not one to copy to this node.
		if !has && n.Operator == v1.NodeSelectorOpIn && len(n.Values) > 0 && !t.isSlip(n) {
			steps = t.labelNode(node, n.Key, n.Values[0])
		}
		if source != "" || t.isDeliberate(n, node) {
			return steps
		}
		drop := plugin.Remedy{Kind: DropSelector, Subject: n.Key, Cost: plugin.CostPolicy, Summary: fmt.Sprintf("drop %s from the %s", n, n.field()), EditPod: replaceNeed(n, nil)}
		if n.Key == v1.LabelArchStable {
			drop.Caution = "the image must be built for " + value
		}
		return append(steps, drop)
	}
	return reason
}

// sourceOf names what put a need into the pod's nodeSelector at admission, or returns "".
func (t *podDiagnosis) sourceOf(n need) string {
	if n.inAffinity {
		return ""
	}
	class := cluster.Get[*nodev1.RuntimeClass](t.State, "", ptr.Deref(t.pod.Spec.RuntimeClassName, ""))
	if class != nil && class.Scheduling != nil && labels.Set(class.Scheduling.NodeSelector).Has(n.Key) {
		return "RuntimeClass " + class.Name
	}
	if namespace := cluster.Get[*v1.Namespace](t.State, "", t.pod.Namespace); namespace != nil {
		if forced, err := labels.ConvertSelectorToLabelsMap(namespace.Annotations[alphaPrefix+"node-selector"]); err == nil && forced.Has(n.Key) {
			return "an annotation of namespace " + namespace.Name
		}
	}
	return ""
}

func (t *podDiagnosis) isSlip(n need) bool {
	return cached(t.misspelt, n.String(), func() bool {
		return slices.ContainsFunc(t.nodes, func(node *v1.Node) bool {
			_, near := t.meantBy(n, node)
			return near && !n.metBy(node)
		})
	})
}

// isDeliberate reports whether a need was plainly written to keep the pod off the node: it rules something out, asks for an
// operating system, or tells the control plane from the workers.
func (t *podDiagnosis) isDeliberate(n need, node *v1.Node) bool {
	if !n.positive() || path.Base(n.Key) == "os" {
		return true
	}
	if t.ControlPlane.Has(node) {
		return strings.Contains(n.Key, "role") || slices.Contains(n.Values, "worker")
	}
	// A managed cluster shows no control-plane node, so there a chart's selector for one has to go.
	return slices.ContainsFunc(t.nodes, func(other *v1.Node) bool { return t.ControlPlane.Has(other) && n.metBy(other) }) && t.ControlPlane.SelectedBy(&t.pod.Spec)
}

// meantBy returns the need that the node meets, if the one written looks like a typo for it.
func (t *podDiagnosis) meantBy(n need, node *v1.Node) (need, bool) {
	if !n.positive() {
		return n, false
	}
	meant := need{*n.DeepCopy(), n.inAffinity}
	if _, has := node.Labels[n.Key]; !has {
		var found bool
		if meant.Key, found = t.labels.Key(n.Key, node); !found {
			return n, false
		}
	}
	if actual := node.Labels[meant.Key]; !meant.metBy(node) {
		for i, value := range meant.Values {
			// Role labels have no value on some distributions, and "true" on others.
			role := strings.HasPrefix(meant.Key, roleLabelPrefix) && !t.labels[meant.Key].Has(value)
			if role || t.labels.Value(meant.Key, value, actual) {
				meant.Values[i] = actual
			}
		}
	}
	return meant, meant.metBy(node)
}

// labelNode offers no label for a master, and none that states a fact of the machine, or that would change the node's role or pools.
func (t *podDiagnosis) labelNode(node *v1.Node, key, value string) []plugin.Remedy {
	label := func(node *v1.Node) { node.Labels = labels.Merge(node.Labels, labels.Set{key: value}) }
	labelled := node.DeepCopy()
	label(labelled)
	// kubeadm gives workers no role, so that one is for people to add.
	wellKnown := (strings.Contains(key, "kubernetes.io/") || strings.Contains(key, "k8s.io/")) && !strings.HasPrefix(key, roleLabelPrefix)
	if wellKnown || t.ControlPlane.Has(labelled) || t.Pools.PoolsOf(labelled).Key() != t.Pools.PoolsOf(node).Key() {
		return nil
	}
	return []plugin.Remedy{plugin.Editing(plugin.Remedy{
		Kind: LabelNode, Subject: key + " " + node.Name, Cost: plugin.CostGiveUp, Summary: fmt.Sprintf("label %s with %s=%s", node.Name, key, value),
		Caution: "only if that is true of the node",
	}, node, label)}
}

// replaceNeed swaps one need for another, or drops it.
func replaceNeed(old need, replacement *need) workload.PodEdit {
	return func(p *v1.PodTemplateSpec) {
		if _, has := p.Spec.NodeSelector[old.Key]; has && !old.inAffinity {
			delete(p.Spec.NodeSelector, old.Key)
			if replacement != nil {
				p.Spec.NodeSelector[replacement.Key] = replacement.Values[0]
			}
		}
		required := rules.RequiredAffinity(&p.Spec)
		if required == nil || !old.inAffinity {
			return
		}
		for i := range required.NodeSelectorTerms {
			term := &required.NodeSelectorTerms[i]
			at := slices.IndexFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool { return need{r, true}.String() == old.String() })
			switch {
			case at < 0:
			case replacement != nil:
				term.MatchExpressions[at] = *replacement.DeepCopy()
			case len(term.MatchExpressions)+len(term.MatchFields) > 1:
				term.MatchExpressions = slices.Delete(term.MatchExpressions, at, at+1)
			default:
				// A term left empty would match no node, where it should match all.
				p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
			}
		}
	}
}
