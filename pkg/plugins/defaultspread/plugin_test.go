package defaultspread_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/pkg/plugins/defaultspread"
	kit "berth.dev/berth/test/schedtest"
)

// scores returns one plugin's weighted scores for the named nodes. It is empty if the plugin skips the pod.
func scores(t *testing.T, c *kit.Cluster, plugin string, pod *v1.Pod, nodes []string) map[string]int64 {
	t.Helper()
	candidates := slices.DeleteFunc(slices.Clone(c.Snapshot()), func(info fwk.NodeInfo) bool { return !slices.Contains(nodes, info.Node().Name) })
	state := framework.NewCycleState()
	c.Profile.RunPreFilterPlugins(c.Ctx, state, pod)
	if status := c.Profile.RunPreScorePlugins(c.Ctx, state, pod, candidates); !status.IsSuccess() {
		t.Fatal(status)
	}
	all, status := c.Profile.RunScorePlugins(c.Ctx, state, pod, candidates)
	if !status.IsSuccess() {
		t.Fatal(status)
	}
	byNode := map[string]int64{}
	for _, node := range all {
		for _, score := range node.Scores {
			if score.Name == plugin {
				byNode[node.Name] = score.Score
			}
		}
	}
	return byNode
}

func TestScoresEqualStockAsTheClusterChanges(t *testing.T) {
	stockConfig, err := schedconfig.Stock()
	if err != nil {
		t.Fatal(err)
	}
	web, db := kit.ReplicaSet("web"), kit.ReplicaSet("db")
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		stock, berth := kit.New(t, kit.Options{Config: stockConfig}, web, db), kit.New(t, kit.Options{}, web, db)
		nodes, varied := map[string]*v1.Node{}, 0
		var bound []*v1.Pod
		for step := range 400 {
			name := fmt.Sprint("n", random.IntN(25))
			replica := kit.Of("ReplicaSet", []*appsv1.ReplicaSet{web, db}[random.IntN(2)], kit.Pod(fmt.Sprint("p", step), "", ""))
			switch node := nodes[name]; {
			case node == nil || random.IntN(10) == 0:
				fresh := kit.Node(name, "4", "8Gi").Label("disk", []string{"ssd", "hdd"}[random.IntN(2)])
				if zone := random.IntN(4); zone > 0 {
					fresh.Label(v1.LabelTopologyZone, fmt.Sprint("z", zone))
				}
				if random.IntN(10) == 0 {
					delete(fresh.Labels, v1.LabelHostname)
				}
				nodes[name] = fresh.Obj()
				stock.Put(fresh.Obj())
				berth.Put(fresh.Obj())
			case random.IntN(20) == 0:
				delete(nodes, name)
				stock.Remove(node)
				berth.Remove(node)
			case len(bound) > 0 && random.IntN(4) == 0:
				stock.Remove(bound[0])
				berth.Remove(bound[0])
				bound = bound[1:]
			default:
				pod := replica.DeepCopy()
				pod.Spec.NodeName = name
				switch random.IntN(8) {
				case 0:
					pod.Namespace = "other"
				case 1:
					pod.DeletionTimestamp = &pod.CreationTimestamp
				}
				bound = append(bound, pod)
				stock.Put(pod)
				berth.Put(pod)
			}

			switch random.IntN(6) {
			case 0:
				replica.NodeSelector(map[string]string{"disk": "ssd"})
			case 1:
				replica.NodeAffinityIn("disk", []string{"hdd"}, st.NodeSelectorTypeMatchExpressions)
			case 2:
				replica.OwnerReferences = nil
			}
			sample := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(string) bool { return random.IntN(3) == 0 })
			want := scores(t, stock, names.PodTopologySpread, replica.Obj(), sample)
			if got := scores(t, berth, defaultspread.Name, replica.Obj(), sample); !maps.Equal(got, want) {
				t.Fatalf("seed %d, step %d:\n got %v\nwant %v", seed, step, got, want)
			}
			if len(slices.Compact(slices.Sorted(maps.Values(want)))) > 2 {
				varied++
			}
		}
		if varied < 100 {
			t.Errorf("seed %d: only %d steps had scores that could tell the plugins apart", seed, varied)
		}
	}
}

func TestOwnConstraintsStayWithStock(t *testing.T) {
	web := kit.ReplicaSet("web")
	c := kit.New(t, kit.Options{}, web, kit.Node("a", "4", "8Gi").Obj(), kit.Node("b", "4", "8Gi").Obj(),
		kit.Of("ReplicaSet", web, kit.Pod("first", "", "")).Node("a").Obj())
	pod := kit.Of("ReplicaSet", web, kit.Pod("p", "", "")).
		SpreadConstraint(1, v1.LabelHostname, v1.ScheduleAnyway, web.Spec.Selector, nil, nil, nil, nil).Obj()
	nodes := []string{"a", "b"}
	if ours, stock := scores(t, c, defaultspread.Name, pod, nodes), scores(t, c, names.PodTopologySpread, pod, nodes); len(ours) > 0 || stock["b"] <= stock["a"] {
		t.Errorf("DefaultSpread gave %v and PodTopologySpread %v; want none, and b ahead of a", ours, stock)
	}
	if signature := c.Profile.SignPod(c.Ctx, pod); signature != nil {
		t.Errorf("the pod was signed: %s", signature)
	}
}

func BenchmarkPreScore(b *testing.B) {
	stockConfig, err := schedconfig.Stock()
	if err != nil {
		b.Fatal(err)
	}
	web := kit.ReplicaSet("web")
	for name, options := range map[string]kit.Options{names.PodTopologySpread: {Config: stockConfig}, defaultspread.Name: {}} {
		b.Run(name, func(b *testing.B) {
			c := kit.New(b, options, web)
			for i := range 5000 {
				node := fmt.Sprint("n", i)
				c.Put(kit.Node(node, "4", "8Gi").Label(v1.LabelTopologyZone, fmt.Sprint("z", i%3)).Obj(),
					kit.Of("ReplicaSet", web, kit.Pod(node, "", "")).Node(node).Obj())
			}
			candidates, pod := c.Snapshot()[:500], kit.Of("ReplicaSet", web, kit.Pod("p", "", "")).Obj()
			state := c.Try(pod).State
			for b.Loop() {
				if status := c.Profile.RunPreScorePlugins(c.Ctx, state, pod, candidates); !status.IsSuccess() {
					b.Fatal(status)
				}
			}
		})
	}
}
