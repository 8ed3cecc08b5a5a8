// Package page lays reports out as text. Everything that it prints is made safe for a terminal.
package page

import (
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/text"
)

const (
	// Prose wraps at the terminal's width, within these bounds. In a pipe it is left whole, for grep.
	narrowest, widest = 60, 120
	unbounded         = 1 << 20
)

// Page is a report being written.
type Page struct {
	out      strings.Builder
	painter  text.Painter
	terminal bool
	width    int
}

// For returns a page that suits the writer.
func For(w io.Writer) *Page {
	p := &Page{painter: text.PainterFor(w), width: unbounded}
	if file, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil {
			p.terminal, p.width = true, min(max(columns, narrowest), widest)
		}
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
	lead := strings.Repeat(" ", indent) + marker
	for _, line := range text.Wrap(msg, p.width-text.Width(lead)) {
		p.out.WriteString(lead + p.painter.Paint(style, line) + "\n")
		lead = strings.Repeat(" ", text.Width(lead))
	}
}

// advice writes cautions, then commands, which are never wrapped so that they can be pasted.
func (p *Page) advice(indent int, cautions []string, changes []fix.Change) {
	for _, caution := range cautions {
		p.item(indent, "Caution: ", text.Yellow, caution+".")
	}
	for _, change := range changes {
		p.out.WriteString(strings.Repeat(" ", indent+2) + p.painter.Paint(text.Green, change.Command) + "\n")
	}
}

func (p *Page) table(headings []string, rows [][]text.Cell) {
	p.out.WriteString(text.Table{Rows: append([][]text.Cell{text.Row(text.Bold, headings...)}, rows...)}.Render(p.painter))
}

func cell(style text.Style, msg string) text.Cell {
	return text.Cell{{Text: msg, Style: style}}
}

func orNone(items []string) string {
	if len(items) == 0 {
		return "<none>"
	}
	return strings.Join(items, ",")
}

func sentence(msg string) string {
	return strings.ToUpper(msg[:1]) + msg[1:] + "."
}
