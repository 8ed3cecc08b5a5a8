package objectfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// jsonSplitter finds the objects in a JSON stream without holding a whole list in memory.
type jsonSplitter struct {
	lines *lineReader
	in    *json.Decoder
	out   *decoder
}

func splitJSON(lines *lineReader, out *decoder) error {
	s := jsonSplitter{lines: lines, in: json.NewDecoder(lines), out: out}
	for {
		token, err := s.in.Token()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case token == json.Delim('{'):
			err = s.document()
		case token == json.Delim('['):
			_, err = s.items(metav1.TypeMeta{}, false)
		default:
			err = fmt.Errorf("want an object, found %v", token)
		}
		if err != nil {
			return s.locate(err)
		}
	}
}

// document reads an object or a list, after its opening brace.
func (s *jsonSplitter) document() error {
	line := s.line()
	// The document is put together again, less its items, with each field on the line it had.
	whole, wholeLines := []byte("{"), 0
	var untyped []*item
	hasItems := false
	for s.in.More() {
		key, err := s.in.Token()
		if err != nil {
			return err
		}
		if key == "items" && mayBeList(typeOf(whole).Kind) {
			hasItems = true
			if untyped, err = s.itemsField(typeOf(whole)); err != nil {
				return err
			}
			continue
		}
		gap := max(s.line()-line-wholeLines, 0)
		var value json.RawMessage
		if err := s.in.Decode(&value); err != nil {
			return err
		}
		if len(whole) > 1 {
			whole = append(whole, ',')
		}
		whole = append(whole, bytes.Repeat([]byte("\n"), gap)...)
		whole = append(append(appendString(whole, fmt.Sprint(key)), ':'), value...)
		wholeLines += gap + newlines(value)
	}
	if _, err := s.in.Token(); err != nil {
		return err
	}
	whole = append(whole, '}')
	for _, it := range untyped {
		s.out.start(it, typeOf(whole))
	}
	if !hasItems {
		s.out.start(s.out.add(line, whole), metav1.TypeMeta{})
	}
	return nil
}

func (s *jsonSplitter) itemsField(list metav1.TypeMeta) (untyped []*item, err error) {
	token, err := s.in.Token()
	if err != nil || token == nil {
		return nil, err
	}
	if token != json.Delim('[') {
		return nil, errItems
	}
	return s.items(list, true)
}

// items reads an array after its opening bracket. The items of a PodList have no kind of their own,
// and the list's may come after them: if mayWait, those are returned to be started later.
func (s *jsonSplitter) items(list metav1.TypeMeta, mayWait bool) (untyped []*item, err error) {
	for s.in.More() {
		var value json.RawMessage
		if err := s.in.Decode(&value); err != nil {
			return nil, err
		}
		it := s.out.add(s.line()-newlines(value), value)
		if mayWait && (list.Kind == "" || list.APIVersion == "") && it.kind.Kind == "" {
			untyped = append(untyped, it)
		} else {
			s.out.start(it, list)
		}
	}
	_, err = s.in.Token()
	return untyped, err
}

func (s *jsonSplitter) buffered() []byte {
	rest, _ := io.ReadAll(s.in.Buffered()) // It reads from memory.
	return rest
}

// line returns the line that the parser has reached.
func (s *jsonSplitter) line() int {
	var ahead newlineCounter
	_, _ = io.Copy(&ahead, s.in.Buffered())
	return 1 + s.lines.count - int(ahead)
}

type newlineCounter int

func (c *newlineCounter) Write(p []byte) (int, error) {
	*c += newlineCounter(newlines(p))
	return len(p), nil
}

func (s *jsonSplitter) locate(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return s.out.errorAt(1+s.lines.count, errors.New("the JSON ends early: the file may be cut short"))
	}
	// A Decoder's offsets leave out the tokens it has read, so parse the bad value again alone.
	line, rest := s.line(), s.buffered()
	again, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(rest, &struct{}{}))
	if ok && again.Error() == err.Error() {
		line += newlines(rest[:max(again.Offset-1, 0)])
	}
	return s.out.errorAt(line, err)
}

func appendString(out []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // Every string can be encoded.
	return append(out, quoted...)
}

// typeOf reads an object only as far as its apiVersion and kind, which tend to come first.
func typeOf(object []byte) metav1.TypeMeta {
	var kind metav1.TypeMeta
	in := json.NewDecoder(bytes.NewReader(object))
	if token, _ := in.Token(); token != json.Delim('{') {
		return kind
	}
	for err := error(nil); err == nil && (kind.Kind == "" || kind.APIVersion == "") && in.More(); {
		switch key, _ := in.Token(); key {
		case "kind":
			err = in.Decode(&kind.Kind)
		case "apiVersion":
			err = in.Decode(&kind.APIVersion)
		default:
			err = in.Decode(&json.RawMessage{})
		}
	}
	return kind
}
