package property

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/internal/plugin"
	kit "berth.dev/berth/test/schedtest"
)

var names = []string{"a", "b", "c"}

// world is a model and the schedulers that must agree with it, and with each other.
type world struct {
	model
	*testing.T
	random   *rand.Rand
	clusters []*kit.Cluster
	shapes   []pod
	bound    map[*pod]*v1.Pod
	serial   int
	// stockSearch is set where a member spills before it reclaims.
	stockSearch bool
	reclaimed   int
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) some() []string {
	return slices.DeleteFunc(slices.Clone(names), func(string) bool { return !w.oneIn(4) })
}

func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) put(object runtime.Object) {
	for _, c := range w.clusters {
		c.Put(object)
	}
}

func (w *world) remove(object runtime.Object) {
	for _, c := range w.clusters {
		c.Remove(object)
	}
}

func newWorld(t *testing.T, seed uint64, nodes int, options ...kit.Options) *world {
	w := &world{T: t, random: rand.New(rand.NewPCG(seed, 1)), model: model{pools: map[string]pool{}}, bound: map[*pod]*v1.Pod{}}
	for _, option := range options {
		option.RealGuards = true
		w.clusters, w.stockSearch = append(w.clusters, kit.New(t, option)), option.StockSearch
	}
	for _, team := range names {
		set := kit.ReplicaSet("web")
		set.Namespace = team
		w.put(kit.Team(team))
		w.put(set)
		w.changePool()
	}
	for range nodes {
		w.addNode()
	}
	// Few shapes, so that pods share signatures and are batched.
	for range 6 {
		w.shapes = append(w.shapes, pod{
			team: pick(w, names...), cpu: pick(w, 0, 300, 700, 1500), memory: pick(w, 0, 256, 1024), limit: pick(w, 0, 0, 1536),
			hostNetwork: w.oneIn(8), tolerates: pick(w, "", "", "a", "b"), replica: w.oneIn(2), priority: pick(w, 0, 0, 1000),
		})
	}
	return w
}

func (w *world) addNode() {
	n := &node{
		name: w.name("n"), cpu: pick(w, 1000, 2000, 4000), memory: pick(w, 2048, 4096), master: w.oneIn(4),
		hostBits: pick(w, 0, 2, 2, 3), zone: w.random.IntN(3),
	}
	w.nodes = append(w.nodes, n)
	w.relabel(n)
	if n.guarded = n.master && !w.oneIn(3); n.guarded {
		w.put(kit.Ready(kit.Guard(n.name)).Obj())
	}
}

func (w *world) relabel(n *node) {
	n.labels, n.taint = w.some(), pick(w, "", "", "", "", "", "a", "b")
	w.put(n.object())
}

func (w *world) changePool() {
	name := pick(w, names...)
	if old, exists := w.pools[name]; exists && w.oneIn(3) {
		delete(w.pools, name)
		w.remove(old.object())
		return
	}
	changed := pool{name: name, label: pick(w, names...), teams: w.some(), required: w.oneIn(5), lastResort: !w.oneIn(3), needsMemory: w.oneIn(6)}
	if changed.lastResort && !w.oneIn(4) {
		changed.teams = append(changed.teams, pick(w, names...))
		changed.terms = &terms{teams: pick(w, nil, nil, w.some()), percent: pick(w, 100, 100, 50, 75), reclaims: !w.oneIn(5)}
	}
	w.pools[name] = changed
	w.put(w.pools[name].object())
}

func (w *world) deletePods(n *node, count int) {
	for _, p := range n.pods[:count] {
		w.remove(w.bound[p])
	}
	n.pods = n.pods[count:]
}

