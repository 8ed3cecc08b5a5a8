package kubectl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

type moveOptions struct {
	base
	to                   string
	allNamespaces, apply bool
	timeout              time.Duration
}

func newMove(env *Env) *cobra.Command {
	o := &moveOptions{base: base{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "move --to SCHEDULER [TYPE/NAME]...",
		Short: "Hand workloads to Berth, or back to kube-scheduler",
		Long: `Prints a plan that sets schedulerName in the named workloads, or in all those of a namespace, and leaves out any whose pods
would then be Pending. With --apply it changes them one at a time, and waits for each rollout.

Berth's own pods never move to Berth, and -A leaves kube-system where it is. It exits with 1 if a workload stays.`,
		Example: `  kubectl berth move --to berth deploy/web
  kubectl berth move --to berth -n shop --apply
  kubectl berth move --to default-scheduler -A --apply`,
		Args: cobra.ArbitraryArgs, ValidArgsFunction: completeTargets(env),
	}, o.run)
	cmd.Flags().StringVar(&o.to, "to", "", "The scheduler: berth or default-scheduler")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Move the workloads of every namespace")
	cmd.Flags().BoolVar(&o.apply, "apply", false, "Change the workloads, and not only print the plan")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "How long to wait for each rollout")
	utilruntime.Must(cmd.MarkFlagRequired("to"))
	return cmd
}

func (o *moveOptions) run(ctx context.Context, args []string) error {
	targets, err := parseTargets(args)
	switch {
	case err != nil:
		return err
	case o.allNamespaces && len(targets) > 0:
		return errors.New("a name can't be looked up in all namespaces: drop -A, or use -n")
	case o.apply && len(o.Files) > 0:
		return errors.New("--apply needs a live cluster, and can't be used with -f")
	case o.timeout <= 0:
		return errors.New("--timeout must be more than zero")
	}
	state, err := o.Load(ctx)
	if err != nil {
		return err
	}
	// A workload that was written by hand is judged with the pods that it would have.
	if workload.Admit(state); !state.Observed {
		workload.AddMissing(state, nil)
	}
	s, err := o.schedulerOn(ctx, state)
	if err != nil {
		return err
	}
	if err := o.checkScheduler(s); err != nil {
		return err
	}
	workloads, err := o.choose(s, targets)
	if err != nil {
		return err
	}
	if s.AssumeRunning(); state.PodsMade > 0 {
		simulate.Settle(s)
	}
	result := move.Plan(s, o.kubectl(), workloads, o.to)
	o.Warn(s.State.Notes...)
	if o.apply {
		if result, err = o.carryOut(ctx, result); err != nil {
			return err
		}
	}
	report := struct {
		basis
		Applied bool `json:"applied"`
		move.Result
	}{basisOf(s.State), o.apply, result}
	return o.print(report, result.Stopped != "" || len(result.Stays) > 0, func(p *page.Page) { p.Move(result, o.to, o.apply) })
}

func (o *moveOptions) checkScheduler(s *simulator.Scheduler) error {
	switch why := s.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: o.to}}); {
	case o.to != v1.DefaultSchedulerName && !s.IsBerth(o.to):
		return fmt.Errorf("--to: must be %s or %s, and is %q", s.Berth.Name, v1.DefaultSchedulerName, o.to)
	case o.apply && why != "":
		return fmt.Errorf("the new pods would stay Pending: %s", why)
	case o.apply && s.State.Hides("nodes", "pods", "namespaces", "dedicatedpools.berth.dev", "persistentvolumeclaims", "persistentvolumes"):
		return errors.New("RBAC hides too much of the cluster to move workloads safely: the notes say what")
	}
	return nil
}

func (o *moveOptions) choose(s *simulator.Scheduler, targets []target) ([]cluster.Object, error) {
	namespace, err := o.Namespace()
	switch {
	case err != nil:
		return nil, err
	case o.allNamespaces:
		return move.Workloads(s, "", o.to), nil
	case len(targets) > 0:
		return lookUp(s.State, namespace, targets)
	case s.State.Observed && cluster.Get[*v1.Namespace](s.State, "", namespace) == nil:
		return nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	return move.Workloads(s, namespace, o.to), nil
}

func (o *moveOptions) carryOut(ctx context.Context, plan move.Result) (move.Result, error) {
	config, err := o.RESTConfig()
	if err != nil {
		return plan, err
	}
	writer, err := client.New(config, client.Options{})
	if err != nil {
		return plan, err
	}
	// An interrupt ends the run with its report.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	return move.Apply(ctx, writer, plan, o.timeout, o.Say), nil
}
