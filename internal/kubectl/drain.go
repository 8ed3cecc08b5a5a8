package kubectl

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
)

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
