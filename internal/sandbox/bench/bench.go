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

	"berth.dev/berth/internal/kube/objectfile"
)

// Options says what to measure.
type Options struct {
	Workloads []string
	// Manifests, if set, is one more workload.
	Manifests *objectfile.Contents
	Nodes     []int
	// Pods is 0 for each workload's own number.
	Pods int
	// Neighbours is the number of running pods for each generated node.
	Neighbours int
	Repeats    int
	// QPS and PercentageOfNodesToScore are given to both schedulers.
	QPS                      float32
	PercentageOfNodesToScore int32
	Stock, Berth             Program
	// APIServer is a kube-apiserver to run in place of the one built in.
	APIServer string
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
	leastNodes     = 10
	mostNodes      = 5000
	mostPods       = 150_000
	mostNeighbours = 20
)

// Validate names the first option that is out of range.
func (o *Options) Validate() error {
	for _, name := range o.Workloads {
		if !slices.Contains(Workloads(), name) {
			return fmt.Errorf("there is no workload %q: choose from %s, or all", name, strings.Join(Workloads(), ", "))
		}
	}
	switch {
	case (len(o.Workloads) == 0 && o.Manifests == nil) || len(o.Nodes) == 0:
		return errors.New("--workload and --nodes each need a value")
	case slices.Min(o.Nodes) < leastNodes || slices.Max(o.Nodes) > mostNodes:
		return fmt.Errorf("--nodes must be from %d to %d", leastNodes, mostNodes)
	case o.Pods < 0 || o.Pods > mostPods:
		return fmt.Errorf("--pods must be from 1 to %d", mostPods)
	case o.Neighbours < 0 || o.Neighbours > mostNeighbours:
		return fmt.Errorf("--neighbours must be from 0 to %d for each node", mostNeighbours)
	case o.Repeats < 1:
		return errors.New("--repeats must be 1 or more")
	case o.QPS < 1:
		return errors.New("--qps must be 1 or more")
	case o.PercentageOfNodesToScore < 0 || o.PercentageOfNodesToScore > 100:
		return errors.New("--percentage-of-nodes-to-score must be from 0 to 100")
	}
	return nil
}

// heat is plans that follow one another on the same cluster.
type heat struct {
	plans []plan
	// objects is what the user's files add to the cluster.
	objects []objectfile.Object
}

func (o *Options) heats() (heats []heat, err error) {
	var own manifests
	if o.Manifests != nil {
		own, err = sortManifests(o.Manifests.Objects, o.Pods)
		if err != nil {
			return nil, err
		}
	}
	for i, nodes := range o.Nodes {
		for j, name := range o.Workloads {
			p := workloadNamed(name).plan(nodes, *o)
			if j == 0 || heats[len(heats)-1].plans[0].layout != p.layout {
				heats = append(heats, heat{})
			}
			last := &heats[len(heats)-1]
			last.plans = append(last.plans, p)
		}
		// Files that bring their own nodes have one size.
		if o.Manifests != nil && (own.nodes == 0 || i == 0) {
			heats = append(heats, heat{plans: []plan{own.plan(nodes, *o)}, objects: own.others})
		}
	}
	return heats, nil
}

// Run measures each workload at each size. After an error, the report holds the cases that finished.
func Run(ctx context.Context, opts Options) (report Report, err error) {
	if err := opts.Validate(); err != nil {
		return report, err
	}
	heats, err := opts.heats()
	if err != nil {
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
	total := 0
	for _, h := range heats {
		total += len(h.plans)
	}
	for _, h := range heats {
		if err := h.run(ctx, &track{opts: opts, layout: h.plans[0].layout, contenders: contenders}, &report, total); err != nil {
			return report, err
		}
	}
	return report, nil
}

func (h heat) run(ctx context.Context, t *track, report *Report, total int) (err error) {
	defer func() {
		if t.cluster != nil {
			err = errors.Join(err, t.cluster.Close())
		}
	}()
	for i, p := range h.plans {
		name := p.name
		if p.layout.nodes > 0 {
			name += fmt.Sprintf(" on %d nodes", p.layout.nodes)
		}
		r := &race{track: t, plan: p, say: func(format string, args ...any) {
			// Progress is not worth failing for.
			_, _ = fmt.Fprintf(t.opts.Progress, "[%d/%d] %s: %s\n", len(report.Cases)+1, total, name, fmt.Sprintf(format, args...))
		}}
		if i == 0 {
			r.say("starting an API server and loading the cluster")
			if err := t.open(ctx, h.objects); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if server, err := t.cluster.Client.Discovery().ServerVersion(); err == nil {
				report.Server = server.GitVersion
			}
		}
		result, err := r.run(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		report.Cases = append(report.Cases, result)
	}
	return nil
}
