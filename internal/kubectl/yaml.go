package kubectl

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// yamlPiece is the most JSON that is converted in one call, since the converter needs dozens of times as much memory.
const yamlPiece = 64 << 10

// indented follows every line break that YAML leaves unescaped.
var indented = strings.NewReplacer("\n", "\n  ", "\u2028", "\u2028  ", "\u2029", "\u2029  ")

// writeYAML converts compact JSON, taking a large list or map one entry at a time.
func writeYAML(out *bytes.Buffer, value json.RawMessage) error {
	switch {
	case !isLarge(value):
		return writePiece(out, value)
	case value[0] == '[':
		return writeItems(out, value)
	default:
		return writeFields(out, value)
	}
}

func writePiece[T any](out *bytes.Buffer, piece T) error {
	data, err := yaml.Marshal(piece)
	out.Write(data)
	return err
}

func writeItems(out *bytes.Buffer, list json.RawMessage) error {
	var items []json.RawMessage
	err := json.Unmarshal(list, &items)
	for i := 0; i < len(items) && err == nil; i++ {
		if isLarge(items[i]) {
			err = writeNested(out, "- ", items[i])
		} else {
			err = writePiece(out, items[i:i+1])
		}
	}
	return err
}

func writeFields(out *bytes.Buffer, object json.RawMessage) error {
	var fields map[string]json.RawMessage
	errs := []error{json.Unmarshal(object, &fields)}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		errs = append(errs, writeField(out, key, fields[key]))
	}
	return errors.Join(errs...)
}

func writeField(out *bytes.Buffer, key string, value json.RawMessage) error {
	if !isLarge(value) {
		return writePiece(out, map[string]json.RawMessage{key: value})
	}
	// The converter quotes the key, and the value then takes the place of its null.
	if err := writePiece(out, map[string]json.RawMessage{key: nil}); err != nil {
		return err
	}
	out.Truncate(out.Len() - len(" null\n"))
	out.WriteString("\n")
	if value[0] == '[' {
		return writeItems(out, value) // A list stands level with its key.
	}
	return writeNested(out, "  ", value)
}

// writeNested writes a value one level deeper, with lead before its first line.
func writeNested(out *bytes.Buffer, lead string, value json.RawMessage) error {
	var nested bytes.Buffer
	err := writeYAML(&nested, value)
	out.WriteString(lead + indented.Replace(strings.TrimSuffix(nested.String(), "\n")) + "\n")
	return err
}

func isLarge(value json.RawMessage) bool {
	return len(value) > yamlPiece && (value[0] == '[' || value[0] == '{')
}
