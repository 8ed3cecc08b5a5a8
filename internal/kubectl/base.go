package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// command completes a cobra.Command with -o and a run function whose context ends with it.
func (e *Env) command(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	e.format.addFlag(cmd, "wide", "json", "yaml")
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
func (e *Env) scheduler(ctx context.Context) (*simulator.Scheduler, error) {
	state, err := e.Load(ctx)
	if err != nil {
		return nil, err
	}
	workload.Admit(state)
	return e.schedulerOn(ctx, state)
}

// schedulerOn takes a state that has been admitted.
func (e *Env) schedulerOn(ctx context.Context, state *cluster.State) (*simulator.Scheduler, error) {
	// From here on most garbage is short-lived, and collecting it at the default pace takes a third of the CPU time.
	debug.SetGCPercent(300)
	scheduler, err := simulator.New(ctx, state)
	e.disclose(state)
	return scheduler, err
}

// disclose says on the error stream what the answer rests on, and what is missing from it.
func (e *Env) disclose(state *cluster.State) {
	if state.Berth.Config == "" && (state.Observed || state.Berth.Deployment != nil) {
		e.Warn("the scheduler config is " + state.Berth.ConfigSource)
	}
	if !state.Observed && len(cluster.All[*v1.Node](state)) == 0 {
		e.Warn("the files hold no Node: -f takes the place of the whole cluster; to try a manifest on a live one, use simulate FILE")
	}
	e.Warn(state.Caveats()...)
}

// kubectl returns the flags that make a suggested command reach the same cluster. Credentials are left out.
func (e *Env) kubectl() fix.Kubectl {
	var flags fix.Kubectl
	for _, flag := range []struct {
		name  string
		value *string
	}{{"kubeconfig", e.Kube.KubeConfig}, {"context", e.Kube.Context}, {"cluster", e.Kube.ClusterName}, {"user", e.Kube.AuthInfoName}, {"server", e.Kube.APIServer}} {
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
func (e *Env) print(report any, findings bool, text func(*page.Page)) error {
	var err error
	if e.format == JSON || e.format == YAML {
		err = e.format.Encode(e.Out, report)
	} else {
		p := page.For(e.Out, e.format == Wide)
		text(p)
		_, err = io.WriteString(e.Out, p.String())
	}
	if err == nil && findings {
		return errFindings
	}
	return err
}

// changing is what the commands that have --apply share.
type changing struct {
	*Env
	apply   bool
	timeout time.Duration
	// basis is that of the last read.
	basis basis
}

func (c *changing) addFlags(cmd *cobra.Command, localData *bool) {
	cmd.Flags().BoolVar(&c.apply, "apply", false, "Make the changes, and not only print the plan")
	cmd.Flags().BoolVar(localData, "delete-local-data", false, "Also move pods that would leave data behind on their node, as in a hostPath")
	cmd.Flags().DurationVar(&c.timeout, "timeout", 5*time.Minute, "How long to wait for each disruption budget and each replacement")
}

func (c *changing) validate() error {
	switch {
	case c.apply && len(c.Files) > 0:
		return errors.New("--apply needs a live cluster, and can't be used with -f")
	case c.timeout <= 0:
		return errors.New("--timeout must be more than zero")
	}
	return nil
}

// read is a rebalance.Reader. A workload that was written by hand gets the pods that it would have.
func (c *changing) read(ctx context.Context) (*simulator.Scheduler, error) {
	state, err := c.Load(ctx)
	if err != nil {
		return nil, err
	}
	if workload.Admit(state); !state.Observed {
		workload.AddMissing(state, nil)
	}
	s, err := c.schedulerOn(ctx, state)
	if err != nil {
		return nil, err
	}
	if state.PodsMade > 0 {
		s.Settle()
	}
	if c.basis = basisOf(state); c.apply {
		return s, rebalance.CheckView(state)
	}
	return s, nil
}

// withMover runs the changes. An interrupt ends their context, so that the run can still clean up and report.
func (c *changing) withMover(ctx context.Context, run func(context.Context, *rebalance.Mover) error) error {
	config, err := c.RESTConfig()
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return run(ctx, &rebalance.Mover{Client: client, EvictionTimeout: c.timeout, Timeout: c.timeout, Progress: c.Say})
}

// preview prints a plan on the error stream, with the progress that follows it.
func (c *changing) preview(write func(*page.Page)) {
	p := page.For(c.ErrOut, c.format == Wide)
	write(p)
	_, _ = c.ErrOut.Write([]byte(p.String() + "\n")) // There is nowhere left to complain.
}

type planReport struct {
	basis
	Applied bool `json:"applied"`
	rebalance.Result
}

// planOrApply returns the plan or, with --apply, what came of it. show writes the plan before anything changes.
func (c *changing) planOrApply(ctx context.Context, options rebalance.Options, show func(*page.Page, rebalance.Plan)) (result rebalance.Result, err error) {
	read := func(ctx context.Context) (*simulator.Scheduler, error) {
		s, err := c.read(ctx)
		if node := cmp.Or(options.From, options.Drain); err == nil && node != "" && s.Node(node) == nil {
			return nil, text.NoSuch("node", node, kube.Names(cluster.All[*v1.Node](s.State)))
		}
		return s, err
	}
	if !c.apply {
		s, err := read(ctx)
		if err == nil {
			result.Plan = rebalance.MakePlan(s, options)
		}
		return result, err
	}
	err = c.withMover(ctx, func(ctx context.Context, mover *rebalance.Mover) (err error) {
		applier := rebalance.Applier{Mover: *mover, Read: read, Options: options}
		applier.Show = func(plan rebalance.Plan) { c.preview(func(p *page.Page) { show(p, plan) }) }
		result, err = applier.Apply(ctx)
		return err
	})
	return result, err
}
