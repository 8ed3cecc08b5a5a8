package text

import (
	"strings"
	"unicode"

	"golang.org/x/text/width"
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

// Wrap makes text safe and breaks it into lines of at most columns, at spaces where it can.
func Wrap(text string, columns int) []string {
	text = Safe(text)
	var lines []string
	for {
		end := fitting(text, columns)
		if end == len(text) {
			return append(lines, text)
		}
		if space := strings.LastIndexByte(text[:end+1], ' '); space > 0 {
			end = space
		}
		lines = append(lines, strings.TrimRight(text[:end], " "))
		if text = strings.TrimLeft(text[end:], " "); text == "" {
			return lines
		}
	}
}

// fitting returns the length of the longest prefix that fits, which is at least one character.
func fitting(text string, columns int) int {
	for i, r := range text {
		if columns -= runeWidth(r); columns < 0 && i > 0 {
			return i
		}
	}
	return len(text)
}

// Width returns the number of columns that safe text takes.
func Width(text string) int {
	columns := 0
	for _, r := range text {
		columns += runeWidth(r)
	}
	return columns
}

func runeWidth(r rune) int {
	if unicode.In(r, unicode.Mn, unicode.Me) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}
