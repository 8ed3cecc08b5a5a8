package kubectl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"berth.dev/berth/internal/kubectl/inventory"
	"berth.dev/berth/internal/kubectl/page"
	"berth.dev/berth/internal/kubectl/simulate"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

type simulateOptions struct {
	*Env
	without                            []string
	compare, eachNode, capacity, spare bool
}

// simulation is the report. Each flag adds its own part.
type simulation struct {
	basis
	Runs       []simulate.Run       `json:"runs"`
	Lost       []string             `json:"lost,omitempty"`
	Losses     []simulate.Loss      `json:"eachNode,omitempty"`
	Capacities []simulate.Capacity  `json:"capacity,omitempty"`
	Migrations []simulate.Migration `json:"migrations,omitempty"`
	// Pools is those that the files give, as they would stand.
	Pools []inventory.Pool `json:"pools,omitempty"`
}

func (s *simulation) hasFindings() bool {
	return len(s.Lost) > 0 || (len(s.Runs) > 0 && len(s.Runs[len(s.Runs)-1].Unplaced) > 0) ||
		slices.ContainsFunc(s.Losses, func(loss simulate.Loss) bool { return !loss.Survived }) ||
		slices.ContainsFunc(s.Migrations, func(m simulate.Migration) bool { return m.Stranded > 0 })
}

func (s *simulation) write(p *page.Page) {
	if len(s.Pools) > 0 {
		p.Pools(s.Pools)
	}
	if len(s.Runs) > 0 && (len(s.Pools) == 0 || len(s.Runs[0].Pods) > 0) {
		p.Simulation(s.Runs, s.Lost)
	}
	switch {
	case s.Losses != nil:
		p.Losses(s.Losses)
	case s.Capacities != nil:
		p.Capacities(s.Capacities)
	case s.Migrations != nil:
		p.Migrations(s.Migrations)
	}
}

func newSimulate(env *Env) *cobra.Command {
	o := &simulateOptions{Env: env}
	cmd := o.command(&cobra.Command{
		Use:   "simulate [WORKLOAD_FILE]...",
		Short: "Show where workloads would land, how many more would fit, or what losing a node would do",
		Long: `Places the Pods, Deployments, StatefulSets, DaemonSets, ReplicaSets and Jobs of the files on a copy of the cluster.
Nodes, pools and other objects among them are added first. A file may be a directory, or - for stdin.

The workloads are arguments. -f is for the cluster itself, when there is no server to ask.`,
		Example: `  kubectl berth simulate app.yaml
  helm template ./chart | kubectl berth simulate - --compare
  kubectl berth simulate pool.yaml
  kubectl berth simulate app.yaml --capacity
  kubectl berth simulate --capacity deploy/web --keep-spare
  kubectl berth simulate --without-node worker-2
  kubectl berth simulate --each-node
  kubectl berth simulate --compare
  kubectl berth simulate app.yaml -f snapshot.yaml`,
		Args: cobra.ArbitraryArgs,
	}, o.run)
	cmd.Flags().StringSliceVar(&o.without, "without-node", nil, "Take this node away, and place its pods again; may be repeated")
	cmd.Flags().BoolVar(&o.compare, "compare", false, "Place the pods with kube-scheduler and with Berth; with no file, show what moving every workload would change")
	cmd.Flags().BoolVar(&o.eachNode, "each-node", false, "Take each node away in turn, and say whether its pods find another")
	cmd.Flags().BoolVar(&o.capacity, "capacity", false, "Say how many more pods of each workload fit, and what runs out first")
	cmd.Flags().BoolVar(&o.spare, "keep-spare", false, "With --capacity, count as if the largest worker had failed")
	cmd.MarkFlagsMutuallyExclusive("compare", "each-node", "capacity")
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("without-node", completeNames(env, "nodes")))
	return cmd
}

