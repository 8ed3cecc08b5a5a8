package counts_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/counts"
	kit "berth.dev/berth/test/schedtest"
)

// stockPlugin is either of the plugins that the counts stand in for.
type stockPlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PreScorePlugin
	fwk.ScorePlugin
}

// view is either of the counts' answers.
type view interface {
	Fits(position int32) bool
	Score(candidates []int32, scores []int64) bool
}

// world is a cluster that keeps changing, and an index that follows it.
type world struct {
	*testing.T
	kit.Dice
	cluster *kit.Cluster
	args    config.InterPodAffinityArgs
	index   counts.Index
	nodes   map[string]*v1.Node
	pods    []*v1.Pod
	// telling counts, by plugin and extension point, the answers that differed from node to node.
	telling map[string]int
}

func newWorld(t *testing.T, seed uint64, telling map[string]int) *world {
	w := &world{T: t, Dice: kit.Dice{Rand: rand.New(rand.NewPCG(seed, 0))}, nodes: map[string]*v1.Node{}, telling: telling}
	w.args = config.InterPodAffinityArgs{HardPodAffinityWeight: int32(seed % 3 * 20), IgnorePreferredTermsOfExistingPods: seed%4 == 1}
	w.cluster = kit.New(t, kit.Options{Profile: kit.WithArgs(names.InterPodAffinity, fmt.Sprintf(
		"hardPodAffinityWeight: %d, ignorePreferredTermsOfExistingPods: %t", w.args.HardPodAffinityWeight, w.args.IgnorePreferredTermsOfExistingPods))})
	return w
}

func (w *world) change(step int, oddHostnames bool) {
	name := fmt.Sprint("n", w.IntN(14))
	switch node := w.nodes[name]; {
	case node == nil || w.OneIn(12):
		fresh := kit.Node(name, "4", "8Gi").Label("disk", w.Pick("ssd", "hdd"))
		for _, key := range []string{v1.LabelTopologyZone, "rack"} {
			if !w.OneIn(6) {
				fresh.Label(key, w.Pick("a", "a", "b", "b", "c", ""))
			}
		}
		if oddHostnames && w.OneIn(8) {
			fresh.Label(v1.LabelHostname, "twin")
		} else if oddHostnames && w.OneIn(8) {
			delete(fresh.Labels, v1.LabelHostname)
		}
		w.nodes[name] = fresh.Obj()
		w.cluster.Put(fresh.Obj())
	case w.OneIn(25):
		// Its pods stay in the cache, and count again if it comes back.
		delete(w.nodes, name)
		w.cluster.Remove(node)
	case w.OneIn(25):
		w.cluster.Put(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.Namespace(), Labels: map[string]string{"team": w.Pick("red", "blue")}}})
	case w.IntN(60) < len(w.pods):
		i := w.IntN(len(w.pods))
		w.cluster.Remove(w.pods[i])
		if w.OneIn(2) {
			w.pods = slices.Delete(w.pods, i, i+1)
			break
		}
		w.pods[i] = w.pods[i].DeepCopy()
		w.pods[i].Labels["app"] = w.App()
		if w.OneIn(3) {
			w.pods[i].DeletionTimestamp = &metav1.Time{}
		}
		w.cluster.Put(w.pods[i])
	default:
		pod := w.SocialPod(fmt.Sprint("p", step))
		pod.Spec.NodeName = name
		w.pods = append(w.pods, pod)
		w.cluster.Put(pod)
	}
}

