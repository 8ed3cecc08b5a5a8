package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (t *trial) pools(node *v1.Node) []Reason {
	nodePools, membership := t.Pools.PoolsOf(node), t.Membership(t.pod)
	var reasons []Reason
	for _, pool := range nodePools.Pools {
		if membership.TierIn(pool) == rules.TierClosed {
			reasons = append(reasons, t.outsider(pool))
		}
	}
	for _, taint := range nodePools.Taints {
		if membership.TierInTaintPool(&taint) == rules.TierClosed {
			reasons = append(reasons, Reason{
				Text: fmt.Sprintf("is in pool %s, which takes only pods that tolerate %s by name", taint.Value, taint.ToString()),
				echo: !tolerates(t.pod.Spec.Tolerations, taint),
				remedies: func() []step {
					wrong, slip := t.nearToleration(node, taint)
					return []step{t.tolerate(node, taint, wrong, slip != "")}
				},
			})
		}
	}
	if membership.PoolTier(nodePools) == rules.TierOwnPool {
		return reasons
	}
	for _, pool := range membership.Own {
		if pool.Required && !slices.Contains(nodePools.Pools, pool) {
			reasons = append(reasons, t.confined(pool))
		}
	}
	return reasons
}

func (t *trial) confined(pool *pools.Pool) Reason {
	return Reason{
		Text: fmt.Sprintf("is outside pool %s, which its members are required to use", pool.Name),
		remedies: just(editing(step{
			kind: AllowSpill, subject: pool.Name, cost: costGiveUp, summary: fmt.Sprintf("let the members of pool %s spill to other nodes", pool.Name),
			caution: "this holds for every member of the pool",
		}, cluster.Get[*v1alpha1.DedicatedPool](t.State, "", pool.Name), func(p *v1alpha1.DedicatedPool) { p.Spec.Placement = v1alpha1.PlacementPreferred })),
	}
}

func (t *trial) outsider(pool *pools.Pool) Reason {
	object := cluster.Get[*v1alpha1.DedicatedPool](t.State, "", pool.Name)
	if pool.Broken != nil {
		return Reason{
			Text:   fmt.Sprintf("is in pool %s, which admits no one because it can't be evaluated: %v", pool.Name, pool.Broken),
			advice: "Mend the pool: " + t.kubectl.On("edit", object),
		}
	}
	namespace := cluster.Get[*v1.Namespace](t.State, "", t.pod.Namespace)
	text := fmt.Sprintf("is in pool %s, which has no members", pool.Name)
	for i, member := range object.Spec.Members {
		if i == 0 || selects(member.NamespaceSelector, namespace.Labels) {
			text = fmt.Sprintf("is in pool %s, which is for %s", pool.Name, describeMember(member))
		}
	}
	if len(object.Spec.Members) > 1 {
		text += ", among others"
	}
	return Reason{Text: text, remedies: func() []step {
		ask := fmt.Sprintf("the nodes are set aside for pool %s, so ask its owner", pool.Name)
		var steps []step
		for _, member := range object.Spec.Members {
			steps = append(steps, join(pool.Name, member, namespace, ask)...)
		}
		return append(steps, editing(step{
			kind: OpenPool, subject: pool.Name, cost: costPolicy + costSlip, caution: ask,
			summary: fmt.Sprintf("open pool %s to outsiders that have nowhere else to go", pool.Name),
		}, object, func(p *v1alpha1.DedicatedPool) { p.Spec.Outsiders = v1alpha1.OutsidersLastResort }))
	}}
}

func selects(selector *v1alpha1.Selector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector.LabelSelector())
	return err == nil && compiled.Matches(set)
}

func describeMember(member v1alpha1.Member) string {
	text := "namespaces with " + metav1.FormatLabelSelector(member.NamespaceSelector.LabelSelector())
	if len(member.NamespaceSelector.MatchLabels)+len(member.NamespaceSelector.MatchExpressions) == 0 {
		text = "any namespace"
	}
	if member.PodSelector != nil {
		text = fmt.Sprintf("pods with %s in %s", metav1.FormatLabelSelector(member.PodSelector.LabelSelector()), text)
	}
	return text
}

// wanted returns the labels that a selector asks for by value.
func wanted(selector *v1alpha1.Selector) labels.Set {
	if selector == nil {
		return nil
	}
	set := labels.Merge(selector.LabelSelector().MatchLabels, nil)
	for _, requirement := range selector.MatchExpressions {
		if requirement.Operator == metav1.LabelSelectorOpIn && len(requirement.Values) > 0 {
			set[requirement.Key] = string(requirement.Values[0])
		}
	}
	return set
}

// join returns the next step towards matching a members entry. It only adds labels: to change one could take the
// namespace out of another pool, or the pod away from its controller.
func join(pool string, member v1alpha1.Member, namespace *v1.Namespace, caution string) []step {
	if !selects(member.NamespaceSelector, namespace.Labels) {
		add := wanted(member.NamespaceSelector)
		if len(add) == 0 || labels.Conflicts(add, namespace.Labels) || !selects(member.NamespaceSelector, labels.Merge(namespace.Labels, add)) {
			return nil
		}
		return []step{editing(step{
			kind: JoinPool, subject: "namespace " + pool, cost: costPolicy, caution: caution,
			summary: fmt.Sprintf("make namespace %s a member of pool %s", namespace.Name, pool),
		}, namespace, func(n *v1.Namespace) { n.Labels = labels.Merge(n.Labels, add) })}
	}
	add := wanted(member.PodSelector)
	if len(add) == 0 {
		return nil
	}
	return []step{{
		kind: JoinPool, subject: "pod " + pool, cost: costSmall, summary: fmt.Sprintf("label the pod %s, as pool %s asks", add, pool),
		editPod: func(p *v1.PodTemplateSpec) { p.Labels = labels.Merge(add, p.Labels) },
	}}
}
