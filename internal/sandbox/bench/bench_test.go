package bench

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/cli"
	stockapp "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/scheduler"
	"berth.dev/berth/internal/text"
)

// TestMain lets the test binary act as either scheduler.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && (os.Args[1] == "stock" || os.Args[1] == "berth") {
		command := scheduler.NewCommand
		if os.Args[1] == "stock" {
			command = func() *cobra.Command { return stockapp.NewSchedulerCommand() }
		}
		os.Args = os.Args[1:]
		os.Exit(cli.Run(command()))
	}
	m.Run()
}

func small(workloads ...string) Options {
	return Options{
		Workloads: workloads, Nodes: []int{100}, Pods: 60, Repeats: 1, QPS: 1000, Progress: io.Discard,
		Schedulers: []*Scheduler{{Name: Stock, Command: []string{os.Args[0], "stock"}}, {Name: Berth, Command: []string{os.Args[0], "berth"}}},
	}
}

func configFile(t *testing.T, body string) string {
	path := filepath.Join(t.TempDir(), "mine.yaml")
	if err := os.WriteFile(path, []byte("apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"+body), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBothSchedulersPlaceEveryPod(t *testing.T) {
	opts := small("pools", "overflow")
	opts.Schedulers[1].Config = configFile(t, "profiles: [{schedulerName: mine, pluginConfig: [{name: PodCIDR, args: {reserved: 1}}]}]")
	report, err := Run(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	// A pool has 3 pods for 4 or 5 nodes, and the overflow has 60 for 3 masters.
	for i, wantMost := range []int{1, 20} {
		for name, result := range map[string]Result{"stock": report.Cases[i].Stock, "berth": report.Cases[i].Berth} {
			if got := result.Summary; got.MostOnANode < wantMost || got.MostOnANode > wantMost+1 || got.PodsPerSecond <= 0 || got.PeakMemoryBytes < 1<<20 {
				t.Errorf("%s, %s: got %+v, want about %d on a node", report.Cases[i].Workload, name, got, wantMost)
			}
		}
	}
}

func read(t *testing.T, manifests string) *objectfile.Contents {
	contents, err := objectfile.Read([]string{"-"}, strings.NewReader("---\n"+manifests))
	if err != nil {
		t.Fatal(err)
	}
	return &contents
}

func deployment(replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {replicas: %d, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}], affinity: {podAntiAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}}}}}`, replicas)
}

func TestOwnManifestsAndPodsThatWait(t *testing.T) {
	const node = "\n---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {capacity: {cpu: 4, memory: 8Gi}}}"
	opts := small()
	opts.Pods, opts.Manifests = 0, read(t, deployment(5)+fmt.Sprintf(node+node, "a", "b"))
	report, err := Run(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	table := report.Table(text.Painter{})
	for _, want := range []string{
		"manifests, 2 nodes, 5 pods\n", "stock ran with --feature-gates=InterPodAffinityHostnameFastPath=true",
		"stock left 3 of 5 pods waiting", "berth left 3 of 5 pods waiting:\n    3: 0/2 nodes are available: 2 node(s) didn't match pod anti-affinity rules",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, table)
		}
	}
}

func TestAThirdSchedulerAndArrivals(t *testing.T) {
	packs := configFile(t, `profiles: [{schedulerName: packer, plugins: {multiPoint: {disabled: [{name: NodeResourcesBalancedAllocation}]}},
  pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}]`)
	opts := small()
	opts.Nodes, opts.Pods, opts.Rate = []int{3}, 0, 100
	opts.Manifests = read(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {parallelism: 10, template: {spec: {
  containers: [{name: app, image: app, resources: {requests: {cpu: 2}}}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteMany], volumeName: data, resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: data}, spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Gi}, nfs: {server: nfs.invalid, path: /}}}`)
	opts.Schedulers[1] = &Scheduler{Name: "packing", Command: []string{os.Args[0], "stock", "--config", packs}}
	report, err := Run(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	spreading, packing := report.Cases[0].Stock.Summary, report.Cases[0].Others["packing"].Summary
	if spreading.MostOnANode > 6 || packing.MostOnANode != 10 || spreading.unplaced() > 0 {
		t.Errorf("of 10 pods on 2 workers, stock put %d on one and left %d, and the packer put %d on one", spreading.MostOnANode, spreading.unplaced(), packing.MostOnANode)
	}
	if packing.ArrivalP50Seconds <= 0 || packing.ArrivalP99Seconds < packing.ArrivalP50Seconds {
		t.Errorf("the arrivals were not timed: %+v", packing)
	}
}

