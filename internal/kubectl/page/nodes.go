package page

import (
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// Nodes writes a row for each node.
func (p *Page) Nodes(nodes []inventory.Node) {
	pooled := p.wide || slices.ContainsFunc(nodes, func(n inventory.Node) bool { return len(n.Pools) > 0 })
	headings := []string{"NAME", "ROLE", "CPU", "MEMORY", "POD IPS"}
	if pooled {
		headings = slices.Insert(headings, 2, "POOL")
	}
	measured := slices.ContainsFunc(nodes, func(n inventory.Node) bool { return n.InUse != nil })
	if measured {
		headings = slices.Insert(headings, len(headings)-1, "IN USE")
	}
	if p.wide {
		headings = append(headings, "PODS", "CNI", "TAINTS")
	}
	p.gaugeTable(headings, func(gauge gaugeFunc) (rows [][]text.Cell) {
		for _, node := range nodes {
			row := []text.Cell{cell(text.Plain, node.Name), role(node)}
			if pooled {
				row = append(row, cell(text.Plain, orNone(node.Pools)))
			}
			addresses := cell(text.Plain, fmt.Sprintf("%d (no limit)", node.PodIPsUsed))
			if node.PodIPs != nil {
				addresses = gauge(v1.ResourcePods, *node.PodIPs)
			}
			row = append(row, gauge(v1.ResourceCPU, node.MilliCPU), gauge(v1.ResourceMemory, node.Memory))
			if measured {
				row = append(row, inUse(node.InUse))
			}
			row = append(row, addresses)
			if p.wide {
				row = append(row, gauge(v1.ResourcePods, node.Pods), cell(text.Plain, node.CNI), cell(text.Plain, orNone(node.Taints)))
			}
			rows = append(rows, row)
		}
		return rows
	})
	p.footnotes(nodeNotes(nodes))
}

func inUse(use *inventory.InUse) text.Cell {
	if use == nil {
		return cell(text.Plain, "<unknown>")
	}
	percent := func(g inventory.Gauge) int64 { return 100 * g.Used / max(g.Total, 1) }
	cpu, memory, style := percent(use.MilliCPU), percent(use.Memory), text.Plain
	if max(cpu, memory) > rules.HotPercent {
		style = text.Yellow
	}
	return cell(style, fmt.Sprintf("cpu %d%% mem %d%%", cpu, memory))
}

func role(node inventory.Node) text.Cell {
	role, style := "worker", text.Plain
	if node.ControlPlane {
		role = "control-plane"
	}
	if node.Guarded != nil && *node.Guarded {
		role += ",guarded"
	} else if node.Guarded != nil {
		role, style = role+",unguarded", text.Yellow
	}
	if node.Cordoned {
		role, style = role+",cordoned", text.Yellow
	}
	if node.NotReady {
		role, style = role+",NotReady", text.Red
	}
	return cell(style, role)
}

func nodeNotes(nodes []inventory.Node) []string {
	var notes []string
	if slices.ContainsFunc(nodes, func(n inventory.Node) bool { return n.Headroom }) {
		notes = append(notes, "Control-plane nodes show only the CPU and memory that pods may borrow.")
	}
	for _, node := range nodes {
		if node.NotReady {
			notes = append(notes, node.Name+": it is not Ready, so it has no room for now.")
		}
		if node.Measured {
			notes = append(notes, node.Name+": it uses more than its pods account for, so the figures are measured usage.")
		}
		for _, note := range slices.Concat(node.Errors, node.Holds) {
			notes = append(notes, node.Name+": "+note+".")
		}
	}
	return notes
}

// NodeDetails writes all that is known of each node.
func (p *Page) NodeDetails(nodes []inventory.Node) {
	for _, node := range nodes {
		p.gap()
		p.Line(text.Bold, node.Name)
		p.field("Role", role(node)[0].Style, role(node)[0].Text)
		p.field("Pools", text.Plain, node.Pools...)
		p.field("Taints", text.Plain, node.Taints...)
		p.field("CNI", text.Plain, append([]string{node.CNI}, node.Ranges...)...)
		if node.InUse != nil {
			p.field("In use", text.Plain, inUse(node.InUse)[0].Text)
		}

		addresses := text.Row(text.Plain, "pod IPs", strconv.Itoa(node.PodIPsUsed), "no limit")
		if node.PodIPs != nil {
			addresses = resourceRow("pod IPs", *node.PodIPs)
		}
		p.resources(node.Resources, addresses)
		p.footnotes(nodeNotes([]inventory.Node{node}))

		listing(p, node.Residents, []string{"POD", "SCHEDULER", "CPU REQUEST", "MEMORY REQUEST"}, func(pod inventory.Resident) []string {
			return []string{pod.Namespace + "/" + pod.Name, pod.Scheduler, text.Asked(v1.ResourceCPU, pod.MilliCPU), text.Asked(v1.ResourceMemory, pod.Memory)}
		})
	}
}
