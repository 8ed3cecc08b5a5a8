package kubectl

import (
	"fmt"
	"strings"
	"testing"
)

const searchNamespace = "{apiVersion: v1, kind: Namespace, metadata: {name: search, labels: {team: search}}}"

// lentPool is the node s, in a pool for the namespace search with this in its spec, and two borrowers that fill it.
func lentPool(spec string, more ...string) string {
	return documents(append([]string{
		searchNamespace, node("name: s, labels: {pool: search}", ""),
		fmt.Sprintf(`{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: search}, spec: {nodeSelector: {matchLabels: {pool: search}},
  members: [{namespaceSelector: {matchLabels: {team: search}}}], outsiders: LastResort, %s}}`, spec),
		pod("name: build-1, labels: {app: build}", "2", "schedulerName: berth, nodeName: s"),
		pod("name: build-2, labels: {app: build}", "2", "schedulerName: berth, nodeName: s"),
	}, more...)...)
}

func TestLending(t *testing.T) {
	indexer := func(name, spec string) string {
		return pod("name: "+name+", namespace: search", "2", "schedulerName: berth, "+spec)
	}
	outsider := pod("name: p", "1", "schedulerName: berth")
	budget := func(allowed int) string {
		return fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: builds}, spec: {selector: {matchLabels: {app: build}}}, status: {disruptionsAllowed: %d}}`, allowed)
	}
	const explainMember = "explain -n search -f -"
	for _, test := range []struct {
		name, command, stdin string
		wantCode             int
		want                 []string
	}{
		{"a member reclaims before it spills", explainMember, lentPool("lending: {}", worker, indexer("a", "")), 0, []string{"fits on s by taking its pool back from default/build-"}},
		{"a pool with no terms", explainMember, lentPool("", indexer("a", "")), 1,
			[]string{"is lent to default/build-1 and default/build-2", `{"spec":{"lending":{"reclaim":"Always"}}}`}},
		{"a member that has spilled", "explain a -n search -f -", lentPool("", worker, indexer("a", "nodeName: worker")), 0,
			[]string{"s is lent to default/build-1 and default/build-2", "set lending on pool search"}},
		{"a budget with nothing left", explainMember, lentPool("lending: {}", budget(0), indexer("a", "")), 1, []string{"disruption budget default/builds"}},
		{"a budget for one of two", explainMember, lentPool("lending: {}", budget(1), indexer("a", ""), indexer("b", "")), 1,
			[]string{"disruption budget default/builds", "taking its pool back"}},
		{"a member that never preempts", explainMember, lentPool("lending: {}", indexer("a", "preemptionPolicy: Never")), 1, []string{"preemptionPolicy: Never evicts no borrower"}},
		{"an outsider that may not borrow", "explain p -f -", lentPool("lending: {borrowers: []}", node("name: t, labels: {pool: search}", ""), outsider), 1,
			[]string{"lends to no one", `"kubernetes.io/metadata.name":"default"`}},
		{"an outsider past the share", "explain p -f -", lentPool("lending: {maxPercent: 20}", node("name: t, labels: {pool: search}", ""), outsider), 1,
			[]string{"800m left of the 800m (20%) that pool search lends", `{"maxPercent":25}`}},
		{"what is lent", "pools -f -", lentPool("lending: {maxPercent: 50}"), 0,
			[]string{"up to 50% of each node to anyone, and takes it back", "4 CPU and 0 of memory to default (2 pods)"}},
		{"and to whom", "pools search -f -", lentPool(""), 0, []string{"does not take it back", "LENT TO"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, code := run(t, test.command, test.stdin)
			for _, want := range test.want {
				if code != test.wantCode || !strings.Contains(got, want) {
					t.Errorf("want exit code %d and %q, got %d and:\n%s", test.wantCode, want, code, got)
				}
			}
		})
	}
}

func TestAuditAdoptsATaint(t *testing.T) {
	const pool = "{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: gpu}, spec: {nodeSelector: {matchLabels: {pool: gpu}}}}"
	for taint, want := range map[string]bool{
		"key: nvidia.com/gpu, value: present, effect: NoSchedule":           true,
		"key: nvidia.com/gpu, value: present, effect: NoExecute":            false,
		"key: node.kubernetes.io/memory-pressure, effect: NoSchedule":       false,
		"key: node.cilium.io/agent-not-ready, effect: NoSchedule":           false,
		"key: ToBeDeletedByClusterAutoscaler, value: x, effect: NoSchedule": false,
	} {
		got, _ := run(t, "audit -f -", documents(pool, worker, node("name: g, labels: {pool: gpu}", "taints: [{"+taint+"}]")))
		if adopts := strings.Contains(got, `{"spec":{"taint":`); adopts != want || strings.Contains(got, "kubectl taint node g") == want {
			t.Errorf("%s: want it adopted in place of a second taint: %v, got:\n%s", taint, want, got)
		}
	}
}

// Once the suggested pools exist, each pod that used a taint is a member, and nothing is left to suggest.
func TestSuggestedPoolsFit(t *testing.T) {
	const tainted = " -f testdata/tainted.yaml"
	suggested, _ := run(t, "pools --suggest"+tainted, "")
	suggested = suggested[strings.Index(suggested, "---"):]
	if got, _ := run(t, "pools --suggest -f -"+tainted, suggested); !strings.Contains(got, "nothing to suggest") {
		t.Errorf("a second run suggests:\n%s", got)
	}
	if got, _ := run(t, "audit -f -"+tainted, suggested); strings.Contains(got, "pool") {
		t.Errorf("audit finds fault with the pools:\n%s", got)
	}
}
