// Package registry_test checks every plugin in the registry for what the rest of Berth expects of one.
package registry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/snapshot"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	kit "berth.dev/berth/test/schedtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func read(path string) []byte { return must(os.ReadFile("../../" + path)) }

// clusters returns a scheduler on the test's cluster, and one on a snapshot of it.
func clusters(t *testing.T) (whole, redacted *simulator.Scheduler) {
	state := must(cluster.FromFiles([]string{"testdata/cluster.yaml"}, nil, "default"))
	state.Berth.Config = string(must(os.ReadFile("testdata/config.yaml")))
	workload.Admit(state)
	var saved bytes.Buffer
	for object := range must(snapshot.Take(state)) {
		saved.Write(append(must(json.Marshal(object)), '\n'))
	}
	return must(simulator.New(t.Context(), state)), must(simulator.New(t.Context(), must(cluster.FromFiles([]string{"-"}, &saved, "default"))))
}

// answers is all that a plugin says of a cluster.
type answers struct {
	Refusals []plugin.Refusal
	Readings []plugin.Reading
	Findings []plugin.Finding
}

// ask also checks that Explain gives the reasons that Filter does.
func ask(t *testing.T, s *simulator.Scheduler, name string) answers {
	var a answers
	profile, ctx := s.Berth.Framework(), s.Context()
	if reader, ok := plugin.Named[plugin.NodeReader](profile, name); ok {
		for _, info := range s.Nodes() {
			a.Readings = append(a.Readings, reader.ReadNode(ctx, info))
		}
	}
	if auditor, ok := plugin.Named[plugin.Auditor](profile, name); ok {
		a.Findings = auditor.Audit(ctx, s.ForPlugins(fix.Kubectl{}.On))
	}
	explainer, ok := plugin.Named[plugin.Explainer](profile, name)
	if !ok {
		t.Fatal("the filter does not register events, or is no plugin.Explainer")
	}
	for _, pod := range cluster.Where(s.State, workload.Waiting) {
		diagnosis := s.Diagnose(pod)
		for _, info := range s.Nodes() {
			var want, got []string
			for _, status := range diagnosis.Refusals(info) {
				if status.Plugin() == name {
					want = status.Reasons()
				}
			}
			for _, refusal := range explainer.Explain(ctx, s.ForPlugins(fix.Kubectl{}.On), diagnosis.State, pod, info) {
				if a.Refusals = append(a.Refusals, refusal); refusal.Reason != "" {
					got = append(got, refusal.Reason)
				}
			}
			// Filter may stop at its first reason.
			if (len(got) == 0) != (len(want) == 0) || !sets.New(got...).HasAll(want...) {
				t.Errorf("%s on %s: Filter says %q, and Explain %q", pod.Name, info.Node().Name, want, got)
			}
		}
	}
	return a
}

func TestEveryPlugin(t *testing.T) {
	var schema struct {
		Definitions struct {
			PluginArgs struct{ Properties map[string]json.RawMessage }
		}
	}
	if err := json.Unmarshal(read("manifests/charts/berth/values.schema.json"), &schema); err != nil {
		t.Fatal(err)
	}
	whole, redacted := clusters(t)
	for _, definition := range schedconfig.Plugins {
		t.Run(definition.Name, func(t *testing.T) {
			if schema.Definitions.PluginArgs.Properties[definition.Name] == nil {
				t.Error("the chart has no schema for its args: run make generate")
			}
			checkDocs(t, definition)

			c := kit.New(t, kit.Options{})
			built := must(definition.New(c.Ctx, nil, c.Profile))
			if signer, ok := built.(fwk.SignPlugin); !ok {
				t.Error("it signs no pod, which turns batching off for all")
			} else if _, status := signer.SignPod(c.Ctx, kit.Pod("p", "1", "1Gi").Obj()); !status.IsSuccess() {
				t.Errorf("it won't sign a plain pod: %v", status)
			}
			if _, filters := built.(fwk.FilterPlugin); !filters {
				return
			}

			want, got := ask(t, whole, definition.Name), ask(t, redacted, definition.Name)
			if len(want.Refusals) == 0 {
				t.Error("it refuses nothing in testdata/cluster.yaml: add a node that it does")
			}
			if extension, _ := plugin.Named[fwk.EnqueueExtensions](whole.Berth.Framework(), definition.Name); len(must(extension.EventsToRegister(c.Ctx))) == 0 {
				t.Error("it registers no event, so the pods that it refuses would wait five minutes")
			}
			for _, reading := range want.Readings {
				for _, sample := range reading.Samples {
					if !slices.Contains(definition.Gauges, sample.Gauge) {
						t.Errorf("%s is not among its Gauges", sample.Gauge.Name)
					}
				}
			}
			if diff := cmp.Diff(want, got,
				cmpopts.IgnoreFields(plugin.Remedy{}, "EditPod", "Object", "EditObject"), cmpopts.IgnoreFields(plugin.Finding{}, "Objects", "Edit"),
				// A snapshot's times move on by its age, and no function is equal to another.
				cmpopts.IgnoreFields(plugin.Overload{}, "Sampled", "EndedBy"),
				cmp.Comparer(func(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }), cmp.Comparer(func(a, b *v1.Pod) bool { return a.UID == b.UID }),
			); diff != "" {
				t.Errorf("it answers differently from a snapshot, so its Definition leaves out something that it reads:\n%s", diff)
			}
		})
	}
}

// checkDocs looks for the plugin's page, with each of its args, and for its gauges on the monitoring page.
func checkDocs(t *testing.T, definition *plugin.Definition) {
	link := regexp.MustCompile(`\[` + "`?" + definition.Name + "`?" + `\]\(([^)#]+)`).FindSubmatch(read("docs/configuration.md"))
	if link == nil {
		t.Fatal("docs/configuration.md has no link to its page")
	}
	var args map[string]json.RawMessage
	if err := json.Unmarshal(must(json.Marshal(definition.Args())), &args); err != nil {
		t.Fatal(err)
	}
	page := string(read("docs/" + string(link[1])))
	for name := range args {
		if !strings.Contains(page, name) {
			t.Errorf("docs/%s says nothing of %s", link[1], name)
		}
	}
	for _, gauge := range definition.Gauges {
		if !bytes.Contains(read("docs/monitoring.md"), []byte(gauge.Name)) {
			t.Errorf("docs/monitoring.md says nothing of %s", gauge.Name)
		}
	}
}
