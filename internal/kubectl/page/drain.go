package page

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/text"
)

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
