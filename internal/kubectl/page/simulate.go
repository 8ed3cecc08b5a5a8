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
	headings := []string{"NAMESPACE", "WORKLOAD", "PODS"}
	// Every run has the same pods in the same order, so their groups match.
	var groups [][][]simulate.Placement
	for _, run := range runs {
		headings = append(headings, runHeadings[run.Scheduler])
		groups = append(groups, text.GroupBy(run.Pods, func(pod simulate.Placement) string { return pod.Namespace + "/" + pod.Workload }))
	}
	p.placesTable(headings, func(narrow bool) (rows [][]text.Cell) {
		for i, pods := range groups[0] {
			row := text.Row(text.Plain, pods[0].Namespace, pods[0].Workload, strconv.Itoa(len(pods)))
			for _, byWorkload := range groups {
				row = append(row, places(byWorkload[i], narrow))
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
	count := func(pods int, what string, style text.Style) {
		if pods > 0 {
			lines = append(lines, text.Line{Text: fmt.Sprintf("%d %s", pods, what), Style: style})
		}
	}
	count(elsewhere, "on other nodes", text.Plain)
	if len(victims) > 0 {
		lines = append(lines, text.Line{Text: "preempts " + text.List(victims), Style: text.Yellow})
	}
	count(pending, "Pending", text.Red)
	count(refused, "not created", text.Red)
	count(lost, "preempted for good", text.Red)
	return lines
}
