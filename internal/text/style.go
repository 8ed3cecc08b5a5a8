package text

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Style is a way to set text apart. The zero value is plain.
type Style string

// The styles, as ANSI graphic rendition codes.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Painter applies styles, or leaves them out. The zero value leaves them out.
type Painter struct {
	Color bool
}

// PainterFor uses colour if w is a terminal that has it and NO_COLOR is not set.
func PainterFor(w io.Writer) Painter {
	file, ok := w.(*os.File)
	return Painter{Color: ok && term.IsTerminal(int(file.Fd())) && colorWanted()}
}

func colorWanted() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Paint makes text safe and gives it a style.
func (p Painter) Paint(style Style, text string) string {
	text = Safe(text)
	if !p.Color || style == Plain || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}
