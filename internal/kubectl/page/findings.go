package page

import (
	"fmt"
	"slices"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/text"
)

// itemsShown is how many items of one kind are listed, on a page that is not wide.
const itemsShown = 3

// Check writes what needs acting on, and then what is worth knowing.
func (p *Page) Check(items []check.Item) {
	if !slices.ContainsFunc(items, func(item check.Item) bool { return item.NeedsAction }) {
		p.Line(text.Green, "Nothing needs acting on: every node is well, no pod is stuck, and no drain or rollout would hang.")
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
		p.advice(4, nil, fix.Change{Command: item.Command})
	}
	if hidden > 0 {
		p.footnotes([]string{fmt.Sprintf("%d more of these kinds are left out: -o wide lists them.", hidden)})
	}
}

// Findings writes an audit.
func (p *Page) Findings(findings []audit.Finding) {
	for _, f := range findings {
		p.gap()
		p.Line(text.Bold, fmt.Sprintf("%s: %s.", f.Check, f.Text))
		p.item(2, "Fix: ", text.Plain, f.Fix)
		p.advice(2, f.Cautions, f.Changes...)
	}
	if p.gap(); len(findings) == 0 {
		p.Line(text.Green, "No findings.")
	} else {
		p.Line(text.Red, text.Count(len(findings), "finding")+".")
	}
}
