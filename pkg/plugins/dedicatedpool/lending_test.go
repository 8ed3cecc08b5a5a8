package dedicatedpool_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	kit "berth.dev/berth/test/schedtest"
)

// lending returns the pool search on these terms, with its node n of 4 CPUs and 8Gi.
func lending(terms v1alpha1.Lending, objects ...runtime.Object) []runtime.Object {
	return append([]runtime.Object{kit.Team("search"), kit.Lender("search", terms), inPool().Obj()}, objects...)
}

func borrower(name, cpu string) *st.PodWrapper { return kit.Pod(name, cpu, "").Node("n") }
func indexer(cpu string) *st.PodWrapper        { return kit.Pod("indexer", cpu, "").Namespace("search") }

var half = v1alpha1.Lending{MaxPercent: new(int32(50))}

func TestFilterLending(t *testing.T) {
	const never, notNow, full = fwk.UnschedulableAndUnresolvable, fwk.Unschedulable, "dedicated pool that has too little left"
	logs := kit.DaemonSet("logs", nil)
	forCI := v1alpha1.Lending{Borrowers: []v1alpha1.Member{{NamespaceSelector: kit.Selector("team=ci")}}}
	build := func(cpu, memory string) *v1.Pod { return kit.Pod("build", cpu, memory).Obj() }
	kit.RunFilterCases(t, dedicatedpool.Name, []kit.FilterCase{
		{Name: "a borrower", Objects: lending(forCI, kit.Team("ci"), inPool().Taints(kit.Taints(ownTaint)).Obj()), Pod: outsider().Namespace("ci").Obj()},
		{Name: "another outsider", Objects: lending(forCI), Pod: outsider().Obj(), WantCode: never, WantReason: "dedicated pool that doesn't admit"},
		{Name: "up to the share", Objects: lending(half, borrower("a", "1").Obj()), Pod: build("1", "4Gi")},
		{Name: "past it", Objects: lending(half, borrower("a", "1").Obj()), Pod: build("1001m", ""), WantCode: notNow, WantReason: full},
		{Name: "once a borrower is preempted", Objects: lending(half, borrower("a", "2").Obj()), Pod: build("2", ""), Evicted: []string{"a"}},
		{Name: "more memory than is ever lent", Objects: lending(half), Pod: build("", "5Gi"), WantCode: never, WantReason: full},
		{Name: "a huge request", Objects: lending(half), Pod: build("1e10000000", ""), WantCode: never, WantReason: full},
		{Name: "another scheduler's outsider counts", Objects: lending(half, borrower("a", "2").SchedulerName("other").Obj()), Pod: build("1", ""), WantCode: notNow, WantReason: full},
		{Name: "so does a nominated one", Objects: lending(half), Nominated: kit.Pod("a", "2", "").Obj(), Pod: build("1", ""), WantCode: notNow, WantReason: full},
		{Name: "members and daemons don't", Pod: build("2", ""),
			Objects: lending(half, logs, kit.Of("DaemonSet", logs, borrower("d", "1")).Obj(), indexer("1").Node("n").Obj())},
		{Name: "members have no limit", Objects: lending(half), Pod: indexer("4").Obj()},
		{Name: "priority does not take the room that a member made", Objects: lending(v1alpha1.Lending{}), Nominated: indexer("4").Obj(),
			Pod: kit.Pod("urgent", "1", "").Priority(1000).Obj(), WantCode: never, WantReason: "member is waiting"},
		{Name: "another member may share it", Objects: lending(v1alpha1.Lending{}), Nominated: indexer("3").Obj(), Pod: member().Obj()},
	})
}

func TestHintsForTheShare(t *testing.T) {
	c := kit.New(t, kit.Options{}, lending(half, kit.Node("w", "4", "8Gi").Obj())...)
	for _, tc := range []struct {
		name          string
		pod           *st.PodWrapper
		before, after *v1.Pod
		want          bool
	}{
		{"a borrower goes", outsider(), borrower("a", "1").Obj(), nil, true},
		{"a member goes", outsider(), indexer("1").Node("n").Obj(), nil, false},
		{"a pod goes elsewhere", outsider(), borrower("a", "1").Node("w").Obj(), nil, false},
		{"a member has no share to wait for", member(), borrower("a", "1").Obj(), nil, false},
	} {
		if got := kit.Retries(c, dedicatedpool.Name, tc.pod.Obj(), tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
	larger := kit.Node("n", "8", "8Gi").Label("pool", "search").Obj()
	if !kit.Retries(c, dedicatedpool.Name, outsider().Obj(), inPool().Obj(), larger) {
		t.Error("an outsider is not retried when the node, and so its share, grows")
	}
}

func TestGauges(t *testing.T) {
	c := kit.New(t, kit.Options{}, lending(half, kit.Node("w", "4", "8Gi").Obj(), kit.Pool("empty", "", ""),
		kit.Pod("a", "1", "1Gi").Node("n").Obj(), borrower("b", "500m").SchedulerName("other").Obj(),
		indexer("2").Node("n").Obj(), member().Node("w").Obj())...)
	samples := plugin.All[plugin.ClusterReader](c.Profile)[0].ReadCluster(c.Ctx).Samples
	reader, _ := plugin.Named[plugin.NodeReader](c.Profile, dedicatedpool.Name)
	for _, info := range c.Snapshot() {
		samples = append(samples, reader.ReadNode(c.Ctx, info).Samples...)
	}
	got := map[string]map[string]float64{"search": {}, "empty": {}}
	for _, sample := range samples {
		if len(sample.Labels) > 0 {
			got[sample.Labels[0]][sample.Gauge.Name] += sample.Value
		}
	}
	want := map[string]map[string]float64{"empty": {}, "search": {
		"berth_pool_allocatable_cpu_cores": 4, "berth_pool_allocatable_memory_bytes": 8 << 30,
		"berth_pool_requested_cpu_cores": 3.5, "berth_pool_requested_memory_bytes": 1 << 30,
		"berth_pool_lent_cpu_cores": 1.5, "berth_pool_lent_memory_bytes": 1 << 30,
		"berth_pool_borrower_pods": 1, "berth_pool_spilled_pods": 1,
	}}
	for name := range want["search"] {
		want["empty"][name] = 0
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
