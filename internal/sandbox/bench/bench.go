// Package bench races the stock scheduler against Berth, as separate processes that take turns on one API server.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"

	"berth.dev/berth/internal/sandbox"
)

// Options says what to measure.
type Options struct {
	Workloads []string
	Nodes     []int
	Pods      int
	Repeats   int
	// QPS and PercentageOfNodesToScore are given to both schedulers.
	QPS                      float32
	PercentageOfNodesToScore int32
	Stock, Berth             Program
	// Progress gets a line for each step, and Log the API server's log.
	Progress, Log io.Writer
}

// Program is a scheduler to run.
type Program struct {
	// Command is the program and its first arguments.
	Command []string
	// Config is the path of a KubeSchedulerConfiguration, or empty for the program's defaults.
	Config string
}

const (
	leastNodes = 100
	mostNodes  = 5000
	// mostPodsPerNode leaves every workload room, so that each run ends with all its pods bound.
	mostPodsPerNode = 50
)

// Validate names the first option that is out of range.
func (o *Options) Validate() error {
	for _, name := range o.Workloads {
		if !slices.Contains(Workloads(), name) {
			return fmt.Errorf("there is no workload %q: choose from %s, or all", name, strings.Join(Workloads(), ", "))
		}
	}
	switch {
	case len(o.Workloads) == 0 || len(o.Nodes) == 0:
		return errors.New("--workload and --nodes each need a value")
	case slices.Min(o.Nodes) < leastNodes || slices.Max(o.Nodes) > mostNodes:
		return fmt.Errorf("--nodes must be from %d to %d", leastNodes, mostNodes)
	case o.Pods < 1 || o.Pods > mostPodsPerNode*slices.Min(o.Nodes):
		return fmt.Errorf("--pods must be from 1 to %d, which is %d a node", mostPodsPerNode*slices.Min(o.Nodes), mostPodsPerNode)
	case o.Repeats < 1:
		return errors.New("--repeats must be 1 or more")
	case o.QPS < 1:
		return errors.New("--qps must be 1 or more")
	case o.PercentageOfNodesToScore < 0 || o.PercentageOfNodesToScore > 100:
		return errors.New("--percentage-of-nodes-to-score must be from 0 to 100")
	}
	return nil
}

// Run measures each workload at each size. After an error, the report holds the cases that finished.
func Run(ctx context.Context, opts Options) (report Report, err error) {
	if err := opts.Validate(); err != nil {
		return report, err
	}
	dir, err := os.MkdirTemp("", "berth-bench-")
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	contenders, err := newContenders(ctx, opts, dir)
	if err != nil {
		return report, err
	}

	report = newReport(opts, contenders)
	for _, nodes := range opts.Nodes {
		for _, name := range opts.Workloads {
			race := &race{opts: opts, plan: plan{workload: workloadNamed(name), nodes: nodes, pods: opts.Pods}, contenders: contenders}
			race.label = fmt.Sprintf("[%d/%d] %s, %d nodes", len(report.Cases)+1, len(opts.Nodes)*len(opts.Workloads), name, nodes)
			result, err := race.run(ctx)
			if err != nil {
				return report, fmt.Errorf("%s on %d nodes: %w", name, nodes, err)
			}
			report.Cases = append(report.Cases, result)
		}
	}
	return report, nil
}

// race is one workload at one size.
type race struct {
	opts       Options
	plan       plan
	contenders [2]*contender
	label      string
	cluster    *sandbox.Cluster
	owners     []*appsv1.ReplicaSet
}

func (r *race) say(format string, args ...any) {
	_, _ = fmt.Fprintf(r.opts.Progress, r.label+": "+format+"\n", args...) // Progress is not worth failing for.
}

func (r *race) run(ctx context.Context) (result Case, err error) {
	r.say("starting an API server and loading the cluster")
	r.cluster, err = sandbox.Start(ctx, sandbox.Options{PoolCRD: true, Log: r.opts.Log, APIServerFlags: []string{
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition", "--delete-collection-workers=8",
	}})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, r.cluster.Close()) }()
	if err := r.load(ctx); err != nil {
		return result, err
	}

	var idle [2]usage
	for i, c := range r.contenders {
		idle[i], err = r.idle(ctx, c)
		if err != nil {
			return result, fmt.Errorf("%s: %w", c.name, err)
		}
	}
	var runs [2][]Measurement
	for repeat := range r.opts.Repeats {
		// Who goes first alternates, so that neither always has the fresher server.
		for _, i := range []int{repeat % 2, 1 - repeat%2} {
			c := r.contenders[i]
			measured, err := r.turn(ctx, c, idle[i])
			if err != nil {
				return result, fmt.Errorf("%s: %w", c.name, err)
			}
			r.say("%s, run %d of %d: %.0f pods/s", c.name, repeat+1, r.opts.Repeats, measured.PodsPerSecond)
			runs[i] = append(runs[i], measured)
		}
	}
	return newCase(r.plan, runs[0], runs[1]), nil
}
