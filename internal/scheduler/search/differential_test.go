package search_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

// dice makes random nodes and pods that no rule of Berth's bears on.
type dice struct{ kit.Dice }

func newDice(seed, stream int) dice {
	return dice{kit.Dice{Rand: rand.New(rand.NewPCG(uint64(seed), uint64(stream)))}}
}

func (d dice) nodes(count int) []runtime.Object {
	nodes := make([]runtime.Object, count)
	for i := range nodes {
		node := kit.Node(fmt.Sprint("w", i), d.Pick("1", "2", "4"), d.Pick("2Gi", "8Gi")).
			Label(v1.LabelTopologyZone, d.Pick("a", "b", "c")).Label("rack", d.Pick("a", "b")).Label("disk", d.Pick("ssd", "hdd")).Unschedulable(d.OneIn(20))
		if d.OneIn(8) {
			node.Taints(kit.Taints("flaky=yes:" + d.Pick("NoSchedule", "NoExecute", "PreferNoSchedule")))
		}
		nodes[i] = node.Obj()
	}
	return nodes
}

func (d dice) pod(name string, nodes int) *v1.Pod {
	app := d.Pick("web", "db", "cache")
	pod := kit.Pod(name, d.Pick("", "500m", "1500m", "3", "5"), d.Pick("", "1Gi", "4Gi")).Label("app", app)
	someNode := func() string { return fmt.Sprint("w", d.IntN(nodes+1)) }
	switch d.IntN(12) {
	case 0:
		pod.NodeSelector(map[string]string{"disk": d.Pick("ssd", "tape")})
	case 1:
		pod.Toleration("flaky")
	case 2:
		pod.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80, ContainerPort: 80}}
	case 3:
		pod.PodAntiAffinityIn("app", d.Pick(v1.LabelHostname, v1.LabelTopologyZone), []string{"db"}, st.PodAntiAffinityWithRequiredReq)
	case 4:
		pod.SpreadConstraint(1, v1.LabelTopologyZone, v1.DoNotSchedule, st.MakeLabelSelector().Label("app", app).Obj(), nil, nil, nil, nil)
	case 5:
		var terms []v1.NodeSelectorTerm
		for range 3 {
			terms = append(terms, v1.NodeSelectorTerm{MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{someNode()}}}})
		}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{NodeSelectorTerms: terms}}}
	case 6:
		pod.NominatedNodeName(someNode())
	case 7:
		if d.OneIn(3) {
			pod.PVC("missing")
		}
	}
	return pod.Obj()
}

// scoreLog collects what either search logs of its scores, by node and plugin.
type scoreLog struct {
	scores map[string]map[string]int64
}

func (scoreLog) Init(logr.RuntimeInfo)            {}
func (scoreLog) Error(error, string, ...any)      {}
func (scoreLog) Enabled(level int) bool           { return level == 10 }
func (l scoreLog) WithName(string) logr.LogSink   { return l }
func (l scoreLog) WithValues(...any) logr.LogSink { return l }

func (l scoreLog) Info(_ int, message string, pairs ...any) {
	if message != "Plugin scored node for pod" {
		return
	}
	plugin, node, score := pairs[3].(string), pairs[5].(string), pairs[7].(int64)
	if l.scores[node] == nil {
		l.scores[node] = map[string]int64{}
	}
	// Only kube-scheduler's search needs the score for a node's tier.
	if score != 0 && plugin != "DedicatedPool" && plugin != "ControlPlaneHeadroom" {
		l.scores[node][plugin] = score
	}
}

// verdict is what two searches must agree on.
type verdict struct {
	Fitting  []string
	Scores   map[string]map[string]int64
	Message  string
	Plugins  []string
	Statuses map[string]string
}

func judge(c *kit.Cluster, pod *v1.Pod) (verdict, string) {
	quiet, log := c.Ctx, scoreLog{scores: map[string]map[string]int64{}}
	c.Ctx = klog.NewContext(quiet, logr.New(log))
	defer func() { c.Ctx = quiet }()
	outcome := c.Try(pod)
	if outcome.Unfit == nil {
		return verdict{Fitting: sets.List(sets.KeySet(log.scores).Insert(outcome.Node)), Scores: log.scores}, outcome.Node
	}
	diagnosis := outcome.Unfit.Diagnosis
	refused := verdict{Message: outcome.Unfit.Error(), Plugins: sets.List(diagnosis.UnschedulablePlugins), Statuses: map[string]string{}}
	for _, info := range c.Snapshot() {
		status := diagnosis.NodeToStatus.Get(info.Node().Name)
		refused.Statuses[info.Node().Name] = fmt.Sprint(status.Code(), status.Plugin(), status.Reasons())
	}
	return refused, ""
}

// twins returns Berth's search and kube-scheduler's over the same plugins and nodes. kube-scheduler's is given no
// signatures, since its batches stop at the first node that fits.
func twins(t *testing.T, profile string, nodes []runtime.Object) (berth, stock *kit.Cluster) {
	return kit.New(t, kit.Options{Profile: profile}, nodes...), kit.New(t, kit.Options{Profile: profile, StockSearch: true, Unbatched: true}, nodes...)
}

