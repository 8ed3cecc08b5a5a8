package dedicatedpool

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (pl *dedicatedPool) Audit(_ context.Context, cluster plugin.Cluster) []plugin.Finding {
	set, _ := pl.pools.Current() // A report's pools are always loaded.
	var breached, unusable []plugin.Finding
	nodes := text.Map(cluster.Nodes(), fwk.NodeInfo.Node)
	for _, info := range cluster.Nodes() {
		breached = append(breached, pl.auditOutsiders(cluster, set, info)...)
	}
	for _, pool := range set.All() {
		if pool.Broken != nil {
			unusable = append(unusable, plugin.Finding{
				Check: "BrokenPool", Severity: plugin.BreachesPool, Objects: []kube.Object{pool.Object}, Fix: "Correct it: " + cluster.Command("edit", pool.Object),
				Text: fmt.Sprintf("pool %s can't be evaluated, so its nodes admit no one: %v", pool.Name, pool.Broken),
			})
		} else if !slices.ContainsFunc(nodes, pool.Selects) {
			unusable = append(unusable, emptyPool(cluster, pool, nodes))
		} else if why := whyNotEnforced(pool.Object, cluster.Now()); why != "" {
			breached = append(breached, plugin.Finding{
				Check: "PoolNotEnforced", Severity: plugin.BreachesPool, Objects: []kube.Object{pool.Object},
				Text: fmt.Sprintf("pool %s asks for enforcement %s, and is not enforced: %s", pool.Name, pool.Object.Spec.Enforcement, why),
				Fix:  "Run berth-controller with the chart's controller.manageTaints and controller.managePolicies, and see the pool's conditions: " + cluster.Command("describe", pool.Object),
			})
		}
	}
	return slices.Concat(auditTaints(set, nodes), breached, unusable)
}

func asksForEnforcement(pool *v1alpha1.DedicatedPool) bool {
	return pool.Spec.Enforcement != "" && pool.Spec.Enforcement != v1alpha1.EnforcementNone
}

// whyNotEnforced says nothing of a pool that is too new to have a status, or that was written by hand.
func whyNotEnforced(pool *v1alpha1.DedicatedPool, now time.Time) string {
	switch condition := meta.FindStatusCondition(pool.Status.Conditions, v1alpha1.ConditionEnforced); {
	case !asksForEnforcement(pool):
	case condition != nil && condition.Status != metav1.ConditionTrue:
		return strings.TrimSuffix(condition.Message, ".")
	case condition == nil && !pool.CreationTimestamp.IsZero() && now.Sub(pool.CreationTimestamp.Time) > time.Minute:
		return "it has no status, so berth-controller does not seem to run"
	}
	return ""
}

// auditOutsiders leaves out those that a LastResort pool has let in.
func (pl *dedicatedPool) auditOutsiders(cluster plugin.Cluster, set *pools.Set, info fwk.NodeInfo) []plugin.Finding {
	node, nodePools := info.Node(), set.PoolsOf(info.Node())
	if nodePools.Key() == "" || slices.ContainsFunc(nodePools.Pools, func(pool *pools.Pool) bool { return pool.Broken != nil }) {
		return nil
	}
	refused := slices.DeleteFunc(plugin.Tenants(cluster, info), func(pod *v1.Pod) bool {
		membership, err := pl.membership(set, pod)
		return err != nil || membership.PoolTier(nodePools) != rules.TierClosed
	})
	if len(refused) == 0 {
		return nil
	}
	return []plugin.Finding{{
		Check: "OutsiderInPool", Severity: plugin.BreachesPool, Objects: []kube.Object{node}, Move: refused,
		Text: fmt.Sprintf("%s is in pool %s, and runs %s: %s", node.Name, text.List(nodePools.Names()), text.Count(len(refused), "outsider"), text.List(kube.FullNames(refused))),
	}}
}

func emptyPool(cluster plugin.Cluster, pool *pools.Pool, nodes []*v1.Node) plugin.Finding {
	selector := func(p *v1alpha1.DedicatedPool) string {
		return metav1.FormatLabelSelector(p.Spec.NodeSelector.LabelSelector())
	}
	f := plugin.Finding{
		Check: "EmptyPool", Severity: plugin.BreaksPolicy, Objects: []kube.Object{pool.Object},
		Text: fmt.Sprintf("pool %s selects no node: none has %s", pool.Name, selector(pool.Object)),
		Fix:  fmt.Sprintf("Label the pool's nodes to match, or remove the pool with %s", cluster.Command("delete", pool.Object)),
	}
	if pool.Required {
		f.Text += ", and its members can go nowhere else"
	}
	known := text.NodeLabelsOf(nodes)
	for _, node := range nodes {
		meant := pool.Object.DeepCopy()
		correctLabels(meant.Spec.NodeSelector.MatchLabels, node, known)
		if pools.Compile(meant).Selects(node) {
			f.Fix = fmt.Sprintf("Select %s, which %s has", selector(meant), node.Name)
			f.Edit = plugin.Edit(func(p *v1alpha1.DedicatedPool) { p.Spec = meant.Spec })
			break
		}
	}
	return f
}

// correctLabels replaces each label that looks like a typo for one of the node's.
func correctLabels(wanted map[string]v1alpha1.LabelValue, node *v1.Node, known text.NodeLabels) {
	for key, value := range maps.Clone(wanted) {
		if meant, misspelt := known.Key(key, node); misspelt {
			delete(wanted, key)
			key = meant
		}
		if known.Value(key, string(value), node.Labels[key]) {
			value = v1alpha1.LabelValue(node.Labels[key])
		}
		wanted[key] = value
	}
}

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
