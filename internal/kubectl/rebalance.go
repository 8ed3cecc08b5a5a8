package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"

	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
)

type rebalanceOptions struct {
	base
	rebalance.Options
	apply    bool
	timeout  time.Duration
	selector string
	flags    *pflag.FlagSet
}

type rebalanceReport struct {
	basis
	Applied bool `json:"applied"`
	rebalance.Result
}

func newRebalance(env *Env) *cobra.Command {
	o := &rebalanceOptions{base: base{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "rebalance",
		Short: "Move pods that have a better place now: in a better tier, apart from their replicas, or off a hot node",
		Long: `Prints a plan that moves a pod where its scheduler would now put it: off a control-plane node or back to its pool,
to a node with at least two fewer of its replicas, or from a worker above 80% to a much cooler one. The last two serve
kube-scheduler's pods too. It covers the whole cluster unless -n, --node or -l is given.

With --apply it evicts them through the Eviction API, one at a time, and waits for each replacement to be Ready.
A Deployment of one replica gets a rolling restart instead, if that starts the new pod first.
It touches only pods that a controller will recreate, and stops at the first that does not come back better placed.`,
		Example: `  kubectl berth rebalance
  kubectl berth rebalance --apply -n search
  kubectl berth rebalance --apply --node master-1 -l app=web --max 2`,
	}, o.run)
	cmd.Flags().BoolVar(&o.apply, "apply", false, "Evict the pods, and not only print the plan")
	cmd.Flags().BoolVar(&o.LocalData, "delete-local-data", false, "Also move pods with a disk-backed emptyDir, a hostPath or an ephemeral volume, whose data does not follow them")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "How long to wait for each disruption budget and each replacement")
	cmd.Flags().StringVar(&o.From, "node", "", "Move only the pods on this node")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "Move only the pods that match this label selector")
	cmd.Flags().IntVar(&o.Max, "max", 0, "Make at most this many moves")
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("node", completeNames(env, "nodes")))
	o.flags = cmd.Flags()
	return cmd
}

func (o *rebalanceOptions) complete() (err error) {
	o.Namespace = *o.Kube.Namespace
	o.Selector, err = labels.Parse(o.selector)
	switch {
	case err != nil:
		return fmt.Errorf("--selector: %w", err)
	case o.flags.Changed("max") && o.Max < 1:
		return errors.New("--max must be at least 1")
	case o.apply && len(o.Files) > 0:
		return errors.New("--apply needs a live cluster, and can't be used with -f")
	case o.apply && o.timeout <= 0:
		return errors.New("--timeout must be more than zero")
	}
	return nil
}

func (o *rebalanceOptions) run(ctx context.Context, _ []string) error {
	if err := o.complete(); err != nil {
		return err
	}
	report := rebalanceReport{Applied: o.apply}
	read := func(ctx context.Context) (*simulator.Scheduler, error) {
		scheduler, err := o.scheduler(ctx)
		if err != nil {
			return nil, err
		}
		if o.From != "" && scheduler.Node(o.From) == nil {
			return nil, fmt.Errorf("--node: there is no node %q", o.From)
		}
		report.basis = basisOf(scheduler.State)
		return scheduler, nil
	}
	var err error
	report.Result, err = o.rebalance(ctx, read)
	if err != nil && len(report.Moves) == 0 {
		return err
	}
	// The moves that were made are reported even if a later one failed.
	return cmp.Or(err, o.print(report, report.Stopped != "", func(p *page.Page) { p.Rebalance(report.Result, o.apply) }))
}

func (o *rebalanceOptions) rebalance(ctx context.Context, read func(context.Context) (*simulator.Scheduler, error)) (rebalance.Result, error) {
	if !o.apply {
		scheduler, err := read(ctx)
		if err != nil {
			return rebalance.Result{}, err
		}
		return rebalance.Result{Plan: rebalance.MakePlan(scheduler, o.Options)}, nil
	}
	config, err := o.RESTConfig()
	if err != nil {
		return rebalance.Result{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return rebalance.Result{}, err
	}
	// An interrupt ends the run with its report.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	mover := rebalance.Mover{Client: client, EvictionTimeout: o.timeout, Timeout: o.timeout, Progress: o.Say}
	return (&rebalance.Applier{Mover: mover, Read: read, Options: o.Options}).Apply(ctx)
}
