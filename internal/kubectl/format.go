package kubectl

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

// Format is the value of -o. The zero value is text for people.
type Format string

// The other formats. Wide is text with every column.
const (
	JSON Format = "json"
	YAML Format = "yaml"
	Wide Format = "wide"
)

// addFlag binds the format to the command's -o.
func (f *Format) addFlag(cmd *cobra.Command, choices ...string) {
	cmd.Flags().VarP(formatFlag{f, choices}, "output", "o", "Output format, one of: "+strings.Join(choices, ", "))
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// formatFlag implements pflag.Value.
type formatFlag struct {
	format  *Format
	choices []string
}

func (f formatFlag) String() string { return string(*f.format) }
func (formatFlag) Type() string     { return "string" }

func (f formatFlag) Set(value string) error {
	if !slices.Contains(f.choices, value) {
		return errors.New("it must be " + english.WordSeries(f.choices, "or"))
	}
	*f.format = Format(value)
	return nil
}

// Encode writes a value as JSON or, in any other format, as YAML.
func (f *Format) Encode(w io.Writer, value any) error {
	if *f == JSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}
	var out bytes.Buffer
	data, err := json.Marshal(value)
	if err == nil {
		err = writeYAML(&out, data)
	}
	if err == nil {
		_, err = out.WriteTo(w)
	}
	return err
}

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