func (o *simulateOptions) run(ctx context.Context, args []string) error {
	files, targets := o.split(args)
	if o.spare && !o.capacity {
		return errors.New("--keep-spare needs --capacity")
	}
	changes := len(files)+len(o.without) > 0
	if !changes && !o.compare && !o.eachNode && !o.capacity {
		return errors.New("nothing to simulate: give workload files as arguments, or --without-node, --each-node, --capacity or --compare; " +
			"-f is for the cluster itself")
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
	scenario, err := simulate.Prepare(ctx, state, objects, slices.Compact(slices.Sorted(slices.Values(o.without))))
	if err != nil {
		return err
	}

	namespace, _ := o.Namespace() // read has reported an error.
	named, err := lookUp(state, namespace, targets)
	if err != nil {
		return err
	}
	scenario.Workloads = append(scenario.Workloads, named...)

	report := &simulation{Runs: []simulate.Run{}, Lost: scenario.Lost}
	schedulers := []simulate.Scheduler{simulate.AsWritten}
	if o.compare && changes {
		schedulers = []simulate.Scheduler{simulate.Stock, simulate.Berth}
	}
	for _, by := range schedulers {
		if err := o.play(ctx, scenario, by, changes, report); err != nil {
			return err
		}
	}
	o.Warn(report.Notes...)
	return o.print(report, report.hasFindings(), report.write)
}

// split tells the files among the arguments from the workloads, which only --capacity takes by name.
func (o *simulateOptions) split(args []string) (files []string, targets []target) {
	for _, arg := range args {
		_, notFile := os.Stat(arg)
		if named, err := parseTargets([]string{arg}, false); o.capacity && notFile != nil && err == nil && strings.Contains(arg, "/") {
			targets = append(targets, named...)
		} else {
			files = append(files, arg)
		}
	}
	return files, targets
}

// play makes the scenario's changes, if it has any, and then answers the question of the flags.
func (o *simulateOptions) play(ctx context.Context, scenario *simulate.Scenario, by simulate.Scheduler, changes bool, report *simulation) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	scheduler, err := scenario.Start(ctx)
	if err != nil {
		return err
	}
	if changes {
		report.Runs = append(report.Runs, scenario.Run(scheduler, by, o.kubectl()))
	} else {
		scheduler.Settle()
	}
	switch {
	case o.eachNode:
		report.Losses = simulate.EachNode(scheduler)
		if len(report.Losses) == 0 {
			err = errors.New("--each-node: the cluster has no node")
		}
	case o.capacity:
		report.Capacities, err = o.measure(scheduler, scenario.Workloads)
	case o.compare && !changes:
		report.Migrations = simulate.Compare(scheduler, *o.Kube.Namespace, o.kubectl())
	}
	if len(scenario.Pools) > 0 && len(scenario.Workloads) == 0 {
		report.Pools = slices.DeleteFunc(inventory.Pools(scheduler), func(pool inventory.Pool) bool { return !slices.Contains(scenario.Pools, pool.Name) })
	}
	report.basis = basisOf(scheduler.State)
	return err
}

// measure returns the capacity for the workloads that were given or, with none, for the cluster's own.
func (o *simulateOptions) measure(scheduler *simulator.Scheduler, given []cluster.Object) ([]simulate.Capacity, error) {
	workloads := slices.DeleteFunc(slices.Clone(given), func(w cluster.Object) bool { return !simulate.CanGrow(w) })
	if len(given) == 0 {
		workloads = simulate.Replicated(scheduler.State, *o.Kube.Namespace)
	}
	if len(workloads) == 0 {
		return nil, errors.New("--capacity: found no workload that can have more pods: give a file with a Deployment, StatefulSet, Job or Pod")
	}
	var spare []*v1.Node
	if largest := simulate.LargestWorker(scheduler); o.spare && largest != nil {
		spare = append(spare, largest)
		scheduler.State.Notef("%s is kept spare: its pods take their room elsewhere first", largest.Name)
	}
	simulate.Evacuate(scheduler, spare...)
	return simulate.Capacities(scheduler, workloads), nil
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
