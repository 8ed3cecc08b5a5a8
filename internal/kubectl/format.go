package kubectl

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Format is the value of -o. The zero value is text for people.
type Format string

// The formats for programs.
const (
	JSON Format = "json"
	YAML Format = "yaml"
)

// AddFlag binds the format to the command's -o.
func (f *Format) AddFlag(cmd *cobra.Command) {
	addOutputFlag(cmd, f, string(JSON), string(YAML))
}

func addOutputFlag(cmd *cobra.Command, value pflag.Value, choices ...string) {
	cmd.Flags().VarP(value, "output", "o", "Output format, one of: "+strings.Join(choices, ", "))
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// reportFormat is the -o of a command that prints text, which may also be wide.
type reportFormat struct {
	*Format
	wide *bool
}

// Set implements pflag.Value.
func (f reportFormat) Set(value string) error {
	*f.Format, *f.wide = "", value == "wide"
	if !*f.wide && f.Format.Set(value) != nil {
		return errors.New("it must be wide, json or yaml")
	}
	return nil
}

func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (*Format) Type() string { return "string" }

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	*f = Format(value)
	if *f != JSON && *f != YAML {
		return errors.New("it must be json or yaml")
	}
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
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := writeYAML(&out, data); err != nil {
		return err
	}
	_, err = out.WriteTo(w)
	return err
}
