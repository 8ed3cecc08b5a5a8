package page

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/text"
)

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
