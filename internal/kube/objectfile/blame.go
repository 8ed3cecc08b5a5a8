package objectfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
)

// maxBlameDepth is deeper than any field of the API, and bounds the search in odd input.
const maxBlameDepth = 20

// blameField finds the field and line behind a decoding error. The error for a bad quantity or time
// names neither, so it decodes one branch of the object at a time, and follows the one that fails.
func (it *item) blameField(cause error) error {
	var named struct{ Metadata struct{ Name string } }
	_ = json.Unmarshal(it.data, &named) // The name may be what is wrong.

	position, node := it.position, it.source
	var path strings.Builder
	value, before, after := it.data, "", ""
	for range maxBlameDepth {
		all := members(value)
		i := slices.IndexFunc(all, func(m member) bool {
			return it.try(before+m.before+string(m.value)+m.after+after) != nil
		})
		// If an empty map or list fails here as well, the fault is its being one.
		if i < 0 || it.try(before+string(value[0])+all[i].after+after) != nil {
			break
		}
		m := all[i]
		if m.after == "]" {
			fmt.Fprintf(&path, "[%d]", i)
		} else {
			path.WriteString("." + m.key)
		}
		switch {
		case node == nil:
			position.Line += newlines(value[:m.offset])
		case node.Kind == yaml.SequenceNode:
			node = resolve(node.Content[i])
		default:
			node = fields(node)[i].value
		}
		value, before, after = m.value, before+m.before, m.after+after
	}
	if node != nil {
		position.Line = lineOf(node)
	}
	if err := it.try(before + string(value) + after); err != nil {
		cause = err
	}
	field := strings.TrimPrefix(path.String(), ".")
	shown := strings.ReplaceAll(string(value), "\n", "")
	return &Error{position, fmt.Errorf("%s %q: %s is %.60s: %w", it.kind.Kind, named.Metadata.Name, field, shown, cause)}
}

func (it *item) try(object string) error {
	value, err := newValue(it.kind)
	if err != nil {
		return err
	}
	return kjson.UnmarshalCaseSensitivePreserveInts([]byte(object), value)
}

// member is a field or an element, with the text that goes around it to make it the only one.
type member struct {
	key           string
	value         json.RawMessage
	offset        int
	before, after string
}

func members(container []byte) []member {
	in := json.NewDecoder(bytes.NewReader(container))
	open, _ := in.Token()
	if open != json.Delim('{') && open != json.Delim('[') {
		return nil
	}
	var all []member
	for in.More() {
		m := member{before: "[", after: "]"}
		if open == json.Delim('{') {
			key, _ := in.Token()
			m.key = fmt.Sprint(key)
			m.before, m.after = string(appendString([]byte("{"), m.key))+":", "}"
		}
		if in.Decode(&m.value) != nil {
			break
		}
		m.offset = int(in.InputOffset()) - len(m.value)
		all = append(all, m)
	}
	return all
}
