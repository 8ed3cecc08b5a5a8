package search_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/component-base/metrics/testutil"
	baseversion "k8s.io/component-base/version"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

func workers(count int) []runtime.Object {
	nodes := make([]runtime.Object, count)
	for i := range nodes {
		nodes[i] = kit.Node(fmt.Sprint("w", i), "16", "64Gi").Label(v1.LabelTopologyZone, fmt.Sprint("z", i%3)).Obj()
	}
	return nodes
}

func stock(tb testing.TB) *config.KubeSchedulerConfiguration {
	cfg, err := schedconfig.Stock()
	if err != nil {
		tb.Fatal(err)
	}
	return cfg
}

func TestSampleIsAsLargeAsStocks(t *testing.T) {
	for _, tc := range []struct{ nodes, pooled int }{{50, 0}, {150, 0}, {1000, 0}, {5000, 0}, {5000, 250}} {
		nodes, pod := workers(tc.nodes), kit.Pod("p", "1", "")
		for _, node := range nodes[:tc.pooled] {
			node.(*v1.Node).Labels["pool"] = "default"
			pod.NodeSelector(map[string]string{"pool": "default"})
		}
		want := kit.New(t, kit.Options{Config: stock(t)}, nodes...).Try(pod.Obj()).Scored
		if got := kit.New(t, kit.Options{}, append(nodes, kit.Pool("default", "", ""))...).Try(pod.Obj()).Scored; got != want {
			t.Errorf("%+v: scored %d nodes, and stock %d", tc, got, want)
		}
	}
}

func TestTierBeatsEverySoftPreference(t *testing.T) {
	master := kit.Master("m", "64", "256Gi").Label("fast", "yes").Obj()
	crowded := kit.Node("w", "1", "1Gi").Taints(kit.Taints("a:PreferNoSchedule")).Obj()
	pod := kit.Pod("p", "1", "1Gi").Obj()
	pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
		Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: "fast", Operator: v1.NodeSelectorOpExists}}},
	}}}}
	for _, tc := range []struct {
		options kit.Options
		want    string
	}{
		{kit.Options{}, "w"},
		{kit.Options{StockSearch: true}, "w"},
		{kit.Options{Profile: kit.WithArgs("ControlPlaneHeadroom", "use: Always")}, "m"},
	} {
		if got := kit.New(t, tc.options, master, crowded).Try(pod).Node; got != tc.want {
			t.Errorf("%+v: went to %q, want %q", tc.options, got, tc.want)
		}
	}
}

func TestNominatedNodeIsTriedFirst(t *testing.T) {
	c := kit.New(t, kit.Options{}, append(workers(1), kit.Master("m", "4", "8Gi").Obj(), kit.Node("tiny", "1m", "1Mi").Obj())...)
	for nominated, want := range map[string]string{"m": "m", "tiny": "w0", "gone": "w0"} {
		if got := c.Try(kit.Pod("p", "1", "").NominatedNodeName(nominated).Obj()).Node; got != want {
			t.Errorf("nominated to %s, went to %q, want %q", nominated, got, want)
		}
	}
}

func TestTiersHoldAmongNamedNodes(t *testing.T) {
	c := kit.New(t, kit.Options{}, append(workers(2), kit.Master("m", "64", "256Gi").Obj())...)
	pod := kit.Pod("p", "1", "").Obj()
	var terms []v1.NodeSelectorTerm
	for _, name := range []string{"m", "w1", "gone"} {
		terms = append(terms, v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{name}}}})
	}
	pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: terms}}}
	if got := c.Try(pod).Node; got != "w1" {
		t.Errorf("went to %q, want w1", got)
	}
}

func TestAWaitingPodHasEveryNodesReason(t *testing.T) {
	c := kit.New(t, kit.Options{}, append(workers(300), kit.Master("m", "32", "64Gi").Obj(),
		kit.Node("s", "64", "64Gi").Taints(kit.Taints("dedicated=search:NoSchedule")).Obj())...)
	unfit := c.Try(kit.Pod("p", "30", "").Obj()).Unfit
	const want = "0/302 nodes are available: 1 node(s) had the taint of a dedicated pool that the pod isn't in, " +
		"1 node(s) were control-plane nodes without enough headroom, 300 Insufficient cpu."
	if unfit == nil || unfit.Error() != want {
		t.Fatalf("got %v, want %s", unfit, want)
	}
	if got := slices.Sorted(maps.Keys(unfit.Diagnosis.UnschedulablePlugins)); strings.Join(got, " ") != "ControlPlaneHeadroom DedicatedPool NodeResourcesFit" {
		t.Errorf("the pod waits on the events of %v", got)
	}
}

