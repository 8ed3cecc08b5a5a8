package kubectl

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// base is what the commands that print a report share.
type base struct {
	*Env
	format Format
}

// command completes a cobra.Command with -o and a run function whose context ends with it.
func (b *base) command(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	b.format.addFlag(cmd, "wide", "json", "yaml")
	if cmd.Args == nil {
		cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		return run(ctx, args)
	}
	return cmd
}

// scheduler reads the cluster, and builds the scheduler on it.
func (b *base) scheduler(ctx context.Context) (*simulator.Scheduler, error) {
	state, err := b.Load(ctx)
	if err != nil {
		return nil, err
	}
	workload.Admit(state)
	return b.schedulerOn(ctx, state)
}

// schedulerOn takes a state that has been admitted.
func (b *base) schedulerOn(ctx context.Context, state *cluster.State) (*simulator.Scheduler, error) {
	// From here on most garbage is short-lived, and collecting it at the default pace takes a third of the CPU time.
	debug.SetGCPercent(300)
	scheduler, err := simulator.New(ctx, state)
	b.disclose(state)
	return scheduler, err
}

// disclose says on the error stream what the answer rests on, and what is missing from it.
func (b *base) disclose(state *cluster.State) {
	if state.Berth.Config == "" && (state.Observed || state.Berth.Deployment != nil) {
		b.Warn("the scheduler config is " + state.Berth.ConfigSource)
	}
	if !state.Observed && len(cluster.All[*v1.Node](state)) == 0 {
		b.Warn("the files hold no Node: -f takes the place of the whole cluster; to try a manifest on a live one, use simulate FILE")
	}
	b.Warn(state.Caveats()...)
}

// kubectl returns the flags that make a suggested command reach the same cluster. Credentials are left out.
func (b *base) kubectl() fix.Kubectl {
	var flags fix.Kubectl
	for _, flag := range []struct {
		name  string
		value *string
	}{{"kubeconfig", b.Kube.KubeConfig}, {"context", b.Kube.Context}, {"cluster", b.Kube.ClusterName}, {"user", b.Kube.AuthInfoName}, {"server", b.Kube.APIServer}} {
		if *flag.value != "" {
			flags = append(flags, fmt.Sprintf("--%s=%s", flag.name, *flag.value))
		}
	}
	return flags
}

// basis heads every report in JSON or YAML.
type basis struct {
	// Source is the server or the files.
	Source string `json:"source"`
	Config string `json:"config"`
	// Notes is what was missing or assumed.
	Notes []string `json:"notes,omitempty"`
}

func basisOf(state *cluster.State) basis {
	return basis{state.Origin, state.Berth.ConfigSource, state.Caveats()}
}

// print writes the report in the chosen format. If it has findings, it returns the error that says so.
func (b *base) print(report any, findings bool, text func(*page.Page)) error {
	var err error
	if b.format == JSON || b.format == YAML {
		err = b.format.Encode(b.Out, report)
	} else {
		p := page.For(b.Out, b.format == Wide)
		text(p)
		_, err = io.WriteString(b.Out, p.String())
	}
	if err == nil && findings {
		return errFindings
	}
	return err
}
