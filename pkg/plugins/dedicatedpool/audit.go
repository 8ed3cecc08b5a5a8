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
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func (pl *dedicatedPool) Audit(ctx context.Context, cluster plugin.Cluster) []plugin.Finding {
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
