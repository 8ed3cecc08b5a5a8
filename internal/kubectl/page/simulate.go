package page

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// placesShown is how many of a workload's nodes are named.
const placesShown = 8

var (
	runHeadings = map[simulate.Scheduler]string{simulate.AsWritten: "PLACEMENT", simulate.Stock: "STOCK", simulate.Berth: "BERTH"}
	tierRemarks = map[string]string{
		rules.TierOwnPool.String():      "own pool",
		rules.TierLastResort.String():   "another's pool",
		rules.TierControlPlane.String(): "control plane",
		rules.TierClosed.String():       "Berth would refuse",
	}
)

// Simulation writes a row for each workload and a column for each run, and then explains the last run.
func (p *Page) Simulation(runs []simulate.Run, lost []string) {
	last := runs[len(runs)-1]
	headings := []string{"NAMESPACE", "WORKLOAD", "PODS"}
	for _, run := range runs {
		headings = append(headings, runHeadings[run.Scheduler])
	}
	// Every run has the same pods, in the same order.
	var order []string
	positions := map[string][]int{}
	for i, pod := range last.Pods {
		key := pod.Namespace + "/" + pod.Workload
		if positions[key] == nil {
			order = append(order, key)
		}
		positions[key] = append(positions[key], i)
	}
	var rows [][]text.Cell
	for _, key := range order {
		first := last.Pods[positions[key][0]]
		row := text.Row(text.Plain, first.Namespace, first.Workload, fmt.Sprint(len(positions[key])))
		for _, run := range runs {
			row = append(row, places(run.Pods, positions[key]))
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		p.Line(text.Plain, "No pod needs a node.")
	} else {
		p.table(headings, rows)
	}
	if len(lost) > 0 {
		p.gap()
		p.Line(text.Red, "Lost for good, with no controller to recreate them: "+text.List(lost)+".")
	}
	p.Explanations(last.Unplaced, false)
}

func places(pods []simulate.Placement, positions []int) text.Cell {
	counts, pending := map[string]int{}, 0
	var victims []string
	for _, i := range positions {
		pod := pods[i]
		switch victims = append(victims, pod.Preempts...); {
		case pod.Node == "":
			pending++
		case pod.NoAddress:
			counts[pod.Node+noAddress]++
		case tierRemarks[pod.Tier] != "":
			counts[fmt.Sprintf("%s (%s)", pod.Node, tierRemarks[pod.Tier])]++
		default:
			counts[pod.Node]++
		}
	}
	var lines text.Cell
	elsewhere := 0
	for _, place := range slices.Sorted(maps.Keys(counts)) {
		switch msg := fmt.Sprintf("%d on %s", counts[place], place); {
		case strings.HasSuffix(place, noAddress):
			lines = append(lines, text.Line{Text: msg, Style: text.Red})
		case len(lines) < placesShown:
			lines = append(lines, text.Line{Text: msg})
		default:
			elsewhere += counts[place]
		}
	}
	if elsewhere > 0 {
		lines = append(lines, text.Line{Text: fmt.Sprintf("%d on other nodes", elsewhere)})
	}
	if len(victims) > 0 {
		lines = append(lines, text.Line{Text: "preempts " + text.List(victims), Style: text.Yellow})
	}
	if pending > 0 {
		lines = append(lines, text.Line{Text: fmt.Sprintf("%d Pending", pending), Style: text.Red})
	}
	return lines
}

const noAddress = ", with no pod IP"
