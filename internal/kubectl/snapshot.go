package kubectl

import (
	"bufio"
	"context"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/snapshot"
)

func newSnapshot(env *Env) *cobra.Command {
	b := &base{Env: env}
	return b.command(&cobra.Command{
		Use:   "snapshot",
		Short: "Print all that the other commands need, without secrets, for a bug report",
		Long: `Prints the objects that bear on scheduling, and Berth's config. Given to -f, the file gives the same answers as the cluster.

It leaves out Secrets, ConfigMaps, environment variables, commands, arguments, probes, storage parameters, status messages,
and every annotation that no rule reads. Names, labels, images and pod addresses stay, so read it before you share it.`,
		Example: `  kubectl berth snapshot > snapshot.yaml
  kubectl berth explain -A -f snapshot.yaml`,
	}, func(ctx context.Context, _ []string) error {
		state, err := b.Load(ctx)
		if err != nil {
			return err
		}
		b.disclose(state)
		objects, err := snapshot.Take(state)
		if err != nil {
			return err
		}
		if b.format == JSON {
			return b.format.Encode(b.Out, struct {
				metav1.TypeMeta
				Items []cluster.Object `json:"items"`
			}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, objects})
		}
		// A document for each object keeps the memory that it takes to write and to read them flat.
		out := bufio.NewWriter(b.Out)
		for _, object := range objects {
			_, _ = out.WriteString("---\n") // Flush reports the error.
			if err := b.format.Encode(out, object); err != nil {
				return err
			}
		}
		return out.Flush()
	})
}
