package rebalance

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const (
	// maxRoomMoves is the most pods that move to make room for one.
	maxRoomMoves = 3
	// maxRoomNodes is how many nodes are tried for one pod, so that the search costs no more in a large cluster.
	maxRoomNodes = 12
	// maxVainTries bounds the moves that one plan tries and gives up, in a cluster that has many Pending pods and no room.
	maxVainTries = 4000
)

// RoomFor returns the plan that makes room for these Pending pods, and leaves it made in the scheduler's cluster.
func RoomFor(s *simulator.Scheduler, pods []*v1.Pod, options Options) Plan {
	plan := emptyPlan()
	newPlanner(s, options).makeRoom(&plan, slices.Clone(pods))
	return plan
}

func (p *planner) isNotAskedFor(pod *v1.Pod) bool {
	return p.For != "" && p.For != cluster.NameOf(pod).String() && p.For != cluster.NameOf(workload.Owner(p.State, pod)).String()
}

// makeRoom adds the moves that let Pending pods start. Within a priority the smallest pod is served first, or it would take the
// room that is made for a larger one.
func (p *planner) makeRoom(plan *Plan, pending []*v1.Pod) {
	slices.SortStableFunc(pending, func(a, b *v1.Pod) int {
		one, other := usage.RequestsOf(a), usage.RequestsOf(b)
		return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)), cmp.Compare(one.Memory, other.Memory), cmp.Compare(one.MilliCPU, other.MilliCPU))
	})
	if p.triesLeft <= 0 {
		return
	}
	plan.Hints = nil
	p.noPlace.Clear()
	hopeless, planned := sets.New[string](), len(plan.Moves)
	for _, pod := range pending {
		starts := func() bool { return p.Place(pod).Node != "" && p.Start(pod) }
		likeness := workload.Likeness(pod)
		if hopeless.Has(likeness) || workload.RefusalOf(pod) != nil {
			continue
		}
		if p.triesLeft <= 0 {
			plan.Hints = append(plan.Hints, "too many pods are Pending to look for room for all: --for names one")
			return
		}
		// The room that was made for another pod may do for this one too.
		if len(plan.Moves) > planned && starts() {
			p.placed.Insert(pod.UID)
			continue
		}
		most := maxRoomMoves
		if p.Max > 0 {
			most = min(most, p.Max-len(plan.Moves))
		}
		nodes := p.nearlyFitting(pod, "")
		if moves := p.openRoom(pod, nodes, most, p.waivers(), starts); moves != nil {
			moves[len(moves)-1].pending = pod
			plan.Moves = append(plan.Moves, moves...)
			p.placed.Insert(pod.UID)
			continue
		}
		hopeless.Insert(likeness)
		trial := p.Try()
		if moves := p.openRoomWith(pod, nodes, most, waivers{p.LocalData, true}, starts); moves != nil {
			down := kube.FullNames(text.Map(slices.DeleteFunc(moves, func(move Move) bool { return !move.Down }), Move.Pod))
			plan.Hints = append(plan.Hints, fmt.Sprintf("%s would get room with --allow-downtime, and %s would be down while it moves", cluster.NameOf(pod), text.List(down)))
		}
		trial.Undo()
	}
}

// openRoom moves the fewest pods off one of the nodes so that the pod fits there, and then calls use. It keeps the moves only if use
// succeeds. It spends nothing that is waived where it can do without.
func (p *planner) openRoom(pod *v1.Pod, nodes []nearFit, most int, waived waivers, use func() bool) []Move {
	moves := p.openRoomWith(pod, nodes, most, waivers{}, use)
	if moves == nil && waived != (waivers{}) {
		return p.openRoomWith(pod, nodes, most, waived, use)
	}
	return moves
}

func (p *planner) openRoomWith(pod *v1.Pod, nodes []nearFit, most int, waived waivers, use func() bool) []Move {
	for limit := 1; limit <= most; limit++ {
		for _, near := range nodes {
			if near.fewestMoves > limit || p.triesLeft <= 0 {
				break
			}
			trial := p.Try()
			if moves := p.clear(near.node, pod, limit, waived); moves != nil && use() {
				trial.Keep()
				p.triesLeft += len(moves)
				return moves
			}
			trial.Undo()
		}
	}
	return nil
}

// nearFit is a node that only its pods keep another pod off.
type nearFit struct {
	node *v1.Node
	// fewestMoves is a lower bound.
	fewestMoves int
	// lacking is the share of the pod's requests that the node has no room for.
	lacking float64
}

