// Package page lays reports out as text. Everything that it prints is made safe for a terminal.
package page

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"berth.dev/berth/internal/kubectl/audit"
	"berth.dev/berth/internal/kubectl/check"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/text"
)

const (
	// Prose wraps at the terminal's width, within these bounds. In a pipe it is left whole, for grep.
	narrowest, widest = 60, 120
	unbounded         = 1 << 20
	// pipeColumns is the width of a table where there is no terminal to ask.
	pipeColumns = 80
)

// Page is a report being written.
type Page struct {
	out      strings.Builder
	painter  text.Painter
	terminal bool
	// wide is -o wide: every column, however long that makes a line.
	wide bool
	// width is that of prose, and columns that of tables.
	width, columns int
}

// For returns a page that suits the writer.
func For(w io.Writer, wide bool) *Page {
	p := &Page{painter: text.PainterFor(w), wide: wide, width: unbounded, columns: pipeColumns}
	if file, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil {
			p.terminal, p.width, p.columns = true, min(max(columns, narrowest), widest), max(columns, narrowest)
		}
	}
	if wide {
		p.columns = unbounded
	}
	return p
}

func (p *Page) String() string { return p.out.String() }

// gap separates what follows from anything before it.
func (p *Page) gap() {
	if p.out.Len() > 0 {
		p.out.WriteByte('\n')
	}
}

// Line writes a paragraph.
func (p *Page) Line(style text.Style, msg string) {
	p.item(0, "", style, msg)
}

// item writes a paragraph that hangs from its marker.
func (p *Page) item(indent int, marker string, style text.Style, msg string) {
	p.hang(p.width, strings.Repeat(" ", indent)+marker, style, msg)
}

// caption is item for what goes with a table, and so is no wider than one.
func (p *Page) caption(lead string, style text.Style, msg string) {
	p.hang(min(p.width, p.columns), lead, style, msg)
}

// footnotes writes captions after a gap.
func (p *Page) footnotes(notes []string) {
	if len(notes) > 0 {
		p.gap()
	}
	for _, note := range notes {
		p.caption("", text.Faint, note)
	}
}

func (p *Page) hang(width int, lead string, style text.Style, msg string) {
	for _, line := range text.Wrap(msg, width-text.Width(lead)) {
		p.out.WriteString(lead + p.painter.Paint(style, line) + "\n")
		lead = strings.Repeat(" ", text.Width(lead))
	}
}

// advice writes cautions, then commands, which are never wrapped so that they can be pasted.
func (p *Page) advice(indent int, cautions []string, changes ...fix.Change) {
	for _, caution := range cautions {
		p.item(indent, "Caution: ", text.Yellow, caution+".")
	}
	for _, change := range changes {
		p.out.WriteString(strings.Repeat(" ", indent+2) + p.painter.Paint(text.Green, change.Command) + "\n")
	}
}

func (p *Page) table(headings []string, rows [][]text.Cell) {
	p.out.WriteString(p.layout(headings, rows).Render(p.painter))
}

// listing writes a table with a plain row for each item, after a gap. With no items it writes nothing.
func listing[T any](p *Page, items []T, headings []string, row func(T) []string) {
	if len(items) > 0 {
		p.gap()
		p.table(headings, text.Map(items, func(item T) []text.Cell { return text.Row(text.Plain, row(item)...) }))
	}
}

func (p *Page) layout(headings []string, rows [][]text.Cell) text.Table {
	return text.Table{MaxWidth: p.columns, Rows: append([][]text.Cell{text.Row(text.Bold, headings...)}, rows...)}
}

func cell(style text.Style, msg string) text.Cell {
	return text.Cell{{Text: msg, Style: style}}
}

func sentence(msg string) string {
	return strings.ToUpper(msg[:1]) + msg[1:] + "."
}

func orNone(items []string) string { return cmp.Or(strings.Join(items, ","), "<none>") }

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