func TestSearchAgreesWithStocks(t *testing.T) {
	placed, refused := 0, 0
	for seed, size := range []int{1, 2, 5, 5, 20, 20, 60, 99, 250} {
		d := newDice(seed, 1)
		berth, stock := twins(t, "{percentageOfNodesToScore: 100}", d.nodes(size))
		for i := range 200 {
			pod := d.pod(fmt.Sprint("p", i), size)
			got, node := judge(berth, pod)
			want, _ := judge(stock, pod)
			if !reflect.DeepEqual(want, got) {
				t.Fatalf("seed %d, pod %d (-stock +berth):\n%s\n%v", seed, i, cmp.Diff(want, got), pod.Spec)
			}
			if node == "" {
				refused++
				continue
			}
			placed++
			pod.Spec.NodeName = node
			berth.Put(pod)
			stock.Put(pod)
		}
	}
	if min(placed, refused) < 300 {
		t.Errorf("%d pods were placed and %d refused: too few of one kind", placed, refused)
	}
}

// Replicas of a few workloads are batched, and judged by counts, while pods and nodes come, go and are relabelled.
func TestShortcutsAgreeWithStock(t *testing.T) {
	placed, refused, before := 0, 0, kit.Batched(t)
	for seed := range 10 {
		d := newDice(seed, 3)
		nodes := d.nodes(20)
		berth, stock := twins(t, "{}", nodes)
		put := func(object runtime.Object) { berth.Put(object); stock.Put(object) }
		remove := func(object runtime.Object) { berth.Remove(object); stock.Remove(object) }
		workloads := make([]*v1.Pod, 8)
		for i := range workloads {
			workloads[i] = d.SocialPod("")
			workloads[i].Spec.Containers = kit.Pod("", d.Pick("100m", "1500m"), "").Spec.Containers
		}
		// These two shapes are left to the stock plugins.
		workloads[0].Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{MatchLabels: workloads[0].Labels}, NodeTaintsPolicy: new(v1.NodeInclusionPolicyHonor),
		}}
		workloads[1].Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = slices.Repeat([]v1.WeightedPodAffinityTerm{{
			Weight: 1, PodAffinityTerm: v1.PodAffinityTerm{TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{}},
		}}, 65)
		var bound []*v1.Pod
		for step := range 300 {
			switch i := d.IntN(len(nodes)); {
			case d.OneIn(15):
				if d.OneIn(2) {
					remove(nodes[i])
					berth.Try(kit.Pod("between", "", "").Obj())
				}
				nodes[i] = d.nodes(i + 1)[i]
				put(nodes[i])
			case d.IntN(50) < len(bound):
				remove(bound[0])
				bound = bound[1:]
			}
			pod := workloads[d.IntN(len(workloads))].DeepCopy()
			pod.Name, pod.UID = fmt.Sprint("p", step), types.UID(fmt.Sprint("p", step))
			got, node := judge(berth, pod)
			want, _ := judge(stock, pod)
			if !reflect.DeepEqual(want, got) {
				t.Fatalf("seed %d, step %d (-stock +berth):\n%s\n%v", seed, step, cmp.Diff(want, got), pod)
			}
			if node == "" {
				refused++
				continue
			}
			placed++
			pod.Spec.NodeName, bound = node, append(bound, pod)
			put(pod)
		}
	}
	if batched := kit.Batched(t) - before; min(placed, refused) < 300 || batched < 500 {
		t.Errorf("%d pods were placed, %v of them in batches, and %d refused: too few of one kind", placed, batched, refused)
	}
}

// Which nodes are in one of kube-scheduler's samples depends on its workers' timing, but not how many, nor that a few
// samples reach them all.
func TestSamplesCoverTheNodesAsStocksDo(t *testing.T) {
	for seed, size := range []int{300, 700, 1500} {
		berth, stock := twins(t, "{percentageOfNodesToScore: 10}", newDice(seed, 2).nodes(size))
		pod := kit.Pod("p", "1500m", "").Obj()
		ours, theirs := sets.New[string](), sets.New[string]()
		for round := range 60 {
			got, _ := judge(berth, pod)
			want, _ := judge(stock, pod)
			if len(got.Fitting) != len(want.Fitting) {
				t.Fatalf("%d nodes: a sample has %d, and stock's %d", size, len(got.Fitting), len(want.Fitting))
			}
			if round < size/len(got.Fitting) {
				ours.Insert(got.Fitting...)
			}
			theirs.Insert(want.Fitting...)
		}
		if missed := theirs.Difference(ours); missed.Len() > 0 {
			t.Errorf("%d nodes: one turn never scored %v", size, slices.Sorted(maps.Keys(missed)))
		}
	}
}

func TestOtherListsLeaveAPoolsRotationAlone(t *testing.T) {
	nodes := workers(300)
	for i, node := range nodes[:253] {
		node.(*v1.Node).Labels["pool"] = map[bool]string{true: "big", false: "small"}[i < 250]
	}
	named := kit.Pod("named", "1", "").Namespace("big").NodeAffinityIn("metadata.name", []string{"w7"}, st.NodeSelectorTypeMatchFields).Obj()
	for name, between := range map[string]*v1.Pod{"a small pool's pod": kit.Pod("s", "1", "").Namespace("small").Obj(), "a pod that names its node": named} {
		c := kit.New(t, kit.Options{}, append(nodes, kit.Team("big"), kit.Team("small"), kit.Pool("big", "", ""), kit.Pool("small", "", ""))...)
		scored := sets.New[string]()
		for range 2 {
			got, _ := judge(c, kit.Pod("b", "1", "").Namespace("big").Obj())
			scored.Insert(got.Fitting...)
			if c.Try(between).Node == "" {
				t.Fatalf("%s fits nowhere", name)
			}
		}
		if scored.Len() != 250 {
			t.Errorf("with %s between them, two samples of 144 reached %d of the pool's 250 nodes", name, scored.Len())
		}
	}
}
