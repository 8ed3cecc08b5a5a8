package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
)

type rebalanceOptions struct {
	changing
	rebalance.Options
	selector string
	flags    *pflag.FlagSet
}

func newRebalance(env *Env) *cobra.Command {
	o := &rebalanceOptions{changing: changing{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "rebalance",
		Short: "Make room for Pending pods, and move pods that have a better place now",
		Long: `Prints a plan that moves pods to where their scheduler would now put them. In order, it moves up to three pods so that a
Pending pod fits; moves pods off a control-plane node, back to their pool, or off a node whose taint they don't tolerate;
parts replicas that share a node; and moves pods from a busy node to a much idler one. Berth need not be installed.
It covers the whole cluster unless -n, --node or -l is given.

With --apply it evicts them through the Eviction API, one at a time, and waits for each replacement to be available.
A Deployment of one replica gets a rolling restart instead, if that starts the new pod first.
It touches only pods that a controller will recreate, and stops at the first that does not come back better placed.`,
		Example: `  kubectl berth rebalance
  kubectl berth rebalance --apply --for shop/search
  kubectl berth rebalance --apply --node master-1 -l app=web --max 2`,
	}, o.run)
	o.addFlags(cmd, &o.LocalData)
	cmd.Flags().BoolVar(&o.Downtime, "allow-downtime", false, "Also evict a workload's last available replica")
	cmd.Flags().StringVar(&o.For, "for", "", "Only make room, for the Pending pod or workload that is named as NAMESPACE/NAME")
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
	case o.For != "" && !strings.Contains(o.For, "/"):
		return fmt.Errorf("--for: must be NAMESPACE/NAME, and is %q", o.For)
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