// step makes one change, and returns the tier that a pod took, or 0 if the change was of another kind.
func (w *world) step() int {
	switch n, roll := pick(w, w.nodes...), w.random.IntN(100); {
	case roll < 2:
		w.changePool()
	case roll < 5:
		w.relabel(n)
	case roll < 6:
		w.deletePods(n, len(n.pods))
		if n.guarded {
			w.remove(kit.Ready(kit.Guard(n.name)).Obj())
		}
		w.remove(n.object())
		w.nodes = slices.DeleteFunc(w.nodes, func(other *node) bool { return other == n })
		w.addNode()
	case roll < 25:
		w.deletePods(n, min(len(n.pods), 1))
	default:
		p := new(pick(w, w.shapes...))
		p.name = w.name("p")
		return w.place(p, 0)
	}
	return 0
}

// place schedules a pod that is at the end of a chain of so many evictions.
func (w *world) place(p *pod, chain int) int {
	if !w.stockSearch && w.reclaims(p) {
		return w.reclaim(p, chain)
	}
	want := w.bestTier(p)

	chosen := w.clusters[0].Try(p.object())
	for _, other := range w.clusters[1:] {
		if twin := other.Try(p.object()); twin.Node != chosen.Node || twin.Scored != chosen.Scored {
			w.Fatalf("%+v went to %q, best of %d, in a batch; alone it went to %q, best of %d", *p, chosen.Node, chosen.Scored, twin.Node, twin.Scored)
		}
	}
	if plan := plugin.ReclaimOf(chosen.State); plan != nil && plan.Node != "" {
		w.Fatalf("%+v would evict pods from %s, which the model forbids, under %+v", *p, plan.Node, w.pools)
	}
	if chosen.Node == "" {
		if want != noRoom {
			w.Fatalf("%+v waits while tier %d has room: %v", *p, want, chosen.Unfit)
		}
		return noRoom
	}

	n := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name == chosen.Node })]
	if got := w.tier(n, p); got != want || got == noRoom {
		w.Fatalf("%+v took %+v in tier %d while the best with room was %d, under %+v", *p, *n, got, want, w.pools)
	}
	if status := w.clusters[0].Profile.RunReservePluginsReserve(w.clusters[0].Ctx, chosen.State, p.object(), n.name); !status.IsSuccess() {
		w.Fatal(status)
	}
	n.pods, w.bound[p] = append(n.pods, p), p.object()
	w.bound[p].Spec.NodeName = n.name
	w.put(w.bound[p])
	return want
}

func run(t *testing.T, sizes []int, options ...kit.Options) {
	var outcomes [noRoom + 1]int
	reclaimed := 0
	for seed, nodes := range sizes {
		t.Run(fmt.Sprintf("seed %d, %d nodes", seed, nodes), func(t *testing.T) {
			w := newWorld(t, uint64(seed), nodes, options...)
			for range 200 + 5*nodes {
				outcomes[w.step()]++
			}
			reclaimed += w.reclaimed
		})
	}
	if slices.Min(outcomes[:]) < 50 {
		t.Errorf("the worlds hardly reach some outcome: %v for other steps, each tier, and waiting", outcomes)
	}
	if reclaimed < 50 && !options[0].StockSearch {
		t.Errorf("only %d members reclaimed", reclaimed)
	}
}

// Every pod takes the best tier that has room or that it can reclaim, no node passes its limits, and batching changes
// no choice. The last means that it changes neither tiers nor spread.
func TestPlacementFollowsTheModel(t *testing.T) {
	before := kit.Batched(t)
	// Above 100 nodes only a sample is scored.
	run(t, []int{3, 3, 6, 6, 12, 12, 12, 25, 25, 25, 25, 60, 60, 250, 400}, kit.Options{}, kit.Options{Unbatched: true})
	if batched := kit.Batched(t) - before; batched < 1000 {
		t.Errorf("only %v pods were batched", batched)
	}
}

// A kube-scheduler that only registers the plugins has no search by tier, and is exact while it scores every node.
func TestScoresAloneFollowTheModel(t *testing.T) {
	run(t, []int{3, 3, 6, 6, 12, 12, 12, 25, 25, 25, 25, 60, 60, 60, 99}, kit.Options{StockSearch: true, Unbatched: true})
}
