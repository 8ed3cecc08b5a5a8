package page

import (
	"cmp"
	"fmt"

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
