package kubectl

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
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
