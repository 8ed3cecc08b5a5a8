package objectfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxPiece is the most of a long line that is handled at once.
const maxPiece = 4096

var (
	errNotText = errors.New("this is not UTF-8 text, or UTF-16 with a byte order mark: save it as UTF-8")

	byteOrderMark = []byte("\ufeff")
	logsStart     = []byte("==== START logs for container ")
	manifestWord  = regexp.MustCompile(`\b(apiVersion|kind|items)\b`)
	// jsonStart tells JSON from YAML's flow style, whose keys have no quotes.
	jsonStart = regexp.MustCompile(`^(\s|#.*\n)*(\[\s*)?\{\s*"`)
	separator = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
)

// split hands each object of a file to the decoder. It never holds a whole list in memory.
func (l *lineReader) split(out *decoder) error {
	if bytes.IndexByte(firstLine(l.peek()), 0) >= 0 {
		return errNotText
	}
	for !l.ended {
		splitDocument := splitYAML
		if jsonStart.Match(l.peek()) {
			splitDocument = splitJSON
		}
		l.documentEnded = false
		if err := splitDocument(l, out); err != nil {
			return err
		}
	}
	return nil
}

// lineReader reads a file's documents line by line.
type lineReader struct {
	in *bufio.Reader
	// number is that of the line last returned.
	number  int
	midLine bool
	// helm is set in the output of "helm install --dry-run", which ends in prose.
	helm                     bool
	documentEnded, ended     bool
	sawLogs, sawManifestWord bool
}

func newLineReader(in io.Reader) *lineReader {
	return &lineReader{in: bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), 16*maxPiece)}
}

func (l *lineReader) peek() []byte {
	ahead, _ := l.in.Peek(maxPiece) // limitedReader keeps the error.
	return ahead
}

// next returns a line, or a piece of a long one, and whether it is the line's start. It returns nil at the end of a
// document. The bytes are valid until the next call.
func (l *lineReader) next() (piece []byte, atStart bool) {
	if l.documentEnded {
		return nil, false
	}
	if !l.midLine {
		l.skipLogs()
	}
	piece, atStart = firstLine(l.peek()), !l.midLine
	l.sawManifestWord = l.sawManifestWord || manifestWord.Match(piece)
	length := len(piece)
	l.midLine = !bytes.HasSuffix(piece, []byte("\n")) && !bytes.HasSuffix(piece, []byte("\r"))
	l.ended = length == 0
	if atStart && !l.ended {
		l.number++
		piece = bytes.TrimPrefix(piece, byteOrderMark) // Joined files have one each.
		line := string(bytes.TrimRight(piece, "\r\n"))
		l.helm = l.helm || line == "MANIFEST:"
		l.ended = l.helm && line == "NOTES:"
		if len(line) > 0 && (line[0] == '-' || line[0] == '.') && separator.Match(piece) {
			// The next document may start on this line.
			length -= len(piece) - len("---")
			l.number--
			l.documentEnded, l.midLine = true, false
		}
	}
	_, _ = l.in.Discard(length) // They are buffered.
	if l.ended || l.documentEnded {
		l.documentEnded = true
		return nil, false
	}
	return piece, atStart
}

// firstLine returns text up to and including its first LF, CRLF or CR.
func firstLine(text []byte) []byte {
	if i := bytes.IndexByte(text, '\n'); i >= 0 {
		text = text[:i+1]
	}
	switch i := bytes.IndexByte(text, '\r'); {
	case i == maxPiece-1:
		return text[:i] // An LF may follow.
	case i >= 0 && !bytes.HasPrefix(text[i:], []byte("\r\n")):
		return text[:i+1]
	}
	return text
}

// skipLogs passes over a container's log, which "kubectl cluster-info dump" puts between its lists. The log may lack
// its last newline, so the line that ends it is looked for anywhere.
func (l *lineReader) skipLogs() {
	for bytes.HasPrefix(l.peek(), logsStart) {
		l.sawLogs = true
		end := bytes.Replace(firstLine(l.peek()), []byte("START"), []byte("END"), 1)
		end = bytes.TrimSpace(end[:min(len(end), maxPiece/2)])
		for found := false; !found; {
			ahead := l.peek()
			i := bytes.Index(ahead, end)
			found = i >= 0 || len(ahead) < maxPiece
			if i >= 0 {
				ahead = ahead[:i]
			} else if !found {
				ahead = ahead[:maxPiece-len(end)]
			}
			l.number += bytes.Count(ahead, []byte("\n"))
			_, _ = l.in.Discard(len(ahead)) // They are buffered.
		}
		l.number++
		_, _ = l.in.Discard(len(firstLine(l.peek())))
	}
}
