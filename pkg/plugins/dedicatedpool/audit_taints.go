package dedicatedpool

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// auditTaints finds the nodes that lack their pool's taint. Where a pool's nodes have another, the pool is what is
// wrong: a second taint would shut out the DaemonSets that tolerate only the first.
func auditTaints(set *pools.Set, nodes []*v1.Node) []plugin.Finding {
	nodePools, byPool := make([]pools.NodePools, len(nodes)), map[*pools.Pool][]*v1.Node{}
	for i, node := range nodes {
		nodePools[i] = set.PoolsOf(node)
		for _, pool := range nodePools[i].Pools {
			byPool[pool] = append(byPool[pool], node)
		}
	}
	var findings []plugin.Finding
	adopting := sets.New[*pools.Pool]()
	for _, pool := range set.All() {
		if taint, carriers := taintToAdopt(set, pool, byPool[pool]); len(carriers) > 0 {
			adopting.Insert(pool)
			findings = append(findings, adoption(pool, taint, carriers))
		}
	}
	for i, node := range nodes {
		findings = append(findings, auditNodeTaints(node, nodePools[i], adopting)...)
	}
	return findings
}

// taintToAdopt returns a taint that most of the pool's nodes have and that is no pool's own, with those nodes.
func taintToAdopt(set *pools.Set, pool *pools.Pool, nodes []*v1.Node) (v1.Taint, []string) {
	if pool.Broken != nil || slices.ContainsFunc(nodes, func(node *v1.Node) bool { return rules.HasTaint(node, pool.Taint) }) {
		return v1.Taint{}, nil
	}
	var best v1.Taint
	carriers := map[v1.Taint][]string{}
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			taint.TimeAdded = nil
			if pools.CanBePoolTaint(&taint) && !slices.ContainsFunc(set.All(), func(other *pools.Pool) bool { return other.Taint == taint }) {
				carriers[taint] = append(carriers[taint], node.Name)
				if len(carriers[taint]) > len(carriers[best]) {
					best = taint
				}
			}
		}
	}
	if 2*len(carriers[best]) < len(nodes) {
		return v1.Taint{}, nil
	}
	return best, carriers[best]
}

func adoption(pool *pools.Pool, taint v1.Taint, carriers []string) plugin.Finding {
	return plugin.Finding{
		Check: "UnadoptedTaint", Severity: plugin.BreaksPolicy, Objects: []kube.Object{pool.Object},
		Text: fmt.Sprintf("pool %s has the taint %s, but %s is on %s, so members need a toleration to get in",
			pool.Name, pool.Taint.ToString(), taint.ToString(), text.List(carriers)),
		Fix: "Make that the pool's taint, unless it is there only for a while",
		Edit: plugin.Edit(func(p *v1alpha1.DedicatedPool) {
			p.Spec.Taint = &v1alpha1.Taint{Key: taint.Key, Value: v1alpha1.LabelValue(taint.Value)}
		}),
	}
}

func auditNodeTaints(node *v1.Node, nodePools pools.NodePools, adopting sets.Set[*pools.Pool]) []plugin.Finding {
	var findings []plugin.Finding
	for i, pool := range nodePools.Pools {
		// A node holds one value for a key, so pools that share a key make do with one's taint.
		sharesKey := func(other *pools.Pool) bool { return other.Taint.MatchTaint(&pool.Taint) }
		tainted := slices.ContainsFunc(nodePools.Pools, func(other *pools.Pool) bool {
			return sharesKey(other) && rules.HasTaint(node, other.Taint)
		})
		if tainted || pool.Broken != nil || adopting.Has(pool) || slices.ContainsFunc(nodePools.Pools[:i], sharesKey) {
			continue
		}
		severity, fix := plugin.BreaksPolicy, "Taint it, or set the pool's enforcement to Warn, for berth-controller to keep it tainted"
		if asksForEnforcement(pool.Object) {
			severity, fix = plugin.BreachesPool, "Taint it, or see in the pool's Enforced condition why berth-controller has not"
		}
		findings = append(findings, plugin.Finding{
			Check: "UntaintedPoolNode", Severity: severity, Objects: []kube.Object{node}, OtherSchedulers: true,
			Text: fmt.Sprintf("%s is in pool %s without its taint, so other schedulers can put anyone there", node.Name, pool.Name),
			Fix:  fix,
			Edit: plugin.Edit(func(node *v1.Node) {
				node.Spec.Taints = append(slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.MatchTaint(&pool.Taint) }), pool.Taint)
			}),
		})
	}
	return findings
}
