// Package page lays reports out as text. Everything that it prints is made safe for a terminal.
package page

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/termtext"
)

const (
	// Prose wraps at the terminal's width, within these bounds. In a pipe it is left whole, for grep.
	narrowest, widest = 60, 120
	unbounded         = 1 << 20
)

// Page is a report being written.
type Page struct {
	text     strings.Builder
	painter  termtext.Painter
	terminal bool
	width    int
}

// For returns a page that suits the writer.
func For(w io.Writer) *Page {
	p := &Page{painter: termtext.PainterFor(w), width: unbounded}
	if file, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil {
			p.terminal, p.width = true, min(max(columns, narrowest), widest)
		}
	}
	return p
}

func (p *Page) String() string { return p.text.String() }

// gap separates what follows from anything before it.
func (p *Page) gap() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
}

// Line writes a paragraph.
func (p *Page) Line(style termtext.Style, text string) {
	p.item(0, "", style, text)
}

// item writes a paragraph that hangs from its marker.
func (p *Page) item(indent int, marker string, style termtext.Style, text string) {
	lead := strings.Repeat(" ", indent) + marker
	for _, line := range termtext.Wrap(text, p.width-termtext.Width(lead)) {
		p.text.WriteString(lead + p.painter.Paint(style, line) + "\n")
		lead = strings.Repeat(" ", termtext.Width(lead))
	}
}

// advice writes cautions, then commands, which are never wrapped so that they can be pasted.
func (p *Page) advice(indent int, cautions []string, changes []fix.Change) {
	for _, caution := range cautions {
		p.item(indent, "Caution: ", termtext.Yellow, caution+".")
	}
	for _, change := range changes {
		p.text.WriteString(strings.Repeat(" ", indent+2) + p.painter.Paint(termtext.Green, change.Command) + "\n")
	}
}

func (p *Page) table(headings []string, rows [][]termtext.Cell) {
	p.text.WriteString(termtext.Table{Rows: append([][]termtext.Cell{termtext.Row(termtext.Bold, headings...)}, rows...)}.Render(p.painter))
}

func cell(style termtext.Style, text string) termtext.Cell {
	return termtext.Cell{{Text: text, Style: style}}
}

func orNone(items []string) string {
	if len(items) == 0 {
		return "<none>"
	}
	return strings.Join(items, ",")
}

func sentence(text string) string {
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
