package page

import (
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Pools writes a row for each pool, and then a few lines on each.
func (p *Page) Pools(pools []inventory.Pool) {
	if len(pools) == 0 {
		p.Line(text.Plain, "No pools: there is no DedicatedPool, and no node is tainted dedicated=<name>.")
		return
	}
	headings := []string{"NAME", "READY", "CPU", "MEMORY", "MEMBERS", "SPILLED", "OUTSIDERS"}
	if p.wide {
		headings = append(headings, "PODS", "SOURCE", "PLACEMENT", "NAMESPACES")
	}
	p.gaugeTable(headings, func(gauge gaugeFunc) (rows [][]text.Cell) {
		for _, pool := range pools {
			row := append(text.Row(text.Plain, pool.Name, fmt.Sprintf("%d/%d", len(pool.Nodes)-len(pool.NotReady), len(pool.Nodes))),
				gauge(v1.ResourceCPU, pool.MilliCPU), gauge(v1.ResourceMemory, pool.Memory))
			row = append(row, text.Row(text.Plain, strconv.Itoa(pool.MembersInside), strconv.Itoa(len(pool.Spilled)), strconv.Itoa(len(pool.OutsidersInside)))...)
			if p.wide {
				row = append(append(row, gauge(v1.ResourcePods, pool.Pods)), text.Row(text.Plain, pool.Source, string(pool.Placement), orNone(pool.Namespaces))...)
			}
			rows = append(rows, row)
		}
		return rows
	})
	for _, pool := range pools {
		p.poolHeading(pool)
		if len(pool.Nodes) == 0 {
			p.field("Nodes", text.Yellow)
		}
		p.fewOf("Nodes", text.Plain, pool.Nodes)
		p.fewOf("NotReady", text.Red, pool.NotReady)
		p.fewOf("Namespaces", text.Plain, pool.Namespaces)
		p.fewOf("Spilled", text.Yellow, text.Map(pool.Spilled, placedName))
		p.lent(pool.Borrowed())
		p.fewOf("Outsiders", text.Yellow, text.Map(pool.OutsidersInside, placedName))
	}
}

func (p *Page) poolHeading(pool inventory.Pool) {
	p.gap()
	p.Line(text.Bold, pool.Name)
	if pool.Broken != "" {
		p.field("Broken", text.Red, pool.Broken)
	}
	p.field("Taint", text.Plain, pool.Taint)
	p.field("Policy", text.Plain, fmt.Sprintf("placement %s, outsiders %s", pool.Placement, pool.Outsiders))
	if pool.Lending != nil {
		p.field("Lends", text.Plain, describeTerms(pool.Lending))
	}
}

func describeTerms(terms *inventory.Lending) string {
	to, back := text.List(terms.Namespaces), "and takes it back"
	switch {
	case terms.Everyone:
		to = "anyone"
	case len(terms.Namespaces) == 0:
		to = "no one"
	}
	if terms.Reclaim == v1alpha1.ReclaimNever {
		back = "and does not take it back"
	}
	return fmt.Sprintf("up to %d%% of each node to %s, %s", terms.MaxPercent, to, back)
}

// lent writes how much of the pool outsiders have, and whose they are.
func (p *Page) lent(loans []inventory.Loan) {
	var cpu, memory int64
	var borrowers []string
	for _, loan := range loans {
		cpu, memory = cpu+loan.MilliCPU, memory+loan.Memory
		borrowers = append(borrowers, fmt.Sprintf("%s (%s)", loan.Namespace, text.Count(loan.Pods, "pod")))
	}
	if len(loans) > 0 {
		p.field("Lent", text.Plain, fmt.Sprintf("%s CPU and %s of memory to %s", text.Need(v1.ResourceCPU, cpu), text.Need(v1.ResourceMemory, memory), text.List(borrowers)))
	}
}

// fewOf writes a field with the first few of its values, if it has any.
func (p *Page) fewOf(label string, style text.Style, values []string) {
	if len(values) > 0 {
		p.field(label, style, text.List(values))
	}
}

// PoolDetails writes all that is known of each pool. nodes is all the cluster's.
func (p *Page) PoolDetails(pools []inventory.Pool, nodes []inventory.Node) {
	for _, pool := range pools {
		p.poolHeading(pool)
		p.field("Source", text.Plain, pool.Source)
		p.field("Namespaces", text.Plain, pool.Namespaces...)
		p.field("Members", text.Plain, fmt.Sprintf("%s inside, %d on other nodes", text.Count(pool.MembersInside, "pod"), len(pool.Spilled)))
		p.field("Outsiders", text.Plain, text.Count(len(pool.OutsidersInside), "pod")+" inside")
		if len(pool.Nodes) == 0 {
			p.field("Nodes", text.Yellow)
		} else {
			p.resources(pool.Resources)
			p.gap()
			own := sets.New(pool.Nodes...)
			p.Nodes(slices.DeleteFunc(slices.Clone(nodes), func(node inventory.Node) bool { return !own.Has(node.Name) }))
		}
		placed := func(pod inventory.Placed) []string { return []string{pod.Namespace + "/" + pod.Name, pod.Node} }
		listing(p, pool.Spilled, []string{"SPILLED MEMBER", "NODE"}, placed)
		listing(p, pool.Borrowed(), []string{"LENT TO", "PODS", "CPU", "MEMORY"}, func(loan inventory.Loan) []string {
			return []string{loan.Namespace, strconv.Itoa(loan.Pods), text.Need(v1.ResourceCPU, loan.MilliCPU), text.Need(v1.ResourceMemory, loan.Memory)}
		})
		listing(p, pool.OutsidersInside, []string{"OUTSIDER", "NODE"}, placed)
	}
}

func placedName(pod inventory.Placed) string {
	return fmt.Sprintf("%s/%s on %s", pod.Namespace, pod.Name, pod.Node)
}
