package page

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/text"
)

const stayingShown = 5

func (p *Page) moveTable(moves []rebalance.Move, last string) {
	listing(p, moves, []string{"NAMESPACE", "POD", "FROM", "TO", last}, func(move rebalance.Move) []string {
		return []string{move.Namespace, move.Name, move.From, cmp.Or(move.To, "<none>"), cmp.Or(move.Obstacle, move.Why)}
	})
}

// Moves writes the pods that move, and what that costs.
func (p *Page) Moves(moves []rebalance.Move) {
	p.moveTable(moves, "MOVES BECAUSE")
	p.gap()
	for _, move := range moves {
		if note := move.Note(); note != "" {
			p.caption("Warning: ", text.Yellow, fmt.Sprintf("%s/%s: %s.", move.Namespace, move.Name, note))
		}
	}
}

// Rebalance writes a plan, or what came of applying one.
func (p *Page) Rebalance(result rebalance.Result, applied bool) {
	p.Moves(result.Moves)
	switch count := text.Count(len(result.Moves), "pod"); {
	case result.Stopped != "":
		p.Line(text.Red, fmt.Sprintf("Stopped after moving %s: %s.", count, result.Stopped))
	case len(result.Moves) == 0:
		p.Line(text.Green, "Nothing to move.")
	case applied:
		p.Line(text.Green, fmt.Sprintf("Moved %s.", count))
	default:
		p.Line(text.Plain, fmt.Sprintf("%s would move. Nothing was changed: --apply moves them, one at a time.", count))
	}
	for _, hint := range result.Hints {
		p.item(0, "Hint: ", text.Plain, hint+".")
	}
	// A few are listed, since their reasons take no more room than their counts would.
	if staying := len(result.Spared) + len(result.WaitingPods); p.wide || staying <= stayingShown {
		p.moveTable(result.Spared, "STAYS BECAUSE")
		p.moveTable(result.WaitingPods, "WAITS BECAUSE")
	} else {
		p.gap()
		p.Line(text.Plain, fmt.Sprintf("%d pods stay, though they could be better placed. -o wide lists them.", staying))
		for _, line := range result.Staying() {
			p.item(2, "- ", text.Plain, line)
		}
	}
}

// failuresShown is how many of a round's failed drains are explained, on a page that is not wide.
const failuresShown = 3

// DrainPlan writes where each pod goes, and all that the drain costs or that is in its way.
func (p *Page) DrainPlan(plan rebalance.Plan) {
	listing(p, plan.Moves, []string{"NAMESPACE", "POD", "FROM", "TO", "HOW"}, func(move rebalance.Move) []string {
		how := "evicted"
		if move.Restart != "" {
			how = "rolling restart"
		}
		if move.For != "" {
			how += ", to make room for " + move.For
		}
		return []string{move.Namespace, move.Name, move.From, cmp.Or(move.To, "<none>"), how}
	})
	var down []rebalance.Move
	warned := slices.DeleteFunc(slices.Concat(plan.Moves, plan.Left), func(move rebalance.Move) bool {
		if move.Down {
			down = append(down, move)
		}
		return move.Down || move.Note() == ""
	})
	p.podList("Warnings", text.Yellow, warned)
	p.podList("Down", text.Yellow, down)
	p.podList("Waits for", text.Yellow, plan.WaitingPods)
	p.podList("In the way", text.Red, plan.Spared)
}

func (p *Page) podList(heading string, style text.Style, moves []rebalance.Move) {
	if len(moves) > 0 {
		p.gap()
		p.Line(text.Bold, heading)
	}
	for _, move := range moves {
		p.item(2, "- ", style, fmt.Sprintf("%s/%s: %s.", move.Namespace, move.Name, move.Note()))
	}
}

