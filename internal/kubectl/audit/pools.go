package audit

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (a *auditor) untaintedPoolNode(node *v1.Node) {
	nodePools := a.Pools.PoolsOf(node)
	for i, pool := range nodePools.Pools {
		// A node holds one value for a key, so pools that share a key make do with one's taint.
		sharesKey := func(other *pools.Pool) bool { return other.Taint.MatchTaint(&pool.Taint) }
		tainted := slices.ContainsFunc(nodePools.Pools, func(other *pools.Pool) bool {
			return sharesKey(other) && slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.ToString() == other.Taint.ToString() })
		})
		if tainted || pool.Broken != nil || slices.ContainsFunc(nodePools.Pools[:i], sharesKey) {
			continue
		}
		patching(a, Finding{
			Check: UntaintedPoolNode, Fix: "Taint it, or run berth-controller to keep it tainted",
			Text: fmt.Sprintf("%s is in pool %s without its taint, so other schedulers can put anyone there", node.Name, pool.Name),
		}, node, func(node *v1.Node) {
			node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.MatchTaint(&pool.Taint) }), pool.Taint)
		})
	}
}

// outsiders leaves out those that a LastResort pool has let in.
func (a *auditor) outsiders(node *v1.Node) {
	nodePools := a.Pools.PoolsOf(node)
	if nodePools.Key() == "" || slices.ContainsFunc(nodePools.Pools, func(pool *pools.Pool) bool { return pool.Broken != nil }) {
		return
	}
	refused := slices.DeleteFunc(a.guests(a.Node(node.Name)), func(pod *v1.Pod) bool { return a.Membership(pod).PoolTier(nodePools) != rules.TierClosed })
	if len(refused) > 0 {
		a.relocating(Finding{
			Check: OutsiderInPool, Objects: refs(node, refused),
			Text: fmt.Sprintf("%s is in pool %s, and runs %s: %s", node.Name, text.List(nodePools.Names()), text.Count(len(refused), "outsider"), describe(refused)),
		}, refused)
	}
}

func (a *auditor) idlePools(nodes []*v1.Node) {
	for _, pool := range a.Pools.All() {
		object := cluster.Get[*v1alpha1.DedicatedPool](a.State, "", pool.Name)
		if pool.Broken != nil {
			a.findings = append(a.findings, Finding{
				Check: BrokenPool, Objects: []string{cluster.Ref(object)}, Fix: "Correct it: " + a.kubectl.On("edit", object),
				Text: fmt.Sprintf("pool %s can't be evaluated, so its nodes admit no one: %v", pool.Name, pool.Broken),
			})
		} else if !slices.ContainsFunc(nodes, pool.Selects) {
			a.emptyPool(object, pool, nodes)
		}
	}
}

func (a *auditor) emptyPool(object *v1alpha1.DedicatedPool, pool *pools.Pool, nodes []*v1.Node) {
	selector := func(p *v1alpha1.DedicatedPool) string {
		return metav1.FormatLabelSelector(p.Spec.NodeSelector.LabelSelector())
	}
	f := Finding{Check: EmptyPool, Objects: []string{cluster.Ref(object)}, Text: fmt.Sprintf("pool %s selects no node: none has %s", pool.Name, selector(object))}
	if pool.Required {
		f.Text += ", and its members can go nowhere else"
	}
	known := text.NodeLabelsOf(nodes)
	for _, node := range nodes {
		meant := object.DeepCopy()
		correctLabels(meant.Spec.NodeSelector.MatchLabels, node, known)
		if pools.Compile(meant).Selects(node) {
			f.Fix = fmt.Sprintf("Select %s, which %s has", selector(meant), node.Name)
			patching(a, f, object, func(p *v1alpha1.DedicatedPool) { p.Spec = meant.Spec })
			return
		}
	}
	f.Fix = fmt.Sprintf("Label the pool's nodes to match, or remove the pool with %s", a.kubectl.On("delete", object))
	a.findings = append(a.findings, f)
}

// correctLabels replaces each label that looks like a slip for one of the node's.
func correctLabels(wanted map[string]v1alpha1.LabelValue, node *v1.Node, known text.NodeLabels) {
	for key, value := range maps.Clone(wanted) {
		if meant, slipped := known.Key(key, node); slipped {
			delete(wanted, key)
			key = meant
		}
		if known.Value(key, string(value), node.Labels[key]) {
			value = v1alpha1.LabelValue(node.Labels[key])
		}
		wanted[key] = value
	}
}
