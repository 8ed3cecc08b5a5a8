package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

type rebalanceOptions struct {
	changing
	rebalance.Options
	selector string
	flags    *pflag.FlagSet
}

func newRebalance(env *Env) *cobra.Command {
	o := &rebalanceOptions{changing: changing{base: base{Env: env}}}
	cmd := o.command(&cobra.Command{
		Use:   "rebalance",
		Short: "Move pods that have a better place now: in a better tier, apart from their replicas, or off a hot node",
		Long: `Prints a plan that moves a pod where its scheduler would now put it: off a control-plane node or back to its pool,
to a node with at least two fewer of its replicas, or from a worker above 80% to a much cooler one. The last two serve
kube-scheduler's pods too. It covers the whole cluster unless -n, --node or -l is given.

With --apply it evicts them through the Eviction API, one at a time, and waits for each replacement to be available.
A Deployment of one replica gets a rolling restart instead, if that starts the new pod first.
It touches only pods that a controller will recreate, and stops at the first that does not come back better placed.`,
		Example: `  kubectl berth rebalance
  kubectl berth rebalance --apply -n search
  kubectl berth rebalance --apply --node master-1 -l app=web --max 2`,
	}, o.run)
	o.addFlags(cmd, &o.LocalData)
	cmd.Flags().BoolVar(&o.Downtime, "allow-downtime", false, "Also evict a workload's last available replica")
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
	}
	return o.validate()
}

func (o *rebalanceOptions) run(ctx context.Context, _ []string) error {
	if err := o.complete(); err != nil {
		return err
	}
	result, err := o.planOrApply(ctx, o.Options, func(p *page.Page, plan rebalance.Plan) { p.Moves(plan.Moves) })
	if err != nil && len(result.Moves) == 0 {
		return err
	}
	// The moves that were made are reported even if a later one failed.
	return cmp.Or(err, o.print(planReport{o.basis, o.apply, result}, result.Stopped != "", func(p *page.Page) { p.Rebalance(result, o.apply) }))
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
		if err == nil && options.From != "" && s.Node(options.From) == nil {
			return nil, text.NoSuch("node", options.From, kube.Names(cluster.All[*v1.Node](s.State)))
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
