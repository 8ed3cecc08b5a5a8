package rebalance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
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
	// leastRelief is the share of a hot node that a pod must use for its move to be worth a restart.
	leastRelief = 1
)

// evens reports whether a pod may be moved within its tier. By hand, that goes for kube-scheduler's pods too.
func (p *planner) evens(pod *v1.Pod) bool {
	name := pod.Spec.SchedulerName
	return p.movable(pod) && kube.ControllerUID(pod) != "" && (p.IsBerth(name) || (!p.Unattended && name == v1.DefaultSchedulerName))
}

// fellowsOn counts the replicas of the pod's controller on a node.
func fellowsOn(info fwk.NodeInfo, controller types.UID) (count int) {
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); kube.ControllerUID(pod) == controller && pod.DeletionTimestamp == nil {
			count++
		}
	}
	return count
}

// crowded returns the pods that share a node with their fellows, where some node has at least two fewer.
func (p *planner) crowded() []Move {
	counts, open := map[types.UID]map[string]int{}, 0
	for _, info := range p.Nodes() {
		if kube.IsOpen(info.Node()) {
			open++
		}
		for _, resident := range info.GetPods() {
			if pod := resident.GetPod(); len(p.replicas[kube.ControllerUID(pod)]) > 1 && pod.DeletionTimestamp == nil {
				if counts[kube.ControllerUID(pod)] == nil {
					counts[kube.ControllerUID(pod)] = map[string]int{}
				}
				counts[kube.ControllerUID(pod)][info.Node().Name]++
			}
		}
	}
	fewest := map[types.UID]int{}
	for controller, byNode := range counts {
		if len(byNode) >= open {
			fewest[controller] = slices.Min(slices.Collect(maps.Values(byNode)))
		}
	}
	var moves []Move
	for _, info := range p.Nodes() {
		for _, pod := range p.OrdinaryPods(info) {
			if count := counts[kube.ControllerUID(pod)][info.Node().Name]; count >= fewest[kube.ControllerUID(pod)]+2 && p.evens(pod) {
				moves = append(moves, p.newMove(pod, info.Node(), Crowded, "shares its node with other replicas"))
			}
		}
	}
	return moves
}

// heat is how much of a node is in use.
type heat struct{ used, whole rules.Amount }

func (h heat) percent() float64 { return h.used.PercentOf(h.whole) }

// heatOf goes by samples if any worker has one. A node without one is then unknown, so it is neither emptied nor filled.
func (p *planner) heatOf(info fwk.NodeInfo) (_ heat, known bool) {
	if !p.measured {
		used, whole := info.GetRequested(), info.GetAllocatable()
		return heat{rules.NewAmount(used.GetMilliCPU(), used.GetMemory()), rules.NewAmount(whole.GetMilliCPU(), whole.GetMemory())}, true
	}
	if load := p.loadOf(info); load != nil {
		return heat{load.Expected, load.Capacity}, true
	}
	return heat{}, false
}

func (p *planner) loadOf(info fwk.NodeInfo) *plugin.Load {
	for _, reader := range p.readers {
		if load := reader.ReadNode(p.Context(), info).Load; load != nil {
			return load
		}
	}
	return nil
}

// useOf returns what a pod adds to a node's heat.
func (p *planner) useOf(pod *v1.Pod) (used rules.Amount) {
	metrics := cluster.Get[*metricsv1beta1.PodMetrics](p.State, pod.Namespace, pod.Name)
	switch {
	case !p.measured:
		return usage.RequestsOf(pod)
	case metrics == nil:
		return usage.Estimate(usage.RequestsOf(pod))
	}
	for _, container := range metrics.Containers {
		used = used.Plus(rules.AmountOf(container.Usage))
	}
	return used
}

// hot returns the pods whose leaving would cool a hot worker, those that would cool it most first.
func (p *planner) hot() []Move {
	var moves []Move
	relief := map[*v1.Pod]float64{}
	for _, info := range p.Nodes() {
		h, known := p.heatOf(info)
		if !known || h.percent() <= rules.HotPercent || p.ControlPlane.Has(info.Node()) {
			continue
		}
		why := fmt.Sprintf("its node is %.0f%% requested", h.percent())
		if p.measured {
			why = fmt.Sprintf("its node is %.0f%% in use", h.percent())
		}
		// Where both CPU and memory are hot, less of either helps.
		share := func(used rules.Amount) (most float64) {
			for _, only := range []rules.Amount{{MilliCPU: h.whole.MilliCPU}, {Memory: h.whole.Memory}} {
				if h.used.PercentOf(only) > rules.HotPercent {
					most = max(most, used.PercentOf(only))
				}
			}
			return most
		}
		for _, pod := range p.OrdinaryPods(info) {
			used := p.useOf(pod)
			if relief[pod] = share(used); relief[pod] >= leastRelief && p.evens(pod) && !p.cooled(pod) && p.mayCool(info.Node().Name, used) {
				moves = append(moves, p.newMove(pod, info.Node(), Hot, why))
			}
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(relief[b.pod], relief[a.pod]) })
	return moves
}

