package kubectl

import (
	"bufio"
	"io"
	"iter"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kubectl/snapshot"
)

func newSnapshot(env *Env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot",
		Short: "Print all that the other commands need, without secrets, for a bug report",
		Long: `Prints the objects that bear on scheduling, and Berth's config. Given to -f, the file gives the same answers as the cluster.

It leaves out Secrets, ConfigMaps, environment variables, commands, arguments, probes, storage parameters, status messages,
and every annotation that no rule reads. Names, labels, images and pod addresses stay, so read it before you share it.`,
		Example: `  kubectl berth snapshot > snapshot.yaml
  kubectl berth explain -A -f snapshot.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	env.format.addFlag(cmd, "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		state, err := env.Load(cmd.Context())
		if err != nil {
			return err
		}
		env.disclose(state)
		objects, err := snapshot.Take(state)
		if err != nil {
			return err
		}
		return writeObjects(env.Out, env.format, objects)
	}
	return cmd
}

// writeObjects writes YAML documents or a JSON List, holding only one object's text at a time.
func writeObjects[T any](w io.Writer, format Format, objects iter.Seq[T]) error {
	first, next, end := "---\n", "---\n", ""
	if format == JSON {
		first, next, end = `{"apiVersion": "v1", "kind": "List", "items": [`+"\n", ",\n", "]}\n"
	}
	out, before := bufio.NewWriter(w), first
	for object := range objects {
		_, _ = out.WriteString(before) // Flush reports the error.
		if err := format.Encode(out, object); err != nil {
			return err
		}
		before = next
	}
	_, _ = out.WriteString(end)
	return out.Flush()
}
