package page

import (
	"fmt"
	"slices"

	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/text"
)

// itemsShown is how many items of one kind are listed, on a page that is not wide.
const itemsShown = 3

// Check writes what needs acting on, and then what is worth knowing.
func (p *Page) Check(items []check.Item) {
	if !slices.ContainsFunc(items, func(item check.Item) bool { return item.NeedsAction }) {
		p.Line(text.Green, "Nothing needs acting on: no pod is stuck, and no drain or rollout would hang.")
	}
	counts, hidden := map[check.Kind]int{}, 0
	for i, item := range items {
		style, heading := text.Plain, "Worth knowing"
		if item.NeedsAction {
			style, heading = text.Red, "To act on, worst first"
		}
		if i == 0 || item.NeedsAction != items[i-1].NeedsAction {
			p.gap()
			p.Line(text.Bold, heading)
		}
		if counts[item.Kind]++; counts[item.Kind] > itemsShown && !p.wide {
			hidden++
			continue
		}
		p.item(2, "- ", style, item.Text+".")
		p.advice(4, nil, []fix.Change{{Command: item.Command}})
	}
	if hidden > 0 {
		p.footnotes([]string{fmt.Sprintf("%d more of these kinds are left out: -o wide lists them.", hidden)})
	}
}

// Move writes a plan to change workloads' scheduler, or what came of it.
func (p *Page) Move(result move.Result, to string, applied bool) {
	var rows [][]text.Cell
	for _, step := range result.Steps {
		rows = append(rows, text.Row(text.Plain, step.Namespace, step.Workload, step.Outcome))
	}
	for _, step := range result.Stays {
		rows = append(rows, text.Row(text.Yellow, step.Namespace, step.Workload, "stays: "+step.Outcome))
	}
	if len(rows) > 0 {
		p.table([]string{"NAMESPACE", "WORKLOAD", "OUTCOME"}, rows)
		p.gap()
	}
	for _, step := range result.Steps {
		p.advice(0, step.Cautions, nil)
	}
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