// mayCool reports whether a node is still hot, and some open worker is cool enough to be worth asking the scheduler about.
func (p *planner) mayCool(node string, used rules.Amount) bool {
	if p.coolest == nil {
		for _, info := range p.Nodes() {
			if h, known := p.heatOf(info); known && !p.ControlPlane.Has(info.Node()) && kube.IsOpen(info.Node()) {
				p.coolest = append(p.coolest, h)
			}
		}
		slices.SortFunc(p.coolest, func(a, b heat) int { return cmp.Compare(a.percent(), b.percent()) })
	}
	was, _ := p.heatOf(p.Node(node))
	for _, h := range p.coolest {
		if was.percent() <= rules.HotPercent || h.percent() > was.percent()-coolerBy {
			break
		}
		if h.used.Plus(used).PercentOf(h.whole) <= was.percent()-coolerBy {
			return true
		}
	}
	return false
}

// cooled reports whether the pod has just come off a hot node. If it heats the next, moving it again would only chase it round.
func (p *planner) cooled(pod *v1.Pod) bool {
	return slices.ContainsFunc(p.Shifts, func(s Shift) bool { return s.cooled == pod.UID })
}

// evensOut reports whether the pod's move to a node is what it is for, and undoes no reason that comes before its own.
func (p *planner) evensOut(move Move, node string) bool {
	from, to := p.Node(move.From), p.Node(node)
	if p.Ranking(move.pod).Tier(to.Node()) > move.fromTier {
		return false
	}
	fewer := fellowsOn(from, kube.ControllerUID(move.pod)) - fellowsOn(to, kube.ControllerUID(move.pod))
	if move.cause == Crowded {
		return fewer >= 2
	}
	was, _ := p.heatOf(from)
	will, known := p.heatOf(to)
	will.used = will.used.Plus(p.useOf(move.pod))
	return known && fewer >= 1 && was.percent() > rules.HotPercent && will.percent() <= was.percent()-coolerBy
}

// Shift is the use that a move has taken from one node to another, which their samples take a while to show.
type Shift struct {
	from, to       string
	used, estimate rules.Amount
	at             time.Time
	// cooled is the replacement of a pod that left a hot node.
	cooled types.UID
}

// Shifts holds the recent moves of a run.
type Shifts []Shift

// With adds a move that has ended, and forgets those that every sample shows.
func (s Shifts) With(move Move, replacement *v1.Pod) Shifts {
	shift := Shift{from: move.From, to: replacement.Spec.NodeName, used: move.used, estimate: usage.Estimate(usage.RequestsOf(replacement)), at: time.Now()}
	if move.cause == Hot {
		shift.cooled = replacement.UID
	}
	return append(slices.DeleteFunc(s, func(old Shift) bool { return time.Since(old.at) > 2*usage.MaxAge }), shift)
}

// applyShifts brings the samples up to date with the moves that they predate. A new pod's estimate is counted already.
func (p *planner) applyShifts() {
	predates := func(node string, event time.Time) bool {
		metrics := cluster.Get[*metricsv1beta1.NodeMetrics](p.State, "", node)
		return metrics != nil && usage.SampleOf(metrics, p.State.Now).Predates(event)
	}
	for _, s := range p.Shifts {
		if predates(s.from, s.at) {
			p.adjustSample(s.from, rules.Amount{}, s.used)
		}
		if predates(s.to, s.at) {
			p.adjustSample(s.to, s.used.Beyond(s.estimate), rules.Amount{})
		}
	}
}

func (p *planner) adjustSample(node string, more, less rules.Amount) simulator.Undo {
	metrics := cluster.Get[*metricsv1beta1.NodeMetrics](p.State, "", node)
	if metrics == nil || !p.measured {
		return simulator.Nothing
	}
	used := rules.AmountOf(metrics.Usage).Plus(more).Beyond(less)
	metrics = new(*metrics)
	metrics.Usage = v1.ResourceList{
		v1.ResourceCPU: *resource.NewMilliQuantity(used.MilliCPU, resource.DecimalSI), v1.ResourceMemory: *resource.NewQuantity(used.Memory, resource.BinarySI),
	}
	return p.Put(metrics)
}
