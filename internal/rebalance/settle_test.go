package rebalance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kit "berth.dev/berth/internal/scheduler/schedtest"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// world is a cluster whose scheduler and workload controllers run to a standstill after every change.
type world struct {
	*testing.T
	*simulator.Scheduler
	random          *rand.Rand
	serial          int
	moves, reclaims int
}

var teams = []string{"a", "b", "c"}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) addNode() {
	node := pick(w, kit.Node, kit.Node, kit.Node, kit.Master)(w.name("n"), pick(w, "2", "3", "4"), "32Gi")
	// Some nodes are in two pools.
	for range pick(w, 0, 1, 1, 1, 2) {
		node.Label(pick(w, teams[:2]...), "yes")
	}
	w.Put(node.Obj())
}

func (w *world) putPool(team string) {
	pool := kit.Pool(team, v1alpha1.PlacementPreferred, v1alpha1.OutsidersLastResort)
	pool.Spec.NodeSelector = *kit.Selector(team + "=yes")
	pool.Spec.Lending = &v1alpha1.Lending{MaxPercent: pick(w, nil, nil, new(int32(50))), Reclaim: pick(w, v1alpha1.ReclaimAlways, v1alpha1.ReclaimAlways, v1alpha1.ReclaimNever)}
	w.Put(pool)
}

func (w *world) addWorkload() {
	added, team, size, priority := newWorkload(w.name("w"), 2+w.random.IntN(3), ""), pick(w, teams...), pick(w, "500m", "1", "1500m"), pick[int32](w, 0, 0, 10)
	added.specs(func(spec *v1.PodSpec) { spec.Containers[0].Resources.Requests, spec.Priority = cpu(size), &priority })
	for _, object := range added.objects() {
		object.SetNamespace(team)
		w.Put(object)
	}
}

// recreate adds the Pending pod that a ReplicaSet would make in place of this one.
func (w *world) recreate(pod *v1.Pod) *v1.Pod {
	pod = workload.Replacement(pod)
	pod.Name = w.name("p")
	pod.UID = types.UID(pod.Name)
	w.Put(pod)
	return pod
}

// schedule places Pending pods, and recreates their victims, until there are no more victims.
func (w *world) schedule() {
	for range 50 {
		pending, evicted := cluster.Where(w.State, workload.Waiting), false
		outcomes := w.PlaceAll(pending)
		for _, pod := range pending {
			for _, victim := range outcomes[pod].Victims {
				if *victim.Spec.Priority >= *pod.Spec.Priority {
					w.reclaims++
				}
				w.recreate(victim)
				evicted = true
			}
		}
		if !evicted {
			return
		}
	}
	w.Fatal("the scheduler keeps evicting pods")
}

// rebalance makes the loop's moves. It knows nothing of backoff or of a minimum age, which could hide a cycle.
func (w *world) rebalance() {
	pods := len(cluster.All[*v1.Pod](w.State))
	for range 3*pods + 1 {
		moves := MakePlan(schedulerOn(w.T, w.State.Clone()), Options{Max: 1, Unattended: true}).Moves
		if len(moves) == 0 {
			return
		}
		w.moves++
		leaving := moves[0].pod.DeepCopy()
		leaving.DeletionTimestamp = new(metav1.Now())
		w.Put(leaving)
		replacement := w.recreate(leaving)
		outcome := w.PlaceAll([]*v1.Pod{replacement})[replacement]
		if outcome.Node == "" || w.Ranking(replacement).Tier(w.Node(outcome.Node).Node()) >= moves[0].fromTier {
			w.Fatalf("the replacement went to %q, which is no better: %+v", outcome.Node, moves[0])
		}
		for _, victim := range outcome.Victims {
			w.recreate(victim)
		}
		w.Remove(leaving)
		w.schedule()
		if now := len(cluster.All[*v1.Pod](w.State)); now != pods {
			w.Fatalf("there were %d pods, and now there are %d", pods, now)
		}
	}
	w.Fatalf("%d pods are still moving after %d moves", pods, 3*pods)
}

func TestReclaimingAndRebalancingSettle(t *testing.T) {
	var moves, reclaims int
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{T: t, Scheduler: schedulerOn(t, stateOf(kit.Team("a"), kit.Team("b"), kit.Team("c"))), random: rand.New(rand.NewPCG(seed, 13))}
			w.putPool("a")
			w.putPool("b")
			w.Put(kit.Master("master", "8", "32Gi").Obj())
			for range 3 {
				w.addNode()
			}
			for range 24 {
				switch roll := w.random.IntN(10); {
				case roll < 5:
					w.addWorkload()
				case roll < 7:
					w.addNode()
				case roll < 8:
					w.putPool(pick(w, teams[:2]...))
				default:
					for _, pod := range slices.DeleteFunc(cluster.All[*v1.Pod](w.State), func(*v1.Pod) bool { return w.random.IntN(3) > 0 }) {
						w.Remove(pod)
					}
				}
				w.schedule()
				w.rebalance()
			}
			moves, reclaims = moves+w.moves, reclaims+w.reclaims
		})
	}
	t.Logf("%d moves and %d reclaims", moves, reclaims)
	if moves < 50 || reclaims < 20 {
		t.Errorf("%d moves and %d reclaims are too few to prove anything", moves, reclaims)
	}
}
