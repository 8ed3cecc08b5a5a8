package page

import (
	"fmt"
	"strings"

	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/text"
)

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