// A nomination closes a node without moving its generation, so the batch still believes that it passes.
func TestABatchNeverOverridesAFilter(t *testing.T) {
	c := kit.New(t, kit.Options{}, kit.WithCIDRs(kit.Node("big", "64", "256Gi"), "10.0.0.0/30"), kit.Node("small", "2", "2Gi").Obj())
	pod := kit.Pod("p", "1", "1Gi").Obj()
	before := kit.Batched(t)
	for range 3 {
		if got := c.Try(pod).Node; got != "big" {
			t.Fatalf("went to %q, want big", got)
		}
	}
	if kit.Batched(t) == before {
		t.Fatal("nothing was batched")
	}
	c.Nominate(kit.Pod("next", "", "").Obj(), "big")
	if got := c.Try(pod).Node; got != "small" {
		t.Errorf("went to %q, whose only address is spoken for", got)
	}
}

// Another pod's affinity changes a node's score without moving its generation.
func TestABatchSeesNeighboursAffinity(t *testing.T) {
	c := kit.New(t, kit.Options{}, append(workers(3), kit.Node("full", "1m", "1Mi").Label(v1.LabelTopologyZone, "z2").Obj())...)
	fan := func(name string) *v1.Pod {
		return kit.Pod(name, "", "").Node("full").PodAffinityExists("star", v1.LabelTopologyZone, st.PodAffinityWithPreferredReq).Obj()
	}
	pod := kit.Pod("p", "1", "").Label("star", "yes").Obj()
	for range 3 {
		c.Try(pod)
	}
	c.Put(fan("fan"))
	if got := c.Try(pod).Node; got != "w2" {
		t.Errorf("went to %q, want w2 in the zone of the pod that wants it", got)
	}
}

// Another pod's anti-affinity closes a whole zone without moving the generations of its other nodes.
func TestABatchSeesNeighboursAntiAffinity(t *testing.T) {
	c := kit.New(t, kit.Options{}, append(workers(6), kit.Node("full", "1m", "1Mi").Label(v1.LabelTopologyZone, "z2").Obj())...)
	pod := kit.Pod("p", "1", "").Label("noisy", "yes").Obj()
	for range 3 {
		c.Try(pod)
	}
	c.Put(kit.Pod("quiet", "", "").Node("full").PodAntiAffinityExists("noisy", v1.LabelTopologyZone, st.PodAntiAffinityWithRequiredReq).Obj())
	if got := c.Try(pod).Scored; got != 4 {
		t.Errorf("%d nodes passed, want the 4 of the other zones", got)
	}
}

// The counts know nothing of nominated pods, so the stock plugins must judge a node that has one.
func TestANominatedPodsAntiAffinityHolds(t *testing.T) {
	c := kit.New(t, kit.Options{}, workers(1)...)
	pod := kit.Pod("p", "1", "").Label("noisy", "yes").PodAntiAffinityExists("noisy", v1.LabelHostname, st.PodAntiAffinityWithRequiredReq)
	for range 3 {
		c.Try(pod.Obj())
	}
	c.Nominate(kit.Pod("next", "", "").Label("noisy", "yes").Obj(), "w0")
	if unfit := c.Try(pod.Obj()).Unfit; unfit == nil || !strings.Contains(unfit.Error(), "anti-affinity") {
		t.Errorf("got %v, want a refusal for anti-affinity", unfit)
	}
}

// The counts would take the shared zone for an empty domain, and stop at one pod in each of the pool's.
func TestARequiredPoolLimitsTheDomains(t *testing.T) {
	nodes := workers(3)
	for _, node := range nodes[:2] {
		node.(*v1.Node).Labels["pool"] = "default"
	}
	c := kit.New(t, kit.Options{}, append(nodes, kit.Pool("default", v1alpha1.PlacementRequired, ""))...)
	perNode := map[string]int{}
	for i := range 6 {
		pod := kit.Pod(fmt.Sprint("p", i), "1", "").Label("app", "web")
		shapes["spread"](pod)
		bound := c.Place(pod.Obj())
		if bound == nil {
			t.Fatalf("pod %d waits: %v", i, c.Try(pod.Obj()).Unfit)
		}
		perNode[bound.Spec.NodeName]++
	}
	if want := map[string]int{"w0": 3, "w1": 3}; !maps.Equal(perNode, want) {
		t.Errorf("pods by node: got %v, want %v", perNode, want)
	}
}

func evaluations(t *testing.T, plugin, point string) float64 {
	count, err := testutil.GetCounterMetricValue(metrics.PluginEvaluationTotal.WithLabelValues(plugin, point, "berth"))
	if err != nil {
		t.Fatal(err)
	}
	return count
}

