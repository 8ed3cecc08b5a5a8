package page

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/kubectl/rebalance"
	"berth.dev/berth/internal/text"
)

const barWidth = 6

// gauge writes used/total and what is left, after a bar on a terminal.
func (p *Page) gauge(name v1.ResourceName, g inventory.Gauge) text.Cell {
	if g == (inventory.Gauge{}) {
		return cell(text.Plain, "0")
	}
	msg := fmt.Sprintf("%s/%s (%s left)", text.Need(name, g.Used), text.Room(name, g.Total), text.Room(name, g.Left))
	share := 1.0
	if g.Left > 0 {
		share = float64(g.Used) / float64(g.Total)
	}
	if p.terminal {
		// The bar is empty only with nothing used, and full only with nothing left.
		filled := int(share * barWidth)
		if g.Used > 0 {
			filled = max(filled, 1)
		}
		msg = strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled) + " " + msg
	}
	switch {
	case share >= 1:
		return cell(text.Red, msg)
	case share >= 0.8:
		return cell(text.Yellow, msg)
	default:
		return cell(text.Plain, msg)
	}
}

// Nodes writes a row for each node.
func (p *Page) Nodes(nodes []inventory.Node) {
	var rows [][]text.Cell
	var footnotes []string
	lends := false
	for _, node := range nodes {
		role := "worker"
		if node.ControlPlane {
			role = "control-plane"
		}
		if node.Cordoned {
			role += ",cordoned"
		}
		addresses := cell(text.Plain, fmt.Sprintf("%d (no limit)", node.PodIPsUsed))
		if node.PodIPs != nil {
			addresses = p.gauge(v1.ResourcePods, *node.PodIPs)
		}
		rows = append(rows, append(append(text.Row(text.Plain, node.Name, role, orNone(node.Pools)),
			p.gauge(v1.ResourceCPU, node.MilliCPU), p.gauge(v1.ResourceMemory, node.Memory), addresses),
			text.Row(text.Plain, node.CNI, orNone(node.Taints))...))
		lends = lends || node.Headroom
		if node.Measured {
			footnotes = append(footnotes, node.Name+": measured usage is above its pods' charges, and decides what is left.")
		}
		for _, note := range slices.Concat(node.Errors, node.Holds) {
			footnotes = append(footnotes, node.Name+": "+note+".")
		}
	}
	p.table([]string{"NAME", "ROLE", "POOL", "CPU", "MEMORY", "POD IPS", "CNI", "TAINTS"}, rows)
	if lends {
		footnotes = append([]string{"A control-plane node's CPU and memory are its headroom: what it has lent of all that it lends."}, footnotes...)
	}
	if len(footnotes) > 0 {
		p.gap()
	}
	for _, note := range footnotes {
		p.Line(text.Faint, note)
	}
}

// Pools writes a row for each pool, then the pods that are out of place.
func (p *Page) Pools(pools []inventory.Pool) {
	if len(pools) == 0 {
		p.Line(text.Plain, "No pools: there is no DedicatedPool, and no node is tainted dedicated=<name>.")
		return
	}
	var rows [][]text.Cell
	for _, pool := range pools {
		namespaces := "<none>"
		if len(pool.Namespaces) > 0 {
			namespaces = text.List(pool.Namespaces)
		}
		rows = append(rows, append(append(text.Row(text.Plain, pool.Name, pool.Source, string(pool.Placement), strconv.Itoa(len(pool.Nodes))),
			p.gauge(v1.ResourceCPU, pool.MilliCPU), p.gauge(v1.ResourceMemory, pool.Memory)),
			text.Row(text.Plain, strconv.Itoa(pool.MembersInside), strconv.Itoa(len(pool.Spilled)), strconv.Itoa(len(pool.OutsidersInside)), namespaces)...))
	}
	p.table([]string{"NAME", "SOURCE", "PLACEMENT", "NODES", "CPU", "MEMORY", "MEMBERS", "SPILLED", "OUTSIDERS", "NAMESPACES"}, rows)
	for _, pool := range pools {
		p.gap()
		p.Line(text.Bold, fmt.Sprintf("%s (taint %s; outsiders: %s)", pool.Name, pool.Taint, pool.Outsiders))
		if pool.Broken != "" {
			p.item(2, "Broken: ", text.Red, pool.Broken)
		}
		if len(pool.Nodes) == 0 {
			p.item(2, "Nodes: ", text.Yellow, "none")
		} else {
			p.item(2, "Nodes: ", text.Plain, text.List(pool.Nodes))
		}
		p.placed("Spilled: ", pool.Spilled)
		p.placed("Outsiders inside: ", pool.OutsidersInside)
	}
}

func (p *Page) placed(label string, pods []inventory.Placed) {
	var names []string
	for _, pod := range pods {
		names = append(names, fmt.Sprintf("%s/%s on %s", pod.Namespace, pod.Name, pod.Node))
	}
	if len(names) > 0 {
		p.item(2, label, text.Yellow, text.List(names))
	}
}

// Findings writes an audit.
func (p *Page) Findings(findings []audit.Finding) {
	for _, f := range findings {
		p.gap()
		p.Line(text.Bold, fmt.Sprintf("%s: %s.", f.Check, f.Text))
		p.item(2, "Fix: ", text.Plain, f.Fix)
		p.advice(2, f.Cautions, f.Changes)
	}
	if p.gap(); len(findings) == 0 {
		p.Line(text.Green, "No findings.")
	} else {
		p.Line(text.Red, text.Count(len(findings), "finding")+".")
	}
}

// Rebalance writes a plan, or what came of applying one.
func (p *Page) Rebalance(result rebalance.Result, applied bool) {
	moves := func(moves []rebalance.Move, last string, msg func(rebalance.Move) string) {
		var rows [][]text.Cell
		for _, move := range moves {
			rows = append(rows, text.Row(text.Plain, move.Namespace, move.Name, move.From, cmp.Or(move.To, "<none>"), msg(move)))
		}
		if len(rows) > 0 {
			p.gap()
			p.table([]string{"NAMESPACE", "POD", "FROM", "TO", last}, rows)
		}
	}
	moves(result.Moves, "MOVES BECAUSE", func(move rebalance.Move) string { return move.Why })
	moves(result.Spared, "STAYS BECAUSE", func(move rebalance.Move) string { return move.Obstacle })
	p.gap()
	switch count := text.Count(len(result.Moves), "pod"); {
	case result.Stopped != "":
		p.Line(text.Red, fmt.Sprintf("Stopped after evicting %s: %s.", count, result.Stopped))
	case len(result.Moves) == 0:
		p.Line(text.Green, "Nothing to move.")
	case applied:
		p.Line(text.Green, fmt.Sprintf("Moved %s.", count))
	default:
		p.Line(text.Plain, fmt.Sprintf("%s would move. Nothing was changed: --apply evicts them, one at a time.", count))
	}
	if result.Waiting > 0 {
		p.Line(text.Plain, fmt.Sprintf("No better place has room yet for %s.", text.Count(result.Waiting, "pod")))
	}
}
