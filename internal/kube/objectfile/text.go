package objectfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const bufferSize = 64 << 10

// limitedReader fails once it has used up *left, and remembers why reading failed.
type limitedReader struct {
	in   io.Reader
	left *int64
	err  error
}

func (l *limitedReader) Read(p []byte) (int, error) {
	if l.err != nil {
		return 0, l.err
	}
	n, err := l.in.Read(p)
	if *l.left -= int64(n); *l.left < 0 {
		n, err = 0, ErrTooLarge
	}
	if !errors.Is(err, io.EOF) {
		l.err = err
	}
	return n, err
}

// utf8Text drops a byte order mark and decodes UTF-16, which Windows PowerShell writes.
func utf8Text(in io.Reader) *bufio.Reader {
	text := bufio.NewReaderSize(in, bufferSize)
	start, _ := text.Peek(3) // A short input has no mark, and a failed read fails again.
	var order unicode.Endianness
	switch {
	case len(start) < 2:
		return text
	case string(start) == "\ufeff":
		_, _ = text.Discard(len(start))
		return text
	case start[0] == 0xff && start[1] == 0xfe, start[0] != 0 && start[1] == 0:
		order = unicode.LittleEndian
	case start[0] == 0xfe && start[1] == 0xff, start[0] == 0 && start[1] != 0:
		order = unicode.BigEndian
	default:
		return text
	}
	return bufio.NewReaderSize(transform.NewReader(text, unicode.UTF16(order, unicode.UseBOM).NewDecoder()), bufferSize)
}

// jsonStart tells JSON from YAML's flow style, whose keys have no quotes.
var jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

// split hands each object in text to the decoder.
func split(text *bufio.Reader, out *decoder, aliasBytes *int) error {
	linesRead := 0
	if start, _ := text.Peek(bufferSize); jsonStart.Match(start) {
		lines := &lineReader{in: text, edit: jsonLine}
		if err := splitJSON(lines, out); err != nil || lines.stoppedAt == nil {
			return err
		}
		// After "---" anything may follow.
		linesRead = lines.count
		text = bufio.NewReader(io.MultiReader(bytes.NewReader(lines.stoppedAt), text))
	}
	// The YAML parser leaves the number out of errors on its first line, so it is given one more.
	padding := strings.NewReader(strings.Repeat("\n", linesRead+yamlPadding))
	lines := &lineReader{in: text, edit: yamlLines()}
	return splitYAML(io.MultiReader(padding, lines), out, aliasBytes)
}

// jsonLine drops indentation, which is over half of what kubectl writes, and comment lines.
func jsonLine(line []byte) (edited []byte, stop bool) {
	if bytes.HasPrefix(line, []byte("---")) {
		return nil, true
	}
	line = bytes.TrimLeft(line, " ")
	if bytes.HasPrefix(line, []byte("#")) {
		return line[len(bytes.TrimRight(line, "\n")):], false
	}
	return line, false
}

// yamlLines drops the byte order marks of joined files, and the prose that ends "helm install --dry-run".
func yamlLines() func([]byte) ([]byte, bool) {
	helm := false
	return func(line []byte) ([]byte, bool) {
		line = bytes.TrimPrefix(line, []byte("\ufeff"))
		text := string(bytes.TrimRight(line, "\r\n"))
		helm = helm || text == "MANIFEST:"
		return line, helm && text == "NOTES:"
	}
}

// lineReader passes the start of each line through edit, and counts the newlines it has given out.
type lineReader struct {
	in   *bufio.Reader
	edit func(line []byte) (edited []byte, stop bool)

	count     int
	stoppedAt []byte // The line at which edit asked to stop.

	pending []byte
	midLine bool
	err     error
}

func (l *lineReader) Read(p []byte) (int, error) {
	n := 0
	for n < len(p) && (len(l.pending) > 0 || l.err == nil) {
		if len(l.pending) == 0 {
			l.next()
		}
		copied := copy(p[n:], l.pending)
		l.pending, n = l.pending[copied:], n+copied
	}
	if n == 0 {
		return 0, l.err
	}
	l.count += newlines(p[:n])
	return n, nil
}

func (l *lineReader) next() {
	line, err := l.in.ReadSlice('\n')
	atStart := !l.midLine
	if l.midLine = errors.Is(err, bufio.ErrBufferFull); !l.midLine {
		l.err = err
	}
	l.pending = line
	if atStart {
		var stop bool
		if l.pending, stop = l.edit(line); stop {
			l.pending, l.stoppedAt, l.err = nil, bytes.Clone(line), io.EOF
		}
	}
}

func newlines(text []byte) int {
	return bytes.Count(text, []byte("\n"))
}
