package kubectl

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

type moveOptions struct {
	changing
	move.Options
	allNamespaces bool
}

func newMove(env *Env) *cobra.Command {
	o := &moveOptions{changing: changing{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "move --to SCHEDULER [TYPE/NAME]...",
		Short: "Hand workloads to Berth, or back to kube-scheduler",
		Long: `Prints a plan that sets schedulerName in the named workloads, or in all those of a namespace, and leaves out any whose pods
would then be Pending, or would leave data behind. With --apply it changes them one at a time, and waits for each rollout.

Berth's own pods never move to Berth, and -A leaves kube-system where it is. It exits with 1 if a workload stays.`,
		Example: `  kubectl berth move --to berth deploy/web
  kubectl berth move --to berth -n shop --apply
  kubectl berth move --to default-scheduler -A --apply`,
		Args: cobra.ArbitraryArgs, ValidArgsFunction: completeTargets(env),
	}, o.run)
	cmd.Flags().StringVar(&o.To, "to", "", "The scheduler: berth or default-scheduler")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Move the workloads of every namespace")
	o.addFlags(cmd, &o.LocalData)
	utilruntime.Must(cmd.MarkFlagRequired("to"))
	return cmd
}

func (o *moveOptions) run(ctx context.Context, args []string) error {
	targets, err := parseTargets(args, o.allNamespaces)
	if err = cmp.Or(err, o.validate()); err != nil {
		return err
	}
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	switch why := s.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: o.To}}); {
	case o.To != v1.DefaultSchedulerName && !s.IsBerth(o.To):
		return fmt.Errorf("--to: must be %s or %s, and is %q", s.Berth.Name, v1.DefaultSchedulerName, o.To)
	case o.apply && why != "":
		return fmt.Errorf("the new pods would stay Pending: %s", why)
	}
	workloads, err := o.choose(s, targets)
	if err != nil {
		return err
	}
	s.AssumeRunning()
	o.Kubectl = o.kubectl()
	result := o.Plan(s, workloads)
	o.Warn(s.State.Notes...)
	if o.apply && len(result.Steps) > 0 {
		o.preview(func(p *page.Page) { p.MovePlan(result) })
		if err := o.withMover(ctx, func(ctx context.Context, mover *rebalance.Mover) error {
			result = o.Apply(ctx, mover, o.read, result)
			return nil
		}); err != nil {
			return err
		}
	}
	report := struct {
		basis
		Applied bool `json:"applied"`
		move.Result
	}{basisOf(s.State), o.apply, result}
	return o.print(report, result.Stopped != "" || len(result.Stays) > 0, func(p *page.Page) { p.Move(result, o.To, o.apply) })
}

func (o *moveOptions) choose(s *simulator.Scheduler, targets []target) ([]cluster.Object, error) {
	namespace, err := o.Namespace()
	switch {
	case err != nil:
		return nil, err
	case o.allNamespaces:
		return o.Workloads(s, ""), nil
	case len(targets) > 0:
		return lookUp(s.State, namespace, targets)
	case s.State.Observed && cluster.Get[*v1.Namespace](s.State, "", namespace) == nil:
		return nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	return o.Workloads(s, namespace), nil
}
