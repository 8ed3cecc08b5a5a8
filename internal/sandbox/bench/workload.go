package bench

import (
	"bytes"
	"embed"
	"io/fs"
	"path"
	"strings"
	"text/template"

	sprig "github.com/go-task/slim-sprig/v3"

	"berth.dev/berth/internal/kube/objectfile"
)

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
