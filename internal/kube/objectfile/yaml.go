package objectfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	goyaml "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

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
