package bench

import (
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-base/cli"
	stockapp "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/scheduler"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/test/schedtest"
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
		Stock: Program{Command: []string{os.Args[0], "stock"}}, Berth: Program{Command: []string{os.Args[0], "berth"}},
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
	opts.Berth.Config = configFile(t, "profiles: [{schedulerName: mine, pluginConfig: [{name: PodCIDR, args: {reserved: 1}}]}]")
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

func TestEveryWorkloadFitsTheSmallestCluster(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			p := w.plan(leastNodes, Options{Neighbours: 2})
			c := schedtest.New(t, schedtest.Options{})
			for i := range p.layout.nodes {
				c.Put(p.layout.node(i))
			}
			for i := 0; w.pooled && i < p.layout.pools(); i++ {
				objects := pool(i)
				objects[0].(*v1.Namespace).Labels = map[string]string{v1.LabelMetadataName: poolName(i)}
				c.Put(objects...)
			}
			c.Put(sharedClaim())
			for i := range p.layout.running() {
				pod := p.layout.runningPod(i)
				pod.UID = types.UID(pod.Name)
				c.Put(pod)
			}
			for i, group := range p.order() {
				pod := p.pod(i, group, nil, binder)
				pod.UID = types.UID(pod.Name)
				if c.Place(pod) == nil {
					t.Fatalf("pod %d fits nowhere: %v", i, c.Try(pod).Unfit)
				}
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		`no workload "fast"`:              func(o *Options) { o.Workloads = []string{"fast"} },
		"--nodes must be from 10 to 5000": func(o *Options) { o.Nodes = []int{100, 5001} },
		"--pods must be from 1 to 150000": func(o *Options) { o.Pods = 150_001 },
		"--neighbours must be":            func(o *Options) { o.Neighbours = -1 },
		"nothing to schedule":             func(o *Options) { o.Manifests = read(t, "{apiVersion: v1, kind: Namespace, metadata: {name: a}}") },
		"ask for 2000000000 pods":         func(o *Options) { o.Pods, o.Manifests = 0, read(t, deployment(2_000_000_000)) },
		"--repeats":                       func(o *Options) { o.Repeats = 0 },
		"the same for both":               func(o *Options) { o.Berth.Config = configFile(t, "percentageOfNodesToScore: 1") },
		"mine.yaml":                       func(o *Options) { o.Berth.Config = configFile(t, "profile: 1") },
		"missing --version":               func(o *Options) { o.Stock.Command = []string{filepath.Join(t.TempDir(), "missing")} },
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
		bindings = append(bindings, binding{fmt.Sprint(placed[0]), nodeName(placed[1]), began.Add(time.Duration(i+1) * 500 * time.Millisecond)})
	}
	zoneOf := map[string]string{nodeName(3): "a", nodeName(4): "b", nodeName(5): "c", nodeName(6): "a"}
	got := measure(zoneOf, began, bindings, []string{"taint", "cpu", "taint"}, usage{cpu: 5 * time.Second, peakMemory: 7})
	want := Measurement{PodsPerSecond: 2, LatencyP50Seconds: 2, LatencyP99Seconds: 3.5, CPUMillisPerPod: 500, PeakMemoryBytes: 7, MostOnANode: 2, ZoneSkew: 3,
		Waiting: []Waiting{{2, "taint"}, {1, "cpu"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRender(t *testing.T) {
	run := func(speed float64, most int) Measurement {
		return Measurement{PodsPerSecond: speed, LatencyP50Seconds: 1, LatencyP99Seconds: 2, LastEventSeconds: 3, CPUMillisPerPod: 600 / speed, PeakMemoryBytes: 100 << 20, MostOnANode: most}
	}
	raced := Case{Workload: "replicas", Nodes: 100, Pods: 10, Neighbours: 200, CeilingPodsPerSecond: 500}
	raced.summarize([]Measurement{run(110, 1), run(90, 2), run(100, 1)}, []Measurement{run(300, 1), run(300, 1)})
	report := Report{Stock: "<stock>\x1b[31m", Berth: "Berth", Platform: "linux/amd64", CPUs: 2, Cases: []Case{raced}}
	const want = `Berth against <stock>\x1b[31m, on linux/amd64 with 2 CPUs

replicas, 100 nodes, 10 pods, beside 200 running
              PODS/S   NOISE   OF CEILING   P50      P99      LAST EVENT   CPU PER POD   PEAK MEMORY   MOST ON A NODE   ZONE SKEW
  bind only   500              100%
  stock       100      20%     20%          1.00 s   2.00 s   3.00 s       6.00 ms       100 MiB       2                0
  berth       300      0%      60%          1.00 s   2.00 s   3.00 s       2.00 ms       100 MiB       1                0
  ratio       3.00×                         1.00×~   1.00×~   1.00×~       0.33×         1.00×~

~ marks a ratio within the noise: the schedulers differ by no more than one's own runs do.
`
	if diff := cmp.Diff(want, report.Table(text.Painter{})); diff != "" {
		t.Error(diff)
	}

	var chart struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(report.Chart()), &chart); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(chart.Texts, "|"); !strings.Contains(got, "against <stock>") || !strings.HasSuffix(got, "stock|100|Berth|300 (3.00×)") {
		t.Errorf("the chart reads %q", got)
	}
}