func TestEveryWorkloadRendersAtAnySize(t *testing.T) {
	for _, name := range Workloads() {
		for _, nodes := range []int{1, 3, 40} {
			opts := small(name)
			opts.Nodes, opts.Pods, opts.Neighbours = []int{nodes}, 7, 2
			races, err := opts.races()
			if err == nil {
				err = races[0].makePlan()
			}
			if err != nil {
				t.Fatalf("%s on %d nodes: %v", name, nodes, err)
			}
			r := races[0]
			if got := len(valuesOf[*v1.Node](r.plan.cluster)); got != nodes || len(r.order) == 0 || len(r.order) > 7 || (nodes == 40 && len(r.order) != 7) {
				t.Errorf("%s, asked for 7 pods on %d nodes, has %d on %d", name, nodes, len(r.order), got)
			}
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		`no workload "fast"`:              func(o *Options) { o.Workloads = []string{"fast"} },
		"--nodes must be from 1 to 5000":  func(o *Options) { o.Nodes = []int{100, 5001} },
		"--pods must be from 1 to 150000": func(o *Options) { o.Pods = 150_001 },
		"--neighbours must be":            func(o *Options) { o.Neighbours = -1 },
		"nothing to schedule":             func(o *Options) { o.Manifests = read(t, "{apiVersion: v1, kind: Namespace, metadata: {name: a}}") },
		"ask for 2000000000 pods":         func(o *Options) { o.Pods, o.Manifests = 0, read(t, deployment(2_000_000_000)) },
		"a name of its own":               func(o *Options) { o.Schedulers[1].Name = Stock },
		"--rate must be":                  func(o *Options) { o.Rate = math.NaN() },
		"--repeats":                       func(o *Options) { o.Repeats = 0 },
		"the same for all":                func(o *Options) { o.Schedulers[1].Config = configFile(t, "percentageOfNodesToScore: 1") },
		"mine.yaml":                       func(o *Options) { o.Schedulers[1].Config = configFile(t, "profile: 1") },
		"missing --version":               func(o *Options) { o.Schedulers[0].Command = []string{filepath.Join(t.TempDir(), "missing")} },
	} {
		opts := small("bare")
		spoil(&opts)
		if _, err := Run(t.Context(), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMeasure(t *testing.T) {
	began := time.Now()
	var bindings []binding
	// Nodes 3 and 6 share a zone. Group 0 has three pods there and one in the next; group 1 has one in each of the three.
	for i, placed := range [][2]int{{0, 3}, {0, 3}, {0, 6}, {0, 4}, {1, 3}, {1, 4}, {1, 5}} {
		bindings = append(bindings, binding{i, fmt.Sprint(placed[0]), fmt.Sprint(placed[1]), began.Add(time.Duration(i+1) * 500 * time.Millisecond)})
	}
	zoneOf := map[string]string{"3": "a", "4": "b", "5": "c", "6": "a"}
	got := measure(zoneOf, &outcomes{began: began, bindings: bindings, waiting: map[string]string{"x": "taint", "y": "cpu", "z": "taint"}}, usage{cpu: 5 * time.Second, peakMemory: 7})
	want := Measurement{PodsPerSecond: 2, LatencyP50Seconds: 2, LatencyP99Seconds: 3.5, CPUMillisPerPod: 500, PeakMemoryBytes: 7, MostOnANode: 2, ZoneSkew: 3,
		Waiting: []Waiting{{2, "taint"}, {1, "cpu"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func runs(unplaced int, speeds ...float64) (all []Measurement) {
	for _, speed := range speeds {
		run := Measurement{PodsPerSecond: speed, LastEventSeconds: 3, CPUMillisPerPod: 600 / speed, PeakMemoryBytes: 100 << 20, MostOnANode: 1, ArrivalP50Seconds: 0.002, ArrivalP99Seconds: 0.01}
		if unplaced > 0 {
			run.Waiting = []Waiting{{unplaced, "no room"}}
		}
		all = append(all, run)
	}
	return all
}

func TestTableAndChart(t *testing.T) {
	raced := Case{Workload: "replicas", Nodes: 100, Pods: 10, Neighbours: 200, CeilingPodsPerSecond: 500}
	raced.add(Stock, nil, runs(0, 110, 90, 100))
	raced.add(Berth, nil, runs(0, 300, 330, 300))
	raced.add("picky", nil, runs(4, 600, 600, 606))
	report := Report{Platform: "linux/amd64", CPUs: 2, Rate: 20, Cases: []Case{raced}}
	report.add(Stock, "<v1>\x1b[31m")
	const want = `stock: <v1>\x1b[31m; on linux/amd64 with 2 CPUs

replicas, 100 nodes, 10 pods, beside 200 running
                                stock     berth             picky
  pods/s, on a backlog          100       300  3.00×        600
    noise                       20%       10%               1%
    of the ceiling, 500         20%       60%
    last event                  3.0 s     3.0 s  1.00×~     3.0 s
    CPU per pod                 6.00 ms   2.00 ms  0.33×    1.00 ms
    peak memory                 100 MiB   100 MiB  1.00×~   100 MiB
    most on a node, zone skew   1, 0      1, 0              1, 0
  p50 at 20 pods/s              2.0 ms    2.0 ms  1.00×~    2.0 ms
  p99 at 20 pods/s              10.0 ms   10.0 ms  1.00×~   10.0 ms
  picky left 4 of 10 pods waiting:
    4: no room
  picky has no ratios, since it placed a different number of pods than stock

~ marks a ratio within the noise: the schedulers differ by no more than one's own runs do.
`
	if diff := cmp.Diff(want, report.Table(text.Painter{})); diff != "" {
		t.Error(diff)
	}

	var svg bytes.Buffer
	var chart struct {
		Texts []string `xml:"g>text"`
	}
	if err := errors.Join(report.Chart(&svg), xml.Unmarshal(svg.Bytes(), &chart)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{report.caption(), "ceiling", "berth", "berth p99", "100"} {
		if !slices.Contains(chart.Texts, want) {
			t.Errorf("the chart lacks %q: %q", want, chart.Texts)
		}
	}
}

func TestOneRunHasNoNoiseAndNoneBeatsTheCeiling(t *testing.T) {
	raced := Case{CeilingPodsPerSecond: 500}
	raced.add(Stock, nil, runs(0, 745))
	table := Report{Cases: []Case{raced}}.Table(text.Painter{})
	if strings.Contains(table, "%") || !strings.Contains(table, "One run says nothing of the noise") {
		t.Errorf("the table reads:\n%s", table)
	}
}
