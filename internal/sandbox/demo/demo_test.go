package demo

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"berth.dev/berth/internal/text"
)

// podCounts counts pods by "workload state node", and wants a phrase in the reason of those that wait.
type podCounts map[string]pods

type pods struct {
	Count int
	Why   string
}

func TestStories(t *testing.T) {
	want := map[string]struct{ stock, berth podCounts }{
		"one-node": {
			podCounts{"kube-system/metrics-server Pending": {1, "untolerated taint"}},
			podCounts{"kube-system/metrics-server Running master-1": {Count: 1}},
		},
		"untainted-masters": {
			podCounts{"web Running master-1": {Count: 1}, "web Running master-2": {Count: 1}, "web Running master-3": {Count: 1}},
			podCounts{"web Running worker-1": {Count: 3}},
		},
		"full-workers": {
			podCounts{"database Running worker-1": {Count: 1}, "reports Pending": {4, "Insufficient cpu"}, "debug-shell Pending": {1, "untolerated taint"}},
			podCounts{
				"database Running worker-1": {Count: 1}, "reports Running master-1": {Count: 2},
				"reports Pending": {2, "headroom"}, "debug-shell Pending": {1, "pod security"},
			},
		},
		"masters-alone": {
			podCounts{
				"hub Running server-1": {Count: 1}, "hub Running server-2": {Count: 1}, "hub Running server-3": {Count: 1},
				"builds Running server-1": {Count: 4}, "builds Running server-2": {Count: 4}, "builds Running server-3": {Count: 4},
			},
			podCounts{
				"hub Running server-1": {Count: 1}, "hub Running server-2": {Count: 1}, "hub Running server-3": {Count: 1},
				"builds Running server-1": {Count: 3}, "builds Running server-2": {Count: 3}, "builds Running server-3": {Count: 3}, "builds Pending": {3, "headroom"},
			},
		},
		"small-pod-cidr": {
			podCounts{"web Running master-1": {Count: 1}, "web ContainerCreating master-1": {1, "no IP addresses"}, "web Running master-2": {Count: 2}},
			podCounts{"web Running master-1": {Count: 1}, "web Running master-2": {Count: 3}},
		},
		"tainted-pool": {
			podCounts{"search Running search-1": {Count: 1}, "search Running worker-1": {Count: 1}, "search Running worker-2": {Count: 1}},
			podCounts{"search Running search-1": {Count: 3}},
		},
		"recycled-node": {
			podCounts{"search/indexer Running search-1": {Count: 1}, "marketing/crawler Running search-1": {Count: 2}, "marketing/crawler Running worker-1": {Count: 1}},
			podCounts{"search/indexer Running search-1": {Count: 1}, "marketing/crawler Pending": {2, "dedicated pool"}, "marketing/crawler Running worker-1": {Count: 1}},
		},
		"after-a-reboot": {
			podCounts{"shop Running worker-1": {Count: 4}},
			podCounts{"shop Running worker-1": {Count: 2}, "shop Running worker-2": {Count: 2}},
		},
		"room-in-pieces": {
			podCounts{"ledger Running worker-1": {Count: 1}, "mail Running worker-2": {Count: 1}, "cache Running worker-2": {Count: 1}, "search Pending": {1, "Insufficient memory"}},
			podCounts{"ledger Running worker-1": {Count: 1}, "mail Running worker-2": {Count: 1}, "cache Running worker-1": {Count: 1}, "search Running worker-2": {Count: 1}},
		},
		"drain": {
			podCounts{
				"ledger Running worker-2": {Count: 1}, "mail Running worker-3": {Count: 1}, "cache Running worker-3": {Count: 1},
				"site Running worker-2": {1, wasDown}, "search Pending": {1, "Insufficient memory"},
			},
			podCounts{
				"ledger Running worker-2": {Count: 1}, "mail Running worker-3": {Count: 1}, "cache Running worker-2": {Count: 1},
				"site Running worker-2": {Count: 1}, "search Running worker-3": {Count: 1},
			},
		},
		"lent-pool": {
			podCounts{"ci/builds Running search-1": {Count: 4}, "ci/builds Running worker-1": {Count: 2}, "search/indexer Pending": {3, "Insufficient cpu"}},
			podCounts{
				"ci/builds Running search-1": {Count: 1}, "ci/builds Running worker-1": {Count: 2},
				"ci/builds Pending": {3, "Insufficient cpu"}, "search/indexer Running search-1": {Count: 3},
			},
		},
	}
	var out strings.Builder
	results, err := Run(t.Context(), stories, &out, nil)
	if err != nil || len(results) != len(want) {
		t.Fatalf("played %d of %d stories: %v\n%s", len(results), len(want), err, &out)
	}
	for _, result := range results {
		t.Run(result.Story.Name, func(t *testing.T) {
			checkOutcome(t, "the stock scheduler", want[result.Story.Name].stock, result.Stock)
			checkOutcome(t, "Berth", want[result.Story.Name].berth, result.Berth)
			if node := result.Nodes[0]; result.Story.Name == "recycled-node" && (node.Name != "search-1" || len(node.Spec.Taints) > 0) {
				t.Errorf("%s has taints %v, want search-1 with none", node.Name, node.Spec.Taints)
			}
		})
	}
	for line := range strings.Lines(out.String()) {
		if width := text.Width(strings.TrimSuffix(line, "\n")); width > columns {
			t.Errorf("a line is %d columns wide: %s", width, line)
		}
	}
	readme, err := os.ReadFile("../../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	if excerpt := regexp.MustCompile("  PODS OF[^`]*").Find(readme); excerpt == nil || !strings.Contains(out.String(), string(excerpt)) {
		t.Errorf("the README shows\n%s\nwhich the demo did not print:\n%s", excerpt, &out)
	}
}

func checkOutcome(t *testing.T, scheduler string, want podCounts, outcomes []Outcome) {
	t.Helper()
	got := podCounts{}
	for _, outcome := range outcomes {
		key := strings.TrimSpace(outcome.Workload + " " + string(outcome.State) + " " + outcome.Node)
		why := reasonsOf(outcome.Why)
		if phrase := want[key].Why; phrase != "" && strings.Contains(why, phrase) {
			why = phrase
		}
		got[key] = pods{got[key].Count + 1, why}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("under %s (-want +got):\n%s", scheduler, diff)
	}
}

func TestOutcomeTable(t *testing.T) {
	waiting := Outcome{Workload: "web", State: Pending, Why: "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint(s). " +
		"no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."}
	result := Result{
		Stock: []Outcome{waiting, {"web", Creating, "a", "no address\x1b[2J"}, waiting},
		Berth: []Outcome{{"web", Running, "b", ""}, {"web", Running, "a", ""}, {"web", Running, "b", ""}},
	}
	want := `  PODS OF             STOCK SCHEDULER                         BERTH
  web                 1 STUCK on a                            1 running on a
                        no address\x1b[2J                     2 running on b
                      2 PENDING
                        1 Insufficient cpu
                        2 node(s) had untolerated taint(s)
`
	if diff := cmp.Diff(want, outcomeTable(result).Render(text.Painter{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestStoriesByName(t *testing.T) {
	if got, err := Stories("tainted-pool"); err != nil || len(got) != 1 || got[0].Name != "tainted-pool" {
		t.Errorf("got %v, %v; want the one story", got, err)
	}
	if _, err := Stories("tainted"); err == nil || !strings.Contains(err.Error(), "tainted-pool") {
		t.Errorf("error is %v, want it to list the stories", err)
	}
}
