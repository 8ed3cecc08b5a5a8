package page

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/text"
)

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
