// Package bench races schedulers, as separate processes that take turns on one API server.
package bench

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"strings"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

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
	// Rate, if set, adds a turn in which that many pods arrive each second.
	Rate float64
	// FindRate adds a search for the highest rate that each scheduler keeps up with.
	FindRate bool
	// QPS and PercentageOfNodesToScore are given to every scheduler that takes a config.
	QPS                      float32
	PercentageOfNodesToScore int32
	// Schedulers are compared with the first of them.
	Schedulers []*Scheduler
	// APIServer is a kube-apiserver to run in place of the one built in.
	APIServer string
	// Progress gets a line for each step, and Log the API server's log.
	Progress, Log io.Writer
}

const (
	mostNodes      = 5000
	mostPods       = 150_000
	mostNeighbours = 20
	// manifestsName is the name of the user's workload in the report.
	manifestsName = "manifests"
)

// Validate names the first option that is out of range.
func (o *Options) Validate() error {
	for _, name := range o.Workloads {
		if !slices.Contains(Workloads(), name) {
			return fmt.Errorf("there is no workload %q: choose from %s, or all", name, strings.Join(Workloads(), ", "))
		}
	}
	for i, s := range o.Schedulers {
		if len(validation.IsDNS1123Subdomain(s.Name)) > 0 || slices.ContainsFunc(o.Schedulers[:i], func(other *Scheduler) bool { return other.Name == s.Name }) {
			return fmt.Errorf("the scheduler %q needs a name of its own, in lower-case letters, digits, dots and dashes", s.Name)
		}
	}
	switch {
	case (len(o.Workloads) == 0 && o.Manifests == nil) || len(o.Nodes) == 0:
		return errors.New("--workload and --nodes each need a value")
	case slices.Min(o.Nodes) < 1 || slices.Max(o.Nodes) > mostNodes:
		return fmt.Errorf("--nodes must be from 1 to %d", mostNodes)
	case o.Pods < 0 || o.Pods > mostPods:
		return fmt.Errorf("--pods must be from 1 to %d", mostPods)
	case o.Neighbours < 0 || o.Neighbours > mostNeighbours:
		return fmt.Errorf("--neighbours must be from 0 to %d for each node", mostNeighbours)
	case o.Repeats < 1:
		return errors.New("--repeats must be 1 or more")
	case o.Rate != 0 && !(o.Rate >= 1):
		return errors.New("--rate must be 1 or more, or 0 for none")
	case o.QPS < 1:
		return errors.New("--qps must be 1 or more")
	case o.PercentageOfNodesToScore < 0 || o.PercentageOfNodesToScore > 100:
		return errors.New("--percentage-of-nodes-to-score must be from 0 to 100")
	}
	return nil
}

// races lists each workload at each size.
func (o *Options) races() (races []*race, err error) {
	add := func(workload, template string, nodes int, own []objectfile.Object) {
		races = append(races, &race{opts: o, workload: workload, template: template, size: o.sizeFor(nodes), own: own})
	}
	for _, name := range o.Workloads {
		for _, nodes := range o.Nodes {
			add(name, name+".tpl", nodes, nil)
		}
	}
	if o.Manifests == nil {
		return races, nil
	}
	// Files that bring their own nodes have one size.
	if nodes := len(valuesOf[*v1.Node](o.Manifests.Objects)); nodes > 0 {
		add(manifestsName, "", nodes, o.Manifests.Objects)
	} else {
		for _, nodes := range o.Nodes {
			add(manifestsName, "cluster", nodes, o.Manifests.Objects)
		}
	}
	// A fault in the files is reported before the minutes of measuring.
	_, err = newPlan(o.Manifests.Objects, o.Pods)
	return races, err
}

// Run measures each workload at each size. After an error, the report holds the cases that finished.
func Run(ctx context.Context, opts Options) (Report, error) {
	report := Report{Platform: runtime.GOOS + "/" + runtime.GOARCH, CPUs: runtime.NumCPU(), QPS: opts.QPS, PercentageOfNodesToScore: opts.PercentageOfNodesToScore, Rate: opts.Rate}
	if err := opts.Validate(); err != nil {
		return report, err
	}
	races, err := opts.races()
	if err != nil {
		return report, err
	}
	for _, s := range opts.Schedulers {
		if err := s.prepare(ctx, opts); err != nil {
			return report, fmt.Errorf("%s: %w", s.Name, err)
		}
		report.add(s.Name, s.version)
	}
	for i, r := range races {
		name := fmt.Sprintf("%s on %d nodes", r.workload, r.size.Nodes)
		r.say = func(format string, args ...any) {
			// Progress is not worth failing for.
			_, _ = fmt.Fprintf(opts.Progress, "[%d/%d] %s: %s\n", i+1, len(races), name, fmt.Sprintf(format, args...))
		}
		result, err := r.run(ctx)
		if err != nil {
			return report, fmt.Errorf("%s: %w", name, err)
		}
		report.Server, report.Cases, races[i] = r.server, append(report.Cases, result), nil
	}
	return report, nil
}

// A built-in workload is a template of ordinary manifests. Its first line is a comment that describes it.
//
//go:embed workloads/*.tpl
var templates embed.FS

// Workloads returns the names of the built-in workloads.
func Workloads() []string {
	names, _ := fs.Glob(templates, "workloads/[^_]*") // The pattern is valid.
	for i, name := range names {
		names[i] = strings.TrimSuffix(path.Base(name), ".tpl")
	}
	return names
}

// About describes one of Workloads.
func About(name string) string {
	data, _ := templates.ReadFile("workloads/" + name + ".tpl")
	first, _, _ := strings.Cut(string(data), "\n")
	return strings.TrimPrefix(first, "# ")
}

// size is what a template is given.
type size struct{ Nodes, Masters, Workers, Neighbours, Pods int }

func (o *Options) sizeFor(nodes int) size {
	// The default number of pods leaves every workload room in a small cluster.
	const defaultPods, defaultPodsPerWorker = 3000, 50
	s := size{Nodes: nodes, Masters: min(3, (nodes+1)/3), Neighbours: o.Neighbours, Pods: o.Pods}
	s.Workers = nodes - s.Masters
	if s.Pods == 0 {
		s.Pods = min(defaultPods, defaultPodsPerWorker*s.Workers)
	}
	return s
}

// render returns the objects of a workload's file, or of a template in _helpers.tpl.
func render(name string, s size) ([]objectfile.Object, error) {
	parsed, err := template.New("").Funcs(sprig.TxtFuncMap()).ParseFS(templates, "workloads/*")
	if err != nil {
		return nil, err
	}
	var manifests bytes.Buffer
	if err := parsed.ExecuteTemplate(&manifests, name, s); err != nil {
		return nil, err
	}
	contents, err := objectfile.Read([]string{"-"}, &manifests)
	return contents.Objects, err
}
