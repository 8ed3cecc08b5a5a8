package kubectl

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/kubectl/rebalance"
)

type rebalanceOptions struct {
	base
	rebalance.Options
	apply   bool
	timeout time.Duration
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
		Short: "Move pods off control-plane nodes and back to their pools, where there is room now",
		Long: `Finds the pods on control-plane nodes, spilled from their pool or inside another's that have a better place now,
and prints the plan. It covers the whole cluster unless -n is given.

With --apply it evicts them through the Eviction API, one at a time, and waits for each replacement to be Ready.
It touches only Berth's pods that a controller will recreate, and stops at the first that does not come back better placed.`,
		Example: `  kubectl berth rebalance
  kubectl berth rebalance --apply -n search`,
	}, o.run)
	cmd.Flags().BoolVar(&o.apply, "apply", false, "Evict the pods, and not only print the plan")
	cmd.Flags().BoolVar(&o.LocalData, "delete-local-data", false, "Also move pods with emptyDir, hostPath or ephemeral volumes, whose data does not follow them")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "How long to wait for each disruption budget and each replacement")
	return cmd
}

func (o *rebalanceOptions) run(ctx context.Context, _ []string) error {
	o.Namespace = *o.Kube.Namespace
	report := rebalanceReport{Applied: o.apply}
	read := func(ctx context.Context) (*offline.Scheduler, error) {
		scheduler, err := o.scheduler(ctx)
		if err == nil {
			report.basis = basisOf(scheduler.State)
		}
		return scheduler, err
	}
	var err error
	if o.apply {
		report.Result, err = o.evict(ctx, read)
	} else if scheduler, readErr := read(ctx); readErr == nil {
		report.Plan = rebalance.MakePlan(scheduler, o.Options)
	} else {
		err = readErr
	}
	if err != nil {
		return err
	}
	return o.print(report, report.Stopped != "", func(p *page.Page) { p.Rebalance(report.Result, o.apply) })
}

func (o *rebalanceOptions) evict(ctx context.Context, read func(context.Context) (*offline.Scheduler, error)) (rebalance.Result, error) {
	if len(o.Files) > 0 {
		return rebalance.Result{}, errors.New("--apply needs a live cluster, and can't be used with -f")
	}
	if o.timeout <= 0 {
		return rebalance.Result{}, errors.New("--timeout must be more than zero")
	}
	config, err := o.RESTConfig()
	if err != nil {
		return rebalance.Result{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return rebalance.Result{}, err
	}
	applier := rebalance.Applier{Client: client, Read: read, Options: o.Options, Timeout: o.timeout, Progress: o.Say}
	return applier.Apply(ctx)
}