// nearlyFitting returns the nodes on which room for the pod is most likely to be made, the likeliest first.
func (p *planner) nearlyFitting(pod *v1.Pod, except string) []nearFit {
	if p.triesLeft--; p.triesLeft <= 0 {
		return nil
	}
	needs, mostFree := usage.RequestsOf(pod), p.mostFree()
	var near []nearFit
	for _, info := range p.Nodes() {
		short, best := needs.Beyond(simulator.Free(info)), 0.0
		for resident, requests := range mayFitElsewhere(info, mostFree) {
			if cover := coverOf(short, requests); cover > best && !p.noPlace.Has(resident) {
				best = cover
			}
		}
		if best*maxRoomMoves >= 1 && info.Node().Name != except {
			near = append(near, nearFit{info.Node(), int(math.Ceil(1 / best)), short.PercentOf(needs)})
		}
	}
	if len(near) == 0 {
		return nil
	}
	slices.SortStableFunc(near, func(a, b nearFit) int { return cmp.Or(a.fewestMoves-b.fewestMoves, cmp.Compare(a.lacking, b.lacking)) })
	diagnosis, kept := p.Diagnose(pod), 0
	return slices.DeleteFunc(near, func(n nearFit) bool {
		if kept == maxRoomNodes || len(diagnosis.Blockers) > 0 ||
			slices.ContainsFunc(diagnosis.Refusals(p.Node(n.node.Name)), func(status *fwk.Status) bool { return status.Code() != fwk.Unschedulable }) {
			return true
		}
		kept++
		return false
	})
}

// mostFree returns the most of each resource that any open node has free. No larger pod can move.
func (p *planner) mostFree() (most rules.Amount) {
	for _, info := range p.Nodes() {
		if kube.IsOpen(info.Node()) {
			most = most.AtLeast(simulator.Free(info))
		}
	}
	return most
}

// mayFitElsewhere yields the node's pods that are no larger than mostFree, with their requests.
func mayFitElsewhere(info fwk.NodeInfo, mostFree rules.Amount) iter.Seq2[*v1.Pod, rules.Amount] {
	return func(yield func(*v1.Pod, rules.Amount) bool) {
		for _, resident := range info.GetPods() {
			if requests := rules.AmountIn(resident.CalculateResource().Resource); !requests.Exceeds(mostFree) && !yield(resident.GetPod(), requests) {
				return
			}
		}
	}
}

// coverOf returns how much of a shortfall would end if a pod with these requests left, from 0 to 1.
func coverOf(short, requests rules.Amount) float64 {
	left := short.Beyond(requests)
	lacks := left.PercentOf(short)
	if short.MilliCPU > 0 && short.Memory > 0 {
		lacks = (left.PercentOf(rules.Amount{MilliCPU: short.MilliCPU}) + left.PercentOf(rules.Amount{Memory: short.Memory})) / 2
	}
	return 1 - lacks/100 + 1e-9 // Three thirds must not fall short by rounding.
}

// clear moves up to limit pods off the node, which is cordoned meanwhile. It returns nil unless the pod then fits there.
func (p *planner) clear(node *v1.Node, pod *v1.Pod, limit int, waived waivers) (moves []Move) {
	tried := sets.New[*v1.Pod]()
	for len(moves) < limit {
		inTheWay, before := p.inTheWay(pod, node, limit-len(moves)), len(moves)
		p.Put(kube.Cordoned(node, true))
		for _, resident := range inTheWay {
			if tried.Has(resident) {
				continue
			}
			move := p.newMove(resident, MakesRoom, "it makes room for "+cluster.NameOf(pod).String())
			move.For, move.held, move.waived = cluster.NameOf(pod).String(), node, waived
			if p.triesLeft--; p.attempt(&move) {
				moves = append(moves, move)
				break
			}
			if tried.Insert(resident); move.Obstacle == "" && len(moves) == 0 && (move.Restart == "" || waived.downtime) {
				p.noPlace.Insert(resident)
			}
		}
		if p.Put(node); len(moves) == before {
			break
		}
		if p.fits(pod, node) {
			return moves
		}
	}
	return nil
}

func (p *planner) fits(pod *v1.Pod, node *v1.Node) bool {
	diagnosis := p.Diagnose(pod)
	return len(diagnosis.Blockers)+len(diagnosis.Refusals(p.Node(node.Name))) == 0
}

// inTheWay returns the pods whose leaving could let the pod fit within so many moves. The one that covers most of the shortfall is
// first, and the smallest of equals.
func (p *planner) inTheWay(pod *v1.Pod, node *v1.Node, moves int) []*v1.Pod {
	info := p.Node(node.Name)
	short, whole := usage.RequestsOf(pod).Beyond(simulator.Free(info)), rules.AmountIn(info.GetAllocatable())
	covers, size := map[*v1.Pod]float64{}, map[*v1.Pod]float64{}
	for other, requests := range mayFitElsewhere(info, p.mostFree()) {
		if !p.noPlace.Has(other) && p.maySteer(other) {
			covers[other], size[other] = coverOf(short, requests), requests.PercentOf(whole)
		}
	}
	residents := slices.DeleteFunc(p.OrdinaryPods(info), func(other *v1.Pod) bool { return covers[other]*float64(moves) < 1 })
	// Another rule refuses the pod, such as a host port, a GPU or the control plane's headroom. If no one pod is the cause, a large one helps most.
	if short == (rules.Amount{}) {
		for _, other := range residents {
			trial := p.Try()
			p.triesLeft--
			if p.Remove(other); !p.fits(pod, node) {
				covers[other] = size[other] / (size[other] + 100)
			}
			trial.Undo()
		}
		residents = slices.DeleteFunc(residents, func(other *v1.Pod) bool { return moves == 1 && covers[other] < 1 })
	}
	slices.SortStableFunc(residents, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(covers[b], covers[a]), cmp.Compare(size[a], size[b]))
	})
	return residents
}
