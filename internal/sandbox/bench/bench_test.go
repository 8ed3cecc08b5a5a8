package bench

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	stockapp "k8s.io/kubernetes/cmd/kube-scheduler/app"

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

func TestBadOptions(t *testing.T) {
	for want, spoil := range map[string]func(*Options){
		`no workload "fast"`:               func(o *Options) { o.Workloads = []string{"fast"} },
		"--nodes must be from 100 to 5000": func(o *Options) { o.Nodes = []int{100, 5001} },
		"--pods must be from 1 to 5000":    func(o *Options) { o.Pods = 5001 },
		"--repeats":                        func(o *Options) { o.Repeats = 0 },
		"the same for both":                func(o *Options) { o.Berth.Config = configFile(t, "percentageOfNodesToScore: 1") },
		"mine.yaml":                        func(o *Options) { o.Berth.Config = configFile(t, "profile: 1") },
		"missing --version":                func(o *Options) { o.Stock.Command = []string{filepath.Join(t.TempDir(), "missing")} },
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
		bindings = append(bindings, binding{groupName(placed[0]), nodeName(placed[1]), began.Add(time.Duration(i+1) * 500 * time.Millisecond)})
	}
	got := measure(plan{workload: workload{groups: 2}, nodes: 9}, began, bindings, usage{cpu: 3500 * time.Millisecond, peakMemory: 7})
	want := Measurement{PodsPerSecond: 2, LatencyP50Seconds: 2, LatencyP99Seconds: 3.5, CPUMillisPerPod: 500, PeakMemoryBytes: 7, MostOnANode: 2, ZoneSkew: 3}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestRender(t *testing.T) {
	run := func(speed float64, most int) Measurement {
		return Measurement{PodsPerSecond: speed, LatencyP50Seconds: 1, LatencyP99Seconds: 2, CPUMillisPerPod: 600 / speed, PeakMemoryBytes: 100 << 20, MostOnANode: most}
	}
	report := Report{Stock: "<stock>\x1b[31m", Berth: "Berth", Platform: "linux/amd64", CPUs: 2, Cases: []Case{newCase(
		plan{workload: workloads[0], nodes: 100, pods: 10},
		[]Measurement{run(110, 1), run(90, 2), run(100, 1)}, []Measurement{run(300, 1)},
	)}}
	const want = `Berth against <stock>\x1b[31m, on linux/amd64 with 2 CPUs

replicas, 100 nodes, 10 pods
          PODS/S   SPREAD   P50      P99      CPU PER POD   PEAK MEMORY   MOST ON A NODE   ZONE SKEW
  stock   100      20%      1.00 s   2.00 s   6.00 ms       100 MiB       2                0
  berth   300      0%       1.00 s   2.00 s   2.00 ms       100 MiB       1                0
  ratio   3.00×             1.00×    1.00×    0.33×         1.00×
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
