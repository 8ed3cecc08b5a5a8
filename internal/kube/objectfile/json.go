package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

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
