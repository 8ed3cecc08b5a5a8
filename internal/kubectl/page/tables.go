package page

import (
	"cmp"
	"fmt"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/rebalance"
	"berth.dev/berth/internal/text"
)

// Findings writes an audit.
func (p *Page) Findings(findings []audit.Finding) {
	for _, f := range findings {
		p.gap()
		p.Line(text.Bold, fmt.Sprintf("%s: %s.", f.Check, f.Text))
		p.item(2, "Fix: ", text.Plain, f.Fix)
		p.advice(2, f.Cautions, f.Changes)
	}
	if p.gap(); len(findings) == 0 {
		p.Line(text.Green, "No findings.")
	} else {
		p.Line(text.Red, text.Count(len(findings), "finding")+".")
	}
}

// Rebalance writes a plan, or what came of applying one.
func (p *Page) Rebalance(result rebalance.Result, applied bool) {
	moves := func(moves []rebalance.Move, last string, msg func(rebalance.Move) string) {
		var rows [][]text.Cell
		for _, move := range moves {
			rows = append(rows, text.Row(text.Plain, move.Namespace, move.Name, move.From, cmp.Or(move.To, "<none>"), msg(move)))
		}
		if len(rows) > 0 {
			p.gap()
			p.table([]string{"NAMESPACE", "POD", "FROM", "TO", last}, rows)
		}
	}
	moves(result.Moves, "MOVES BECAUSE", func(move rebalance.Move) string { return move.Why })
	moves(result.Spared, "STAYS BECAUSE", func(move rebalance.Move) string { return move.Obstacle })
	p.gap()
	switch count := text.Count(len(result.Moves), "pod"); {
	case result.Stopped != "":
		p.Line(text.Red, fmt.Sprintf("Stopped after evicting %s: %s.", count, result.Stopped))
	case len(result.Moves) == 0:
		p.Line(text.Green, "Nothing to move.")
	case applied:
		p.Line(text.Green, fmt.Sprintf("Moved %s.", count))
	default:
		p.Line(text.Plain, fmt.Sprintf("%s would move. Nothing was changed: --apply evicts them, one at a time.", count))
	}
	if result.Waiting > 0 {
		p.Line(text.Plain, fmt.Sprintf("No better place has room yet for %s.", text.Count(result.Waiting, "pod")))
	}
}
