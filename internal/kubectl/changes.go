package kubectl

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// changing is what the commands that have --apply share.
type changing struct {
	base
	apply   bool
	timeout time.Duration
	// basis is that of the last read.
	basis basis
}

func (c *changing) addFlags(cmd *cobra.Command, localData *bool) {
	cmd.Flags().BoolVar(&c.apply, "apply", false, "Make the changes, and not only print the plan")
	cmd.Flags().BoolVar(localData, "delete-local-data", false, "Also move pods whose data stays behind: in a hostPath, an ephemeral volume or an emptyDir on disk")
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