// compare checks the counts' answers for a pod against one plugin's: on every node, and for a random sample.
func (w *world) compare(name string, pod *v1.Pod, nodes []fwk.NodeInfo, ours view) {
	stock, _ := plugin.Named[stockPlugin](w.cluster.Profile, name)
	ctx, state := w.cluster.Ctx, framework.NewCycleState()
	_, filters := stock.PreFilter(ctx, state, pod, nodes)
	var sample []int32
	fitting := 0
	for position, info := range nodes {
		want := filters.IsSkip() || stock.Filter(ctx, state, pod, info).IsSuccess()
		if got := ours.Fits(int32(position)); got != want {
			w.Fatalf("%s passes %v: %t, and the counts say %t, for\n%v", name, info.Node().Labels, want, got, pod)
		}
		if want {
			fitting++
		}
		if !w.OneIn(3) {
			sample = append(sample, int32(position))
		}
	}
	if fitting > 0 && fitting < len(nodes) {
		w.telling[name+" Filter"]++
	}

	candidates := w.index.Sample(sample)
	want, got := make([]int64, len(sample)), make([]int64, len(sample))
	if status := stock.PreScore(ctx, state, pod, candidates); !status.IsSkip() {
		list := make(fwk.NodeScoreList, len(sample))
		for i, info := range candidates {
			list[i].Name = info.Node().Name
			list[i].Score, _ = stock.Score(ctx, state, pod, info)
		}
		if status := stock.ScoreExtensions().NormalizeScore(ctx, state, pod, list); !status.IsSuccess() {
			w.Fatal(status)
		}
		for i := range list {
			want[i] = list[i].Score
		}
	}
	if ours.Score(sample, got); !slices.Equal(got, want) {
		w.Fatalf("%s scores %v, and the counts %v, for\n%v", name, want, got, pod)
	}
	if len(slices.Compact(slices.Sorted(slices.Values(want)))) > 2 {
		w.telling[name+" Score"]++
	}
}

func TestAnswersEqualStocksAsTheClusterChanges(t *testing.T) {
	telling := map[string]int{}
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			// With this gate the search uses the counts only while each node has a hostname of its own.
			byNode := seed >= 10
			featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.InterPodAffinityHostnameFastPath, byNode)
			w := newWorld(t, seed, telling)
			for step := range 700 {
				for again := range 1 + w.IntN(3) {
					w.change(3*step+again, !byNode)
				}
				nodes, pod := w.cluster.Snapshot(), w.SocialPod("new")
				w.index.Update(framework.NewCycleState(), nodes)
				affinity, coversAffinity := w.index.Affinity(pod, &w.args, w.cluster.Profile.SharedInformerFactory().Core().V1().Namespaces().Lister())
				spread, coversSpread := w.index.Spread(pod)
				if !coversAffinity || !coversSpread || (byNode && !w.index.UniqueHostnames()) {
					t.Fatalf("the counts don't cover\n%v", pod)
				}
				w.compare(names.InterPodAffinity, pod, nodes, affinity)
				w.compare(names.PodTopologySpread, pod, nodes, spread)
			}
		})
	}
	if len(telling) < 4 || slices.Min(slices.Collect(maps.Values(telling))) < 500 {
		t.Errorf("too few answers could tell the counts from stock: %v", telling)
	}
}

// A pod group's cycle adds a pod to the snapshot and takes it back, and the node's generation stays as it was.
func TestAPodGroupsCycleIsCountedAndForgotten(t *testing.T) {
	c := kit.New(t, kit.Options{}, kit.Node("a", "4", "8Gi").Obj())
	var index counts.Index
	nodes, grouped := c.Snapshot(), framework.NewCycleState()
	grouped.SetPodGroupSchedulingCycle(framework.NewCycleState())
	mutated := nodes[0].Snapshot().(*framework.NodeInfo)
	mutated.AddPod(kit.Pod("p", "", "").Node("a").Obj())
	mutated.Generation = nodes[0].GetGeneration()

	var got []int32
	for _, cycle := range []struct {
		state *framework.CycleState
		node  fwk.NodeInfo
	}{{framework.NewCycleState(), nodes[0]}, {grouped, mutated}, {framework.NewCycleState(), nodes[0]}} {
		index.Update(cycle.state, []fwk.NodeInfo{cycle.node})
		got = append(got, index.Pods(0))
	}
	if want := []int32{0, 1, 0}; !slices.Equal(got, want) {
		t.Errorf("before, in and after the group's cycle the node had %v pods, want %v", got, want)
	}
}
