package page

import (
	"fmt"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/text"
)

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
