package objectfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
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

// jsonSplitter finds the objects in a stream of JSON values.
type jsonSplitter struct {
	lines *lineReader
	in    *json.Decoder
	out   *decoder
	// unread is the rest of the current line, and size the bytes read since the last object.
	unread []byte
	size   int
}

func splitJSON(lines *lineReader, out *decoder) error {
	s := &jsonSplitter{lines: lines, out: out}
	s.in = json.NewDecoder(s)
	for {
		token, err := s.in.Token()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case token == json.Delim('{'):
			err = s.object()
		case token == json.Delim('['):
			err = s.items()
			out.endList(nil)
		default:
			err = fmt.Errorf("want an object, found %v", token)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the JSON ends early: the file may be cut short")
		}
		if err != nil {
			return out.errorAt(lines.number, err)
		}
	}
}

// Read gives the parser no more than a line at a time, so that lines.number is the line that it has reached.
// It drops comment lines, and indentation, which is over half of what kubectl writes.
func (s *jsonSplitter) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		piece, atStart := s.lines.next()
		if piece == nil {
			return 0, io.EOF
		}
		s.unread = piece
		if atStart {
			s.unread = bytes.TrimLeft(piece, " \t")
		}
		if atStart && bytes.HasPrefix(s.unread, []byte("#")) {
			s.unread = []byte("\n")
		}
	}
	n := copy(p, s.unread)
	s.unread, s.size = s.unread[n:], s.size+n
	if s.size > maxObjectBytes {
		return 0, errLargeObject
	}
	return n, nil
}

// object reads an object or a list, after its opening brace.
func (s *jsonSplitter) object() error {
	line, fields, isList := s.lines.number, map[string]json.RawMessage{}, false
	for s.in.More() {
		key, err := s.in.Token()
		if err != nil {
			return err
		}
		var value json.RawMessage
		if key == "items" && mayBeList(string(bytes.Trim(fields["kind"], `"`))) {
			isList = true
			err = s.itemsField()
		} else {
			err = s.in.Decode(&value)
		}
		if err != nil {
			return err
		}
		fields[fmt.Sprint(key)] = value
	}
	if _, err := s.in.Token(); err != nil {
		return err
	}
	s.size = 0
	data, err := json.Marshal(fields)
	if isList {
		s.out.endList(data)
	} else {
		s.out.add(&item{line: line, data: data})
	}
	return err
}

func (s *jsonSplitter) itemsField() error {
	token, err := s.in.Token()
	if err != nil || token == nil {
		return err
	}
	if token != json.Delim('[') {
		return errItems
	}
	return s.items()
}

// items reads an array after its opening bracket.
func (s *jsonSplitter) items() error {
	for s.in.More() {
		var value json.RawMessage
		if err := s.in.Decode(&value); err != nil {
			return err
		}
		s.size = 0
		s.out.add(&item{line: s.lines.number - bytes.Count(value, []byte("\n")), data: value, inList: true})
	}
	_, err := s.in.Token()
	return err
}

var (
	itemsKey  = regexp.MustCompile(`^items:\s*(#.*\s*)?$`)
	itemStart = regexp.MustCompile(`^ *-\s`)
	topKey    = regexp.MustCompile(`^[\w"']`)
	anchor    = regexp.MustCompile(`(?m)(^|[-:\[{,])[ \t]*&[\w-]+\s`)
)

// splitYAML reads one document. Parsing takes some 40 times a text's size, so a list is cut into its items, and each is
// parsed by itself.
func splitYAML(lines *lineReader, out *decoder) error {
	document := &item{isYAML: true}
	current := document
	// dash is the column of the items' dashes. It is -1 until the first item.
	dash, inItems := -1, true
	flush := func() {
		if current != document {
			out.add(current)
		}
		current = document
	}
	for {
		piece, atStart := lines.next()
		if piece == nil {
			break
		}
		content := bytes.TrimLeft(piece, " \t\r\n")
		indent := len(piece) - len(content)
		switch {
		case !atStart && current.line == 0:
			continue
		case !atStart:
		case len(content) == 0 || content[0] == '#' || piece[0] == '%':
			if current.line == 0 {
				continue
			}
		case inItems && (dash < 0 || indent == dash) && itemStart.Match(piece):
			// Items may refer to an anchor in an earlier one, so from the first anchor on they stay together.
			if dash >= 0 && !hasAnchor(current.data) || dash < 0 && !hasAnchor(document.data) {
				flush()
				current, dash = &item{isYAML: true, inList: true}, indent
			} else {
				inItems = false
			}
		case indent == 0 && topKey.Match(piece):
			flush()
			inItems = dash < 0 && itemsKey.Match(piece)
		case dash < 0:
			inItems = false
		}
		if current.line == 0 {
			current.line = lines.number
		}
		current.data = append(current.data, piece...)
		if len(current.data) > maxObjectBytes {
			return out.errorAt(current.line, errLargeObject)
		}
	}
	flush()
	if dash < 0 {
		if document.line > 0 {
			out.add(document)
		}
		return nil
	}
	header, err := toJSON(Position{out.file, document.line}, document.data)
	out.endList(header)
	return err
}

func hasAnchor(text []byte) bool {
	return bytes.IndexByte(text, '&') >= 0 && anchor.Match(text)
}

// toJSON converts the text that starts at position, as kubectl does.
func toJSON(position Position, text []byte) ([]byte, error) {
	// The library limits the number of aliases, but not their size.
	var tree any
	if hasAnchor(text) && goyaml.Unmarshal(text, &tree) == nil && textSize(tree) > maxObjectBytes {
		return nil, &Error{position, errors.New("YAML aliases expand to more than 8 MiB")}
	}
	data, err := yaml.YAMLToJSON(text)
	if err == nil {
		return data, nil
	}
	return nil, &Error{Position{File: position.File}, syntaxError{position.Line, text}}
}

// syntaxError is text that is not YAML, and the line of the file at which it starts.
type syntaxError struct {
	line int
	text []byte
}

// Error parses the text again behind blank lines, so that the library's line numbers are the file's.
func (e syntaxError) Error() string {
	_, err := yaml.YAMLToJSON(append(bytes.Repeat([]byte("\n"), e.line-1), e.text...))
	if bytes.Contains(e.text, []byte("{{")) {
		return fmt.Sprintf("bad YAML: %v; is this a template that is yet to be rendered, as by helm template?", err)
	}
	return fmt.Sprintf("bad YAML: %v", err)
}

func textSize(tree any) (size int) {
	switch tree := tree.(type) {
	case string:
		return len(tree)
	case []any:
		for _, element := range tree {
			size += textSize(element)
		}
	case map[any]any:
		for key, value := range tree {
			size += textSize(key) + textSize(value)
		}
	}
	return size
}