// Drain writes a drain's plan, or what came of applying it.
func (p *Page) Drain(node string, result rebalance.Result, kubectl fix.Kubectl) {
	p.DrainPlan(result.Plan)
	p.gap()
	switch count := text.Count(len(result.Moves), "pod"); {
	case result.Stopped != "":
		p.Line(text.Red, fmt.Sprintf("Stopped after moving %s: %s. %s stays cordoned. Run the command again to go on.", count, result.Stopped, node))
	case result.Cordoned:
		p.Line(text.Green, fmt.Sprintf("%s is drained, and stays cordoned. When it is back, reopen it:", node))
		p.advice(0, nil, fix.Change{Command: kubectl.Command("uncordon", node)})
	case len(result.Spared) > 0:
		p.Line(text.Red, fmt.Sprintf("%s can't be drained as asked. Nothing was changed.", node))
	default:
		p.Line(text.Plain, fmt.Sprintf("%s can be drained, by moving %s. Nothing was changed: --apply does it.", node, count))
	}
}

// Round writes the drains that work in their order, and what stops the others.
func (p *Page) Round(round rebalance.Round, kubectl fix.Kubectl) {
	var rows [][]text.Cell
	for i, drain := range round.Order {
		var down []string
		for _, move := range slices.Concat(drain.Moves, drain.Left) {
			if move.Down {
				down = append(down, move.Namespace+"/"+move.Name)
			}
		}
		rows = append(rows, text.Row(text.Plain, strconv.Itoa(i+1), drain.Node, strconv.Itoa(len(drain.Moves)), cmp.Or(text.List(down), "<none>")))
	}
	if len(rows) > 0 {
		p.table([]string{"STEP", "NODE", "MOVES", "DOWN"}, rows)
	}
	var failed []string
	for i, drain := range round.Failed {
		if failed = append(failed, drain.Node); i < failuresShown || p.wide {
			p.podList("In the way on "+drain.Node, text.Red, drain.Spared)
		}
	}
	if p.gap(); len(failed) > 0 {
		p.Line(text.Red, fmt.Sprintf("The round would stop at %s. This was only a rehearsal. To see all that is in the way:", text.List(failed)))
		p.advice(0, nil, fix.Change{Command: kubectl.Berth("drain", failed[0])})
	} else {
		p.Line(text.Green, "Every Ready node can be drained and reopened, in this order. This was only a rehearsal.")
	}
}

// MovePlan writes the workloads that move, and then those that stay, grouped by their reason.
func (p *Page) MovePlan(result move.Result) {
	listing(p, result.Steps, []string{"NAMESPACE", "WORKLOAD", "OUTCOME"}, func(step move.Step) []string {
		return []string{step.Namespace, step.Workload, step.Outcome}
	})
	p.gap()
	for _, step := range result.Steps {
		p.advice(0, step.Cautions)
	}
	// Reasons that differ only in their figures or their remedy share their opening words.
	for _, group := range text.GroupBy(result.Stays, func(step move.Step) string { return strings.SplitN(step.Outcome, ": ", 2)[0] }) {
		names := text.Map(group, func(step move.Step) string { return step.Namespace + "/" + step.Workload })
		switch {
		case len(group) == 1 || p.wide:
			for i, step := range group {
				p.item(0, "Stays: ", text.Yellow, names[i]+": "+step.Outcome+".")
			}
		default:
			p.item(0, "Stay: ", text.Yellow, fmt.Sprintf("%s. For the first, %s.", text.List(names), group[0].Outcome))
		}
		for _, step := range group {
			if step.Change != nil {
				p.advice(2, step.Cautions, *step.Change)
			}
		}
	}
}

// Move writes a plan to change workloads' scheduler, or what came of it.
func (p *Page) Move(result move.Result, to string, applied bool) {
	p.MovePlan(result)
	switch count := text.Count(len(result.Steps), "workload"); {
	case result.Stopped != "":
		p.Line(text.Red, fmt.Sprintf("Stopped after changing %s: %s.", count, result.Stopped))
	case len(result.Steps) == 0:
		p.Line(text.Green, "Nothing to move.")
	case applied:
		p.Line(text.Green, fmt.Sprintf("Moved %s to %s.", count, to))
	default:
		p.Line(text.Plain, fmt.Sprintf("%s would move to %s. Nothing was changed: --apply moves them, one at a time.", count, to))
	}
}
