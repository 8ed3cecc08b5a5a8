package page

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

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

const barWidth = 6

// gaugeFunc writes one gauge as a cell.
type gaugeFunc func(v1.ResourceName, inventory.Gauge) text.Cell

// gaugeTable writes a table whose gauges have bars, on a terminal that is wide enough for them.
func (p *Page) gaugeTable(headings []string, rows func(gaugeFunc) [][]text.Cell) {
	if p.terminal {
		if withBars := rows(p.barGauge); p.layout(headings, withBars).Fits() {
			p.table(headings, withBars)
			return
		}
	}
	p.table(headings, rows(p.gauge))
}

// gauge writes used/total and, on a wide page, what is left.
func (p *Page) gauge(name v1.ResourceName, g inventory.Gauge) text.Cell {
	msg := text.Need(name, g.Used) + "/" + text.Room(name, g.Total)
	if p.wide {
		msg += fmt.Sprintf(" (%s left)", text.Room(name, g.Left))
	}
	return cell(urgency(g), msg)
}

func (p *Page) barGauge(name v1.ResourceName, g inventory.Gauge) text.Cell {
	// The bar is empty only with nothing used, and full only with nothing left.
	filled := int(share(g) * barWidth)
	if g.Used > 0 {
		filled = max(filled, 1)
	}
	c := p.gauge(name, g)
	c[0].Text = strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled) + " " + c[0].Text
	return c
}

// share returns how much is taken, from 0 to 1.
func share(g inventory.Gauge) float64 {
	switch {
	case g == inventory.Gauge{}:
		return 0
	case g.Left <= 0:
		return 1
	default:
		return min(max(float64(g.Used)/float64(g.Total), 0), 1)
	}
}

func urgency(g inventory.Gauge) text.Style {
	switch taken := share(g); {
	case taken >= 1:
		return text.Red
	case taken >= 0.8:
		return text.Yellow
	default:
		return text.Plain
	}
}

// resources writes a row for each resource, and then any further rows.
func (p *Page) resources(r inventory.Resources, more ...[]text.Cell) {
	rows := [][]text.Cell{resourceRow(v1.ResourceCPU, r.MilliCPU), resourceRow(v1.ResourceMemory, r.Memory)}
	for _, name := range slices.Sorted(maps.Keys(r.Extended)) {
		rows = append(rows, resourceRow(name, r.Extended[name]))
	}
	p.gap()
	p.table([]string{"RESOURCE", "USED", "TOTAL", "LEFT"}, append(append(rows, resourceRow(v1.ResourcePods, r.Pods)), more...))
}

func resourceRow(name v1.ResourceName, g inventory.Gauge) []text.Cell {
	return append(text.Row(text.Plain, text.Resource(name), text.Need(name, g.Used), text.Room(name, g.Total)), cell(urgency(g), text.Room(name, g.Left)))
}

// field writes one line of a detail page.
func (p *Page) field(label string, style text.Style, values ...string) {
	if len(values) == 0 {
		values = []string{"<none>"}
	}
	p.caption(fmt.Sprintf("  %-12s", label+":"), style, strings.Join(values, ", "))
}