// What makes Berth fast is work left undone, which can be counted where time can't be trusted.
func TestAReplicaCostsAFewFilters(t *testing.T) {
	for _, emulated := range []string{"1.34", baseversion.DefaultKubeBinaryVersion} {
		t.Run(emulated, func(t *testing.T) {
			featuregatetesting.SetFeatureGateEmulationVersionDuringTest(t, utilfeature.DefaultFeatureGate, version.MustParse(emulated))
			for name, shape := range shapes {
				c, replica := crowded(t, kit.Options{}, 90, name == "overflow", shape)
				for i := range 3 {
					c.Place(replica(i))
				}
				filtered, recounted := evaluations(t, "NodeResourcesFit", metrics.Filter), evaluations(t, "InterPodAffinity", metrics.PreFilter)
				for i := 3; i < 33; i++ {
					if c.Place(replica(i)) == nil {
						t.Fatalf("%s: replica %d fits nowhere", name, i)
					}
				}
				filtered, recounted = evaluations(t, "NodeResourcesFit", metrics.Filter)-filtered, evaluations(t, "InterPodAffinity", metrics.PreFilter)-recounted
				// A slow run may outlast a batch, and filter every node once more.
				if filtered > 30*2+2*90 || recounted > 0 {
					t.Errorf("%s: 30 replicas on 90 nodes took %v filterings and %v recounts", name, filtered, recounted)
				}
			}
		})
	}
}

func TestAFullTierOpensAtOnce(t *testing.T) {
	filler := kit.Pod("filler", "16", "").Node("w0").Obj()
	c := kit.New(t, kit.Options{}, append(workers(1), kit.Master("m", "64", "256Gi").Obj(), filler)...)
	pod := kit.Pod("p", "1", "1Gi").Obj()
	for range 3 {
		if got := c.Try(pod).Node; got != "m" {
			t.Fatalf("went to %q, want m", got)
		}
	}
	c.Remove(filler)
	if got := c.Try(pod).Node; got != "w0" {
		t.Errorf("went to %q, want w0, which has room now", got)
	}
}

func TestReplicasSpreadAsUnderStock(t *testing.T) {
	web := kit.ReplicaSet("web")
	spread := func(options kit.Options) (most, skew int) {
		c := kit.New(t, options, append(workers(900), web)...)
		perNode, perZone := map[string]int{}, map[string]int{}
		for i := range 540 {
			node := c.Place(kit.Of("ReplicaSet", web, kit.Pod(fmt.Sprint("p", i), "100m", "128Mi")).Obj()).Spec.NodeName
			info, err := c.Profile.SnapshotSharedLister().NodeInfos().Get(node)
			if err != nil {
				t.Fatal(err)
			}
			perNode[node]++
			perZone[info.Node().Labels[v1.LabelTopologyZone]]++
		}
		zones := slices.Collect(maps.Values(perZone))
		return slices.Max(slices.Collect(maps.Values(perNode))), slices.Max(zones) - slices.Min(zones)
	}
	wantMost, wantSkew := spread(kit.Options{Config: stock(t)})
	if most, skew := spread(kit.Options{}); most > wantMost || skew > wantSkew {
		t.Errorf("most on a node %d and zone skew %d; stock has %d and %d", most, skew, wantMost, wantSkew)
	}
}

func TestTiesFollowTheScoringStrategy(t *testing.T) {
	for strategy, wantNodes := range map[string]int{
		"type: LeastAllocated": 6,
		"type: MostAllocated":  1,
		"type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}": 1,
		"type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{utilization: 0, score: 10}, {utilization: 100, score: 0}]}": 6,
	} {
		// BalancedAllocation would settle these by its rounding.
		c := kit.New(t, kit.Options{Profile: `{plugins: {multiPoint: {disabled: [{name: NodeResourcesBalancedAllocation}]}},
  pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {` + strategy + `}}}]}`}, workers(6)...)
		used := map[string]bool{}
		for i := range 6 {
			used[c.Place(kit.Pod(fmt.Sprint("p", i), "1m", "1Mi").Obj()).Spec.NodeName] = true
		}
		if len(used) != wantNodes {
			t.Errorf("%s: six tiny pods took %d nodes, want %d", strategy, len(used), wantNodes)
		}
	}
}

// Three fewer nodes than ten samples, in three zones, is where the first of equals would favour one zone.
func TestBarePodsFavourNoZone(t *testing.T) {
	c := kit.New(t, kit.Options{Profile: "{percentageOfNodesToScore: 1}"}, workers(997)...)
	perZone := map[int]int{}
	for i := range 900 {
		number, err := strconv.Atoi(c.Try(kit.Pod(fmt.Sprint("p", i), "1", "4Gi").Obj()).Node[1:])
		if err != nil {
			t.Fatal(err)
		}
		perZone[number%3]++
	}
	if counts := slices.Collect(maps.Values(perZone)); len(counts) != 3 || slices.Max(counts)-slices.Min(counts) > 60 {
		t.Errorf("pods by zone: %v", perZone)
	}
}
