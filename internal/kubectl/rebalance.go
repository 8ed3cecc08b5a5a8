package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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

type drainOptions struct {
	changing
	rebalance.Options
	all bool
}

func newDrain(env *Env) *cobra.Command {
	o := &drainOptions{changing: changing{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "drain (NODE | --all)",
		Short: "Empty a node with no service going down, or rehearse a round of reboots",
		Long: `Prints where each of a node's pods would go, what would be down and what would block. Berth need not be installed.
The plan for one node exits with 1 if any pod would be down or blocked. --apply and --all exit with 1 only for what no flag has allowed.

With --apply it changes nothing unless the flags allow the whole plan. It then cordons the node and moves one pod at a time,
largest first. A single replica is moved by a rolling restart, and other pods are moved to make room where that is needed.
DaemonSet and static pods stay, and so does the cordon. After an interrupt, run it again.

--all only rehearses. It drains and reopens each node in turn, and gives an order that works or the step that fails.`,
		Example: `  kubectl berth drain worker-1
  kubectl berth drain worker-1 --apply
  kubectl berth drain --all --allow-downtime`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeNames(env, "nodes"),
	}, o.run)
	o.addFlags(cmd, &o.LocalData)
	cmd.Flags().BoolVar(&o.Downtime, "allow-downtime", false, "Also take down a workload's last available replica, and pods that have no other node")
	cmd.Flags().BoolVar(&o.all, "all", false, "Rehearse draining every node in turn")
	return cmd
}

func (o *drainOptions) run(ctx context.Context, args []string) error {
	switch err := o.validate(); {
	case err != nil:
		return err
	case o.all == (len(args) == 1), !o.all && args[0] == "":
		return errors.New("name one node, or give --all")
	case o.all && o.apply:
		return errors.New("--all only rehearses, since each node must be reopened before the next is drained: drop --apply")
	case o.all:
		return o.rehearse(ctx)
	}
	o.Drain = args[0]
	result, err := o.planOrApply(ctx, o.Options, (*page.Page).DrainPlan)
	if err != nil && !result.Cordoned {
		return err
	}
	isDown := func(move rebalance.Move) bool { return move.Down }
	failed := result.Stopped != "" || len(result.Spared) > 0 || (!o.apply && slices.ContainsFunc(slices.Concat(result.Moves, result.Left), isDown))
	return cmp.Or(err, o.print(planReport{o.basis, result.Cordoned, result}, failed, func(p *page.Page) { p.Drain(o.Drain, result, o.kubectl()) }))
}

func (o *drainOptions) rehearse(ctx context.Context) error {
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	round := rebalance.Rehearse(s, o.Options)
	report := struct {
		basis
		rebalance.Round
	}{o.basis, round}
	return o.print(report, len(round.Failed) > 0, func(p *page.Page) { p.Round(round, o.kubectl()) })
}
