package text

import (
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/rivo/uniseg"
)

const columnGap = 3

// Line is a paragraph of a Cell.
type Line struct {
	Text  string
	Style Style
	// Indent is the number of spaces before the text, and before each line that it wraps to.
	Indent int
}

// Cell is one entry of a Table.
type Cell []Line

// Row returns cells that each hold one of texts.
func Row(style Style, texts ...string) []Cell {
	row := make([]Cell, len(texts))
	for i, text := range texts {
		row[i] = Cell{{Text: text, Style: style}}
	}
	return row
}

// Table lays out cells in columns. It makes all their text safe.
type Table struct {
	Rows [][]Cell
	// Widths fixes the width of columns, whose text then wraps. A column with none fits its text.
	Widths []int
	// Indent is the number of spaces before each line.
	Indent int
}

// Render returns the table's lines, each with its newline.
func (t Table) Render(p Painter) string {
	widths := t.columnWidths()
	var out strings.Builder
	for _, row := range t.Rows {
		cells, height := make([]Cell, len(row)), 0
		for i, cell := range row {
			cells[i] = cell.wrap(widths[i])
			height = max(height, len(cells[i]))
		}
		for y := range height {
			padding := t.Indent
			for i, cell := range cells {
				used := 0
				if y < len(cell) && cell[y].Text != "" {
					line := cell[y]
					out.WriteString(strings.Repeat(" ", padding+line.Indent) + p.Paint(line.Style, line.Text))
					padding, used = 0, line.Indent+Width(line.Text)
				}
				padding += max(widths[i]-used, 0) + columnGap
			}
			out.WriteByte('\n')
		}
	}
	return out.String()
}

func (t Table) columnWidths() []int {
	var widths []int
	for _, row := range t.Rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			for _, line := range cell {
				widths[i] = max(widths[i], line.Indent+Width(Safe(line.Text)))
			}
		}
	}
	for i, fixed := range t.Widths {
		if fixed > 0 && i < len(widths) {
			widths[i] = fixed
		}
	}
	return widths
}

func (c Cell) wrap(columns int) Cell {
	var wrapped Cell
	for _, line := range c {
		for _, text := range Wrap(line.Text, columns-line.Indent) {
			wrapped = append(wrapped, Line{Text: text, Style: line.Style, Indent: line.Indent})
		}
	}
	return wrapped
}

// Wrap makes text safe and breaks it at spaces into lines of at most columns. A longer word, such as a name, stays whole.
func Wrap(text string, columns int) []string {
	text = Safe(text)
	if Width(text) <= columns {
		return []string{text}
	}
	return strings.Split(wordwrap.WrapString(text, uint(max(columns, 1))), "\n")
}

// Width returns the number of columns that safe text takes.
func Width(text string) int {
	return uniseg.StringWidth(text)
}
