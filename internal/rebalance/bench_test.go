package rebalance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	kit "berth.dev/berth/test/schedtest"
)

const labCount = 200

// lab is a seeded cluster of 3 to 12 nodes. Its workloads have one replica, and 60% of them can move with no downtime.
type lab struct {
	*simulator.Scheduler
	random               *rand.Rand
	serial               int
	whole, used, largest rules.Amount
}

func newLab(tb testing.TB, seed uint64) *lab {
	l := &lab{Scheduler: schedulerOn(tb, stateOf(kit.Team("default"))), random: rand.New(rand.NewPCG(seed, 31))}
	for i := range 3 + l.random.IntN(10) {
		cores := []int{2, 4, 4, 8}[l.random.IntN(4)]
		node := kit.Node(fmt.Sprint("n", i), fmt.Sprint(cores), fmt.Sprint(4*cores, "Gi")).Obj()
		size := rules.AmountOf(node.Status.Allocatable)
		l.whole, l.largest = l.whole.Plus(size), l.largest.AtLeast(size)
		l.Put(node)
	}
	return l
}

// add makes a Pending pod. Its memory is log-normal, with a median of 1Gi and at most 6Gi, and its CPU is roughly in proportion.
func (l *lab) add() *v1.Pod {
	l.serial++
	mebibytes := min(max(1024*math.Exp(l.random.NormFloat64()), 64), 6144)
	requests := v1.ResourceList{
		v1.ResourceMemory: *resource.NewQuantity(int64(mebibytes)<<20, resource.BinarySI),
		v1.ResourceCPU:    *resource.NewMilliQuantity(int64(mebibytes*(0.05+0.25*l.random.Float64())), resource.DecimalSI),
	}
	changes := []func(*testWorkload){withSpec(func(spec *v1.PodSpec) { spec.Containers[0].Resources.Requests = requests })}
	if l.random.IntN(10) >= 6 {
		changes = append(changes, recreated)
	}
	objects := sized(fmt.Sprint("w", l.serial), 1, "", "1", changes...)
	for _, object := range objects {
		l.Put(object)
	}
	return objects[2].(*v1.Pod)
}

// start places the pod as its scheduler would, and with room made if that is asked for.
func (l *lab) start(pod *v1.Pod, makeRoom bool) bool {
	if l.Place(pod).Node == "" && makeRoom {
		RoomFor(l.Scheduler, []*v1.Pod{pod}, Options{})
	}
	if !l.Start(pod) {
		return false
	}
	l.used = l.used.Plus(usage.RequestsOf(pod))
	return true
}

// packing is a lab in plain figures, for an exact search.
type packing struct {
	free    []rules.Amount
	movable [][]rules.Amount
}

func (l *lab) packing() (p packing) {
	for _, info := range l.Nodes() {
		var movable []rules.Amount
		for _, pod := range l.PodsOn(info.Node().Name) {
			if l.RestartFor(pod) != nil {
				movable = append(movable, usage.RequestsOf(pod))
			}
		}
		p.free, p.movable = append(p.free, simulator.Free(info)), append(p.movable, movable)
	}
	return p
}

// solve reports whether need fits on the node after some moves, and done then holds. A move may itself need room, and may go to any node.
func (p packing) solve(node int, need rules.Amount, moves int, done func(moves int) bool) bool {
	if !need.Exceeds(p.free[node]) {
		return done(moves)
	}
	for i, pod := range p.movable[node] {
		if moves == 0 || pod == (rules.Amount{}) {
			continue
		}
		p.movable[node][i] = rules.Amount{}
		found := false
		// The last move must be enough.
		for to := 0; to < len(p.free) && !found && (moves > 1 || !need.Exceeds(p.free[node].Plus(pod))); to++ {
			found = to != node && p.solve(to, pod, moves-1, func(moves int) bool {
				from, onto := p.free[node], p.free[to]
				p.free[node], p.free[to] = from.Plus(pod), onto.Beyond(pod)
				defer func() { p.free[node], p.free[to] = from, onto }()
				return p.solve(node, need, moves, done)
			})
		}
		if p.movable[node][i] = pod; found {
			return true
		}
	}
	return false
}

func (p packing) hasRoomFor(need rules.Amount) bool {
	for node := range p.free {
		if p.solve(node, need, maxRoomMoves, func(int) bool { return true }) {
			return true
		}
	}
	return false
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// BenchmarkRoom fills each lab until a pod stays Pending.
func BenchmarkRoom(b *testing.B) {
	var stock, berth []float64
	var possible, placed float64
	for b.Loop() {
		for seed := range uint64(labCount) {
			l := newLab(b, seed)
			for stuck := false; ; {
				pod := l.add()
				if l.start(pod, false) {
					continue
				}
				if !stuck {
					stuck, stock = true, append(stock, l.used.PercentOf(l.whole))
				}
				exact, started := l.packing().hasRoomFor(usage.RequestsOf(pod)), l.start(pod, true)
				if exact {
					possible++
				}
				if !started {
					break
				}
				placed++
			}
			berth = append(berth, l.used.PercentOf(l.whole))
		}
	}
	b.ReportMetric(100*placed/possible, "%placed-of-exact")
	b.ReportMetric(median(stock), "%full-stock")
	b.ReportMetric(median(berth), "%full-berth")
}

// stockStrands drains each node as kubectl drain does, and reports whether that leaves a pod Pending.
func (l *lab) stockStrands() bool {
	defer l.Try().Undo()
	for _, node := range cluster.All[*v1.Node](l.State) {
		l.Put(kube.Cordoned(node, true))
		l.Recreate(l.PodsOn(node.Name)...)
		if l.Settle(); len(cluster.Where(l.State, workload.Waiting)) > 0 {
			return true
		}
		l.Put(node)
	}
	return false
}

// BenchmarkRound fills each lab to 90% of what it has without its largest node, and drains every node in turn.
func BenchmarkRound(b *testing.B) {
	var rounds, stock, berth float64
	for b.Loop() {
		for seed := range uint64(labCount) {
			l := newLab(b, seed)
			for {
				if pod := l.add(); l.used.Plus(usage.RequestsOf(pod)).PercentOf(l.whole.Beyond(l.largest)) > 90 || !l.start(pod, false) {
					l.Remove(pod)
					break
				}
			}
			if rounds++; l.stockStrands() {
				stock++
			}
			if slices.ContainsFunc(Rehearse(l.Scheduler, Options{Downtime: true}).Order, func(drain Drain) bool { return slices.ContainsFunc(drain.Moves, Move.IsStranded) }) {
				berth++
			}
		}
	}
	b.ReportMetric(100*stock/rounds, "%strand-stock")
	b.ReportMetric(100*berth/rounds, "%strand-berth")
}
