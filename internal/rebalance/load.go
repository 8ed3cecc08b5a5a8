package rebalance

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

const (
	// coolerBy is how many points below a hot node its pod's new node must stay. It is wider than the noise in a sample.
	coolerBy = 20
	// hotterBy is how many points above another node of its kind a node counts as hot, however little it is used.
	hotterBy = 40
	// leastRelief is the share of a hot node, in percent, that a pod must use for its move to be worth a restart.
	leastRelief = 1
)

// load is how much of a node is in use.
type load struct {
	used, whole rules.Amount
	// kind is equal for nodes that are in one tier for every pod.
	kind nodeKind
	node *v1.Node
}

type nodeKind struct {
	pools        string
	controlPlane bool
}

func (l load) percent() float64 { return l.used.PercentOf(l.whole) }

// isRelievedBy reports whether this node is hot, and another would still be much cooler with a pod that uses moved.
func (l load) isRelievedBy(other load, moved rules.Amount) bool {
	hot := l.percent() > rules.HotPercent || (l.kind == other.kind && l.percent() >= other.percent()+hotterBy)
	return hot && other.used.Plus(moved).PercentOf(other.whole) <= l.percent()-coolerBy
}

// loadOf does not know a measured node that has no sample. Such a node is neither emptied nor filled.
func (p *planner) loadOf(info fwk.NodeInfo) (_ load, known bool) {
	kind := nodeKind{p.Pools.PoolsOf(info.Node()).Key(), p.ControlPlane.Has(info.Node())}
	if !p.measured {
		return load{rules.AmountIn(info.GetRequested()), rules.AmountIn(info.GetAllocatable()), kind, info.Node()}, true
	}
	for _, reader := range p.readers {
		if reading := reader.ReadNode(p.Context(), info).Load; reading != nil {
			return load{reading.Expected, reading.Capacity, kind, info.Node()}, true
		}
	}
	return load{}, false
}

// useOf returns what a pod adds to its node's load.
func (p *planner) useOf(pod *v1.Pod) rules.Amount {
	metrics := cluster.Get[*metricsv1beta1.PodMetrics](p.State, pod.Namespace, pod.Name)
	switch {
	case !p.measured:
		return usage.RequestsOf(pod)
	case metrics == nil:
		return usage.Estimate(usage.RequestsOf(pod))
	}
	return usage.OfPod(metrics)
}

// hot returns the pods whose leaving would cool a hot node, those that would cool it most first.
func (p *planner) hot() []Move {
	var moves []Move
	relief := map[*v1.Pod]float64{}
	for _, info := range p.Nodes() {
		l, known := p.loadOf(info)
		if !known || !p.mayCool(l, rules.Amount{}, nil) {
			continue
		}
		why := fmt.Sprintf("its node is %.0f%% requested", l.percent())
		if p.measured {
			why = fmt.Sprintf("its node is %.0f%% in use", l.percent())
		}
		for _, pod := range p.OrdinaryPods(info) {
			used := p.useOf(pod)
			// Where both CPU and memory are hot, less of either helps.
			for _, only := range []rules.Amount{{MilliCPU: l.whole.MilliCPU}, {Memory: l.whole.Memory}} {
				if l.used.PercentOf(only) >= min(rules.HotPercent, l.percent()) {
					relief[pod] = max(relief[pod], used.PercentOf(only))
				}
			}
			// A pod that has just come off a hot node may heat the next. Moving it again would only chase it round.
			justMoved := slices.ContainsFunc(p.Recent, func(recent RecentMove) bool { return recent.cooled == pod.UID })
			if relief[pod] >= leastRelief && p.maySteer(pod) && !justMoved && p.mayCool(l, used, pod) {
				moves = append(moves, p.newMove(pod, Hot, why))
			}
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(relief[b.pod], relief[a.pod]) })
	return moves
}

// mayCool reports whether some open node could take this much use off a hot node, and is in no worse a tier for the pod, if one
// is given. It spares most questions to the scheduler.
func (p *planner) mayCool(was load, used rules.Amount, pod *v1.Pod) bool {
	if p.byLoad == nil {
		for _, info := range p.Nodes() {
			if l, known := p.loadOf(info); known && kube.IsOpen(info.Node()) {
				p.byLoad = append(p.byLoad, l)
			}
		}
		slices.SortFunc(p.byLoad, func(a, b load) int { return cmp.Compare(a.percent(), b.percent()) })
	}
	ranking := sync.OnceValue(func() *plugin.Ranking { return p.Ranking(pod) })
	for _, other := range p.byLoad {
		if other.percent() > was.percent()-coolerBy {
			break
		}
		if was.isRelievedBy(other, used) && (pod == nil || other.kind == was.kind || ranking().Tier(other.node) <= ranking().Tier(was.node)) {
			return true
		}
	}
	return false
}

// moveUse leaves the two nodes' samples as they will be once they show a move. The replacement gets the old pod's age, so that no
// estimate is added for it as well.
func (p *planner) moveUse(move *Move, placed *v1.Pod) {
	if !p.measured {
		return
	}
	placed = placed.DeepCopy()
	placed.CreationTimestamp = move.pod.CreationTimestamp
	for i := range placed.Status.Conditions {
		placed.Status.Conditions[i].LastTransitionTime = simulator.LongAgo
	}
	p.Put(placed)
	p.adjustSample(move.From, rules.Amount{}, move.used)
	p.adjustSample(placed.Spec.NodeName, move.used, rules.Amount{})
}

