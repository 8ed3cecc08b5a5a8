package text

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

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

// Safe returns s as one line that cannot move the cursor, set a colour or reorder what is shown.
// Control and formatting characters and invalid bytes become Go escapes, such as \n and \x1b.
// Safe text is returned unchanged, so it may be applied twice.
func Safe(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case unicode.IsGraphic(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
		s = s[size:]
	}
	return out.String()
}
