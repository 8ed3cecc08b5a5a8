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

// Losses writes a row for each node that is taken away, and then the verdict.
func (p *Page) Losses(losses []simulate.Loss) {
	var rows [][]text.Cell
	var fatal, atRisk []string
	delays := false
	for _, loss := range losses {
		verdict := cell(text.Green, "yes")
		if !loss.Survived {
			verdict, fatal = cell(text.Red, "no"), append(fatal, loss.Node)
		}
		if loss.ControlPlaneAtRisk {
			atRisk = append(atRisk, loss.Node)
		}
		delays = delays || len(loss.Delayed) > 0
		rows = append(rows, []text.Cell{cell(text.Plain, loss.Node), verdict, consequences(loss)})
	}
	p.gap()
	p.table([]string{"WITHOUT NODE", "SURVIVES", "ITS PODS"}, rows)
	p.gap()
	if delays {
		p.caption("", text.Faint, "A delayed pod starts only once the failed Node has been deleted.")
	}
	if len(atRisk) > 0 {
		p.caption("", text.Yellow, fmt.Sprintf("The API server itself may stop if one control-plane node fails (%s), as too few others are Ready. "+
			"The table assumes that it keeps running.", text.List(atRisk)))
	}
	if len(fatal) == 0 {
		p.caption("", text.Green, "The cluster survives the loss of any one node: every service keeps a replica, or gets one.")
		return
	}
	p.caption("", text.Red, fmt.Sprintf("The cluster does not survive the loss of %d of its %s: %s.", len(fatal), text.Count(len(losses), "node"), text.List(fatal)))
	p.caption("", text.Plain, "For the reasons and the fixes, use --without-node NAME.")
}

func consequences(loss simulate.Loss) text.Cell {
	var lines text.Cell
	add := func(style text.Style, what string, pods []string) {
		if len(pods) > 0 {
			lines = append(lines, text.Line{Text: fmt.Sprintf("%d %s: %s", len(pods), what, text.List(pods)), Style: style})
		}
	}
	style := text.Red
	if loss.Survived {
		style = text.Yellow
	}
	add(style, "stranded", loss.Stranded)
	add(style, "lost, with no controller", loss.Lost)
	if atOnce := loss.Moved - len(loss.Delayed); atOnce > 0 {
		lines = append(lines, text.Line{Text: fmt.Sprintf("%d moved", atOnce)})
	}
	add(text.Yellow, "delayed", loss.Delayed)
	add(text.Yellow, "preempted elsewhere", loss.Preempted)
	if len(loss.Budgets) > 0 {
		lines = append(lines, text.Line{Text: "a drain hangs on budget " + text.List(loss.Budgets), Style: text.Yellow})
	}
	if len(lines) == 0 {
		return cell(text.Plain, "none to move")
	}
	return lines
}

// limitsShown is how many of a workload's limits are named, on a page that is not wide.
const limitsShown = 3

// Capacities writes a row for each workload.
func (p *Page) Capacities(capacities []simulate.Capacity) {
	var rows [][]text.Cell
	for _, c := range capacities {
		more, total := cell(text.Plain, strconv.Itoa(c.More)), strconv.Itoa(c.Placed+c.More)
		var limits text.Cell
		if c.AtLeast {
			more[0].Text, total, limits = more[0].Text+"+", total+"+", cell(text.Plain, "nothing yet: the count stops here")
		}
		for _, tier := range slices.Sorted(maps.Keys(c.MoreByTier)) {
			if remark := tierRemarks[tier]; remark != "" {
				more = append(more, text.Line{Text: fmt.Sprintf("(%d: %s)", c.MoreByTier[tier], remark), Style: text.Faint})
			}
		}
		for i, limit := range c.Limits {
			if i < limitsShown || p.wide {
				limits = append(limits, text.Line{Text: p.limit(limit)})
			}
		}
		name := text.Cell{{Text: c.Namespace + "/" + c.Workload}}
		rows = append(rows, []text.Cell{name, more, cell(text.Plain, total), limits})
	}
	p.gap()
	p.table([]string{"WORKLOAD", "MORE PODS", "IN ALL", "RUNS OUT FIRST"}, rows)
	if len(capacities) > 1 {
		p.footnotes([]string{"Each workload is measured as if no other grew. Name one to count it to the end."})
	}
}

func (p *Page) limit(limit simulate.Limit) string {
	switch {
	case len(limit.Nodes) == 0:
		return limit.Text
	case p.wide:
		return fmt.Sprintf("%s (%s; on %s, %s)", limit.What, text.List(limit.Nodes), limit.Nodes[0], limit.Text)
	default:
		return fmt.Sprintf("%s (%s)", limit.What, text.List(limit.Nodes))
	}
}

var migrationNames = map[simulate.Scheduler]string{simulate.Berth: "to Berth", simulate.Stock: "back to kube-scheduler"}

// Migrations writes the workloads that each move would change, why any pod is stranded, and a summary.
func (p *Page) Migrations(migrations []simulate.Migration) {
	for _, m := range migrations {
		if len(m.Changes) > 0 {
			p.gap()
			p.Line(text.Bold, "Moving "+migrationNames[m.To])
			p.placesTable([]string{"WORKLOAD", "NOW", "AFTER THE MOVE"}, func(narrow bool) (rows [][]text.Cell) {
				for _, c := range m.Changes {
					rows = append(rows, []text.Cell{cell(text.Plain, c.Namespace+"/"+c.Workload), places(c.Before, narrow), places(c.After, narrow)})
				}
				return rows
			})
		}
		for _, x := range m.Unplaced {
			p.gap()
			p.caption("", text.Red, subject(x)+" would be stranded:")
			p.reasons(x.Blockers)
			p.nodeGroups(x, false)
		}
	}
	p.gap()
	for _, m := range migrations {
		p.migrationSummary(m)
	}
}

func (p *Page) migrationSummary(m simulate.Migration) {
	if m.Workloads == 0 {
		p.caption("", text.Plain, fmt.Sprintf("There is no workload to move %s.", migrationNames[m.To]))
		return
	}
	moving := fmt.Sprintf("Moving %s (%s) %s", text.Count(m.Workloads, "workload"), text.Count(m.Pods, "pod"), migrationNames[m.To])
	if len(m.Changes) == 0 {
		p.caption("", text.Green, moving+" changes nothing.")
		return
	}
	style, effects := text.Plain, []string{"changes " + text.Count(len(m.Changes), "workload")}
	if m.Started > 0 {
		effects = append(effects, "starts "+text.Count(m.Started, "waiting pod"))
	}
	if m.Stranded > 0 {
		style, effects = text.Red, append(effects, "strands "+text.Count(m.Stranded, "pod"))
	}
	p.caption("", style, moving+" "+text.List(effects)+".")
}
