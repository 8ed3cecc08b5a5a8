package kubectl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/text"
)

type simulateOptions struct {
	base
	without []string
	compare bool
}

func newSimulate(env *Env) *cobra.Command {
	o := &simulateOptions{base: base{Env: env}}
	cmd := o.command(&cobra.Command{
		Use:   "simulate [WORKLOAD_FILE]...",
		Short: "Show where workloads would land, or what losing a node would do, changing nothing",
		Long: `Places the Pods, Deployments, StatefulSets, DaemonSets, ReplicaSets and Jobs of the files on a copy of the cluster.
Nodes, pools and other objects among them are added first. A file may be a directory, or - for stdin.

The workloads are arguments. -f is for the cluster itself, when there is no server to ask.`,
		Example: `  kubectl berth simulate app.yaml
  helm template ./chart | kubectl berth simulate - --compare
  kubectl berth simulate --without-node worker-2
  kubectl berth simulate app.yaml -f snapshot.yaml`,
		Args: cobra.ArbitraryArgs,
	}, o.run)
	cmd.Flags().StringSliceVar(&o.without, "without-node", nil, "Take this node away, and place its pods again; may be repeated")
	cmd.Flags().BoolVar(&o.compare, "compare", false, "Place the pods with kube-scheduler and with Berth, whichever they name")
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("without-node", completeNames(env, "nodes")))
	return cmd
}

func (o *simulateOptions) run(ctx context.Context, files []string) error {
	if len(files)+len(o.without) == 0 {
		return errors.New("nothing to simulate: give workload files as arguments, or --without-node; -f is for the cluster itself")
	}
	if slices.Contains(files, "-") && slices.Contains(o.Files, "-") {
		return errors.New("stdin can hold the cluster or the workloads, but not both")
	}
	state, err := o.Load(ctx)
	if err != nil {
		return err
	}
	objects, err := o.read(state, files)
	o.disclose(state)
	if err != nil {
		return err
	}
	scenario, err := simulate.Prepare(state, objects, slices.Compact(slices.Sorted(slices.Values(o.without))))
	if err != nil {
		return err
	}

	report := struct {
		basis
		Runs []simulate.Run `json:"runs"`
		Lost []string       `json:"lost,omitempty"`
	}{basis: basisOf(state), Lost: scenario.Lost}
	schedulers := []simulate.Scheduler{simulate.AsWritten}
	if o.compare {
		schedulers = []simulate.Scheduler{simulate.Stock, simulate.Berth}
	}
	var run simulate.Run
	for _, scheduler := range schedulers {
		run, report.Notes, err = scenario.Run(ctx, scheduler, o.kubectl())
		if err != nil {
			return err
		}
		report.Runs = append(report.Runs, run)
	}
	o.Warn(report.Notes...)
	return o.print(report, len(run.Unplaced)+len(report.Lost) > 0, func(p *page.Page) { p.Simulation(report.Runs, report.Lost) })
}

func (o *simulateOptions) read(state *cluster.State, files []string) ([]cluster.Object, error) {
	namespace, err := o.Namespace()
	if err != nil || len(files) == 0 {
		return nil, err
	}
	read, err := state.ReadFiles(files, o.In, namespace)
	if err != nil {
		return nil, err
	}
	var objects []cluster.Object
	for _, object := range read {
		if cluster.KindOf(object.Value) != nil {
			objects = append(objects, object.Value)
		}
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("%s: no Pod, Deployment, StatefulSet, DaemonSet, Job, Node or DedicatedPool to simulate", text.List(files))
	}
	return objects, nil
}
