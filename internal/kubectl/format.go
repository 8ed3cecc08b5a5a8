package kubectl

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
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
	cmd.Flags().VarP(f, "output", "o", "Output format: json or yaml")
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{string(JSON), string(YAML)}, cobra.ShellCompDirectiveNoFileComp)))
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
	data, err := yaml.Marshal(value)
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}