// RecentMove is the use that a move has taken from one node to another, which their samples take a while to show.
type RecentMove struct {
	from, to       string
	used, estimate rules.Amount
	at             time.Time
	// cooled is the replacement's UID, if the pod left a hot node.
	cooled types.UID
}

// RecentMoves holds the last moves of a run.
type RecentMoves []RecentMove

// With adds a move that has ended, and forgets those that every sample shows.
func (r RecentMoves) With(move Move, replacement *v1.Pod) RecentMoves {
	recent := RecentMove{from: move.From, to: replacement.Spec.NodeName, used: move.used, estimate: usage.Estimate(usage.RequestsOf(replacement)), at: time.Now()}
	if move.cause == Hot {
		recent.cooled = replacement.UID
	}
	return append(slices.DeleteFunc(r, func(old RecentMove) bool { return time.Since(old.at) > 2*usage.MaxAge }), recent)
}

// applyRecentMoves corrects each sample that is older than a move. The new pod's estimate is counted already.
func (p *planner) applyRecentMoves() {
	predates := func(node string, event time.Time) bool {
		metrics := cluster.Get[*metricsv1beta1.NodeMetrics](p.State, "", node)
		return metrics != nil && usage.SampleOf(metrics, p.State.Now).Predates(event)
	}
	for _, recent := range p.Recent {
		if predates(recent.from, recent.at) {
			p.adjustSample(recent.from, rules.Amount{}, recent.used)
		}
		if predates(recent.to, recent.at) {
			p.adjustSample(recent.to, recent.used.Beyond(recent.estimate), rules.Amount{})
		}
	}
}

func (p *planner) adjustSample(node string, more, less rules.Amount) {
	if metrics := cluster.Get[*metricsv1beta1.NodeMetrics](p.State, "", node); metrics != nil {
		used := rules.AmountOf(metrics.Usage).Plus(more).Beyond(less)
		metrics = new(*metrics)
		metrics.Usage = v1.ResourceList{
			v1.ResourceCPU: *resource.NewMilliQuantity(used.MilliCPU, resource.DecimalSI), v1.ResourceMemory: *resource.NewQuantity(used.Memory, resource.BinarySI),
		}
		p.Put(metrics)
	}
}

// samplesToEvict keeps one spike from costing a pod.
const samplesToEvict = 2

// Overloads follows the nodes that are measured to be over their limit. The zero value knows of none.
type Overloads struct {
	streaks map[string]streak
}

// streak is a node's unbroken run of samples over its limit.
type streak struct {
	samples int
	latest  time.Time
	// relieved is set from a move until the next look at the node, whose sample may be from before the pod left.
	relieved bool
}

func (s streak) with(sampled time.Time) streak {
	switch {
	case s.relieved:
		return streak{latest: sampled}
	case sampled.After(s.latest):
		return streak{samples: s.samples + 1, latest: sampled}
	default:
		return s
	}
}

// Relieve takes in the cluster's samples. If a node has been over its limit for long enough, it returns the move of the
// guest that is furthest above its charge and may be moved, provided that such moves can end the excess.
func (o *Overloads) Relieve(s *simulator.Scheduler, options Options) *Move {
	last, overloads := o.streaks, map[string]*plugin.Overload{}
	o.streaks = map[string]streak{}
	var due []*v1.Node
	for _, reader := range plugin.All[plugin.NodeReader](s.Berth.Framework()) {
		for _, info := range s.Nodes() {
			name := info.Node().Name
			if overload := reader.ReadNode(s.Context(), info).Overload; overload != nil {
				overloads[name], o.streaks[name] = overload, last[name].with(overload.Sampled)
				if o.streaks[name].samples >= samplesToEvict {
					due = append(due, info.Node())
				}
			}
		}
	}
	options.Recent = nil // Only the plan that follows may correct the samples, or they would be corrected twice.
	for _, node := range due {
		if move := newPlanner(s, options).relieve(node, overloads[node.Name]); move != nil {
			o.streaks[node.Name] = streak{relieved: true}
			return move
		}
	}
	return nil
}

func (p *planner) relieve(node *v1.Node, overload *plugin.Overload) *Move {
	var first *Move
	var going []*v1.Pod
	for _, pod := range overload.Guests {
		move, trial := p.newMove(pod, Overload, node.Name+" "+overload.Text), p.Try()
		p.attempt(&move)
		trial.Undo()
		// An eviction helps even if the replacement must wait, but a rolling restart would then keep the old pod. A workload
		// is left alone after one move, so a second replica does not count.
		if move.Obstacle != "" || (move.To == "" && move.Restart != "") ||
			slices.ContainsFunc(going, func(other *v1.Pod) bool { return kube.ControllerUID(other) == kube.ControllerUID(pod) }) {
			continue
		}
		if first, going = cmp.Or(first, &move), append(going, pod); overload.EndedBy(going) {
			return first
		}
	}
	return nil
}
