package page

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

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
	if len(last.Pods) == 0 {
		p.Line(text.Plain, "No pod needs a node.")
	} else {
		p.placements(runs)
	}
	if len(lost) > 0 {
		p.gap()
		p.caption("", text.Red, "Lost for good, with no controller to recreate them: "+text.List(lost)+".")
	}
	if len(last.Budgets) > 0 {
		p.gap()
		p.caption("", text.Yellow, "A drain would hang on disruption budget "+text.List(last.Budgets)+". To get past it, "+rules.PastBudget+".")
	}
	p.Explanations(last.Unplaced, false)
}

func (p *Page) placements(runs []simulate.Run) {
	// Every run has the same pods, in the same order.
	var workloads [][]int
	index := map[string]int{}
	for i, pod := range runs[0].Pods {
		key := pod.Namespace + "/" + pod.Workload
		if _, known := index[key]; !known {
			index[key], workloads = len(workloads), append(workloads, nil)
		}
		workloads[index[key]] = append(workloads[index[key]], i)
	}
	headings := []string{"NAMESPACE", "WORKLOAD", "PODS"}
	for _, run := range runs {
		headings = append(headings, runHeadings[run.Scheduler])
	}
	p.placesTable(headings, func(narrow bool) (rows [][]text.Cell) {
		for _, positions := range workloads {
			first := runs[0].Pods[positions[0]]
			row := text.Row(text.Plain, first.Namespace, first.Workload, strconv.Itoa(len(positions)))
			for _, run := range runs {
				pods := make([]simulate.Placement, len(positions))
				for i, position := range positions {
					pods[i] = run.Pods[position]
				}
				row = append(row, places(pods, narrow))
			}
			rows = append(rows, row)
		}
		return rows
	})
}

// placesTable writes the narrow form of a table only if the other does not fit.
func (p *Page) placesTable(headings []string, rows func(narrow bool) [][]text.Cell) {
	p.table(headings, rows(!p.layout(headings, rows(false)).Fits()))
}

type place struct{ node, remark string }

const (
	noAddress = "with no pod IP"
	noVolume  = "unable to mount a volume"
)

// places counts pods by node. In a narrow cell, a remark on a node has a line to itself.
func places(pods []simulate.Placement, narrow bool) text.Cell {
	counts, pending, refused, lost := map[place]int{}, 0, 0, 0
	var victims []string
	for _, pod := range pods {
		victims = append(victims, pod.Preempts...)
		switch {
		case pod.NotCreated:
			refused++
		case pod.Lost:
			lost++
		case pod.Node == "":
			pending++
		case pod.NoVolume:
			counts[place{pod.Node, noVolume}]++
		case pod.NoAddress:
			counts[place{pod.Node, noAddress}]++
		default:
			counts[place{pod.Node, tierRemarks[pod.Tier]}]++
		}
	}
	var lines text.Cell
	elsewhere := 0
	for i, at := range slices.SortedFunc(maps.Keys(counts), func(a, b place) int { return cmp.Or(cmp.Compare(a.node, b.node), cmp.Compare(a.remark, b.remark)) }) {
		line := text.Line{Text: fmt.Sprintf("%d on %s", counts[at], at.node)}
		stuck := at.remark == noAddress || at.remark == noVolume
		if stuck {
			line.Style = text.Red
		}
		switch {
		case i >= placesShown && !stuck:
			elsewhere += counts[at]
		case at.remark == "":
			lines = append(lines, line)
		case narrow:
			lines = append(lines, line, text.Line{Text: "(" + at.remark + ")", Style: line.Style, Indent: 2})
		default:
			lines = append(lines, text.Line{Text: line.Text + " (" + at.remark + ")", Style: line.Style})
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
	if refused > 0 {
		lines = append(lines, text.Line{Text: fmt.Sprintf("%d not created", refused), Style: text.Red})
	}
	if lost > 0 {
		lines = append(lines, text.Line{Text: fmt.Sprintf("%d preempted for good", lost), Style: text.Red})
	}
	return lines
}
