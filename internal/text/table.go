package text

import (
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/rivo/uniseg"
)

const (
	columnGap, narrowGap = 3, 2
	// narrowestProse is the least that a column is wrapped to while another way to fit remains.
	narrowestProse = 20
)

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
	return Map(texts, func(text string) Cell { return Cell{{Text: text, Style: style}} })
}

// Table lays out cells in columns. It makes all their text safe.
type Table struct {
	Rows [][]Cell
	// Widths fixes the width of columns, whose text then wraps. A column with none fits its text.
	Widths []int
	// Indent is the number of spaces before each line.
	Indent int
	// MaxWidth, if set, makes the columns narrower until the table fits. Nothing is cut: a name that is too long for its
	// column pushes the rest of its row to the next line.
	MaxWidth int
}

// Render returns the table's lines, each with its newline.
func (t Table) Render(p Painter) string {
	widths, gap := t.fit()
	var out strings.Builder
	for _, row := range t.Rows {
		cells, height := make([]Cell, len(row)), 0
		for i, cell := range row {
			cells[i] = cell.wrap(widths[i])
			height = max(height, len(cells[i]))
		}
		for y := range height {
			column, written := t.Indent, 0
			for i, cell := range cells {
				if y < len(cell) && cell[y].Text != "" {
					line := cell[y]
					start, width := column+line.Indent, Width(line.Text)
					if t.MaxWidth > 0 {
						start = max(min(start, t.MaxWidth-width), 0)
					}
					if written > 0 && start <= written {
						out.WriteByte('\n')
						written = 0
					}
					out.WriteString(strings.Repeat(" ", start-written) + p.Paint(line.Style, line.Text))
					written = start + width
				}
				column += widths[i] + gap
			}
			out.WriteByte('\n')
		}
	}
	return out.String()
}

// Fits reports whether the table is within MaxWidth as it is.
func (t Table) Fits() bool {
	return t.excess(t.columnWidths(), columnGap) <= 0
}

func (t Table) excess(widths []int, gap int) int {
	if t.MaxWidth == 0 {
		return 0
	}
	total := t.Indent - gap
	for _, width := range widths {
		total += width + gap
	}
	return total - t.MaxWidth
}

// fit gives up the wide gaps first, then wraps prose, and only then makes a column narrower than its names.
func (t Table) fit() (widths []int, gap int) {
	widths = t.columnWidths()
	if t.excess(widths, columnGap) <= 0 {
		return widths, columnGap
	}
	floors := slices.Repeat([]int{narrowestProse}, len(widths))
	for _, row := range t.Rows {
		for i, cell := range row {
			for _, line := range cell.wrap(1) {
				floors[i] = max(floors[i], line.Indent+Width(line.Text))
			}
		}
	}
	t.shrink(widths, floors)
	t.shrink(widths, make([]int, len(widths)))
	return widths, narrowGap
}

// shrink takes from the widest column that is above its floor, until the table fits or none is left.
func (t Table) shrink(widths, floors []int) {
	for t.excess(widths, narrowGap) > 0 {
		widest := -1
		for i, width := range widths {
			if width > floors[i] && (widest < 0 || width > widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			return
		}
		widths[widest]--
	}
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
