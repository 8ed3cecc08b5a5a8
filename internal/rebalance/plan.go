package rebalance

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const maxReached = "--max allows no more moves"

// Options limits what a plan may move. The zero value allows no loss of local data and no downtime, and limits nothing else.
type Options struct {
	Namespace string
	// For limits the plan to making room for one Pending pod, or for a workload's. It is namespace/name.
	For string
	// Drain names a node that the plan is to empty, in place of all other moves.
	Drain string
	// From is the node that the pods are on now.
	From     string
	Selector labels.Selector
	// Max is the most moves to plan.
	Max int
	// LocalData allows pods to be moved that would lose data by it.
	LocalData bool
	// Downtime allows a workload's last available replica to be evicted.
	Downtime bool
	// TiersOnly leaves out the moves that only even a tier out.
	TiersOnly bool
	// MinAge is how long a pod must have existed.
	MinAge time.Duration
	// Unattended moves only Berth's pods, and none of a workload that is short of replicas or whose budget allows no
	// eviction. It also stops at Max, and does not work out why pods wait.
	Unattended bool
	// BackedOff holds the UIDs of workloads to leave alone.
	BackedOff sets.Set[types.UID]
	Recent    RecentMoves
}

// planner plays moves out on the scheduler.
type planner struct {
	*simulator.Scheduler
	Options
	readers []plugin.NodeReader
	// measured is set if the cluster has a metrics API, even one that does not answer. Otherwise requests stand in for use.
	measured bool
	// byLoad holds the open nodes' loads, coolest first. It is nil after a move.
	byLoad []load
	// placed holds the pods that were Pending, and that the plan has given a node.
	placed sets.Set[types.UID]
	// noPlace holds the pods that were found to have no other node to go to, since the last search for room began.
	noPlace sets.Set[*v1.Pod]
	// triesLeft is how many more moves the searches for room may try in vain.
	triesLeft int
}

func newPlanner(s *simulator.Scheduler, options Options) *planner {
	p := &planner{Scheduler: s, Options: options, placed: sets.New[types.UID](), noPlace: sets.New[*v1.Pod](), triesLeft: maxVainTries}
	p.readers = plugin.All[plugin.NodeReader](s.Berth.Framework())
	p.measured = len(cluster.All[*metricsv1beta1.NodeMetrics](s.State)) > 0 || s.State.Hides(usage.Input.String())
	if !options.Unattended {
		for _, node := range cluster.Where(s.State, IsHeld) {
			p.Put(kube.Cordoned(node, false))
		}
	}
	p.applyRecentMoves()
	return p
}

func (o Options) waivers() waivers { return waivers{o.LocalData, o.Downtime} }

// settle places the Pending pods, which would take any room before a replacement does.
func (p *planner) settle() {
	for _, pod := range p.Settle() {
		p.placed.Insert(pod.UID)
	}
}

// MakePlan plays moves out on the scheduler until none is left. The reasons to move are ranked: room for a Pending pod, a better
// tier, replicas apart, and a cooler node. No move makes a higher reason worse, so the plan ends, and a second plan is empty.
func MakePlan(s *simulator.Scheduler, options Options) Plan {
	p, plan := newPlanner(s, options), emptyPlan()
	if options.Drain != "" {
		node := s.Node(options.Drain).Node()
		p.Put(kube.Cordoned(node, true))
		p.settle()
		return p.drain(node, math.MaxInt)
	}
	p.settle()
	reasons := []func() []Move{p.misplaced, p.crowded, p.hot}
	if options.TiersOnly {
		reasons = reasons[:1]
	} else if options.For != "" {
		reasons = nil
	}
	for planned := -1; planned != len(plan.Moves); {
		planned, plan.Spared, plan.WaitingPods = len(plan.Moves), []Move{}, []Move{}
		if !options.Unattended && !options.TiersOnly {
			p.makeRoom(&plan, slices.DeleteFunc(p.Pending(), p.isNotAskedFor))
		}
		spared := sets.New[*v1.Pod]()
		for _, candidates := range reasons {
			for _, move := range candidates() {
				if p.Unattended && p.isFull(&plan) {
					return plan
				}
				was, _ := p.loadOf(p.Node(move.From))
				if p.stillThere(move.pod) && !spared.Has(move.pod) && (move.cause != Hot || p.mayCool(was, move.used, move.pod)) && p.consider(&plan, move) {
					spared.Insert(move.pod)
				}
			}
		}
	}
	if plan.Waiting = len(plan.WaitingPods); p.For != "" && len(plan.Moves)+len(plan.Hints) == 0 {
		plan.Hints = []string{fmt.Sprintf("%s has no Pending pod that moving %d others or fewer would help", p.For, maxRoomMoves)}
	}
	if !options.Unattended {
		p.explainWaiting(plan.WaitingPods)
		p.shareRoom(plan.Spared)
	}
	return plan
}

func (p *planner) isFull(plan *Plan) bool { return p.Max > 0 && len(plan.Moves) >= p.Max }

// consider adds the move to one of the plan's lists, or to none. It reports whether that was Spared.
func (p *planner) consider(plan *Plan, move Move) bool {
	trial := p.Try()
	defer trial.Undo()
	moved := p.attempt(&move)
	switch {
	case moved && !p.isFull(plan):
		trial.Keep()
		plan.Moves = append(plan.Moves, move)
	case move.To != "", move.Reason == Refusal && !move.cause.evensOut():
		move.block(MaxReached, maxReached)
		plan.Spared = append(plan.Spared, move)
		return true
	case !move.cause.evensOut():
		move.Reason, move.Obstacle = "", ""
		plan.WaitingPods = append(plan.WaitingPods, move)
	}
	return false
}

// shareRoom clears To on the blocked moves that would not all fit together.
func (p *planner) shareRoom(spared []Move) {
	defer p.Try().Undo()
	for i, move := range spared {
		trial := p.Try()
		if spared[i].To = ""; p.stillThere(move.pod) {
			if p.replace(&move, p.nextFor(move)); move.To != "" {
				spared[i].To = move.To
				trial.Keep()
			}
		}
		trial.Undo()
	}
}

// movable reports whether the options select the pod, and it is one that runs already.
func (p *planner) movable(pod *v1.Pod) bool {
	return (p.Namespace == "" || pod.Namespace == p.Namespace) && (p.From == "" || pod.Spec.NodeName == p.From) &&
		(p.Selector == nil || p.Selector.Matches(labels.Set(pod.Labels))) && pod.DeletionTimestamp == nil && !p.placed.Has(pod.UID)
}

// stillThere is false of a pod that an earlier move has replaced or evicted.
func (p *planner) stillThere(pod *v1.Pod) bool { return p.State.Find(pod) == cluster.Object(pod) }

func (p *planner) newMove(pod *v1.Pod, cause Cause, why string) Move {
	return Move{
		Namespace: pod.Namespace, Name: pod.Name, From: pod.Spec.NodeName, Why: why, pod: pod, cause: cause, used: p.useOf(pod), waived: p.waivers(),
		owner: workload.Owner(p.State, pod), template: workload.Template(workload.Controller(p.State, pod)),
		fromTier: p.Ranking(pod).Tier(p.Node(pod.Spec.NodeName).Node()),
	}
}

// misplaced returns the pods that are not in the best tier they could have, or that have passed a taint, the worst placed first.
func (p *planner) misplaced() []Move {
	var moves []Move
	nodes := p.Nodes()
	hasWorkers := slices.ContainsFunc(nodes, func(info fwk.NodeInfo) bool { return !p.ControlPlane.Has(info.Node()) })
	for _, info := range nodes {
		nodePools, onMaster := p.Pools.PoolsOf(info.Node()), hasWorkers && p.ControlPlane.Has(info.Node())
		for _, pod := range slices.DeleteFunc(p.OrdinaryPods(info), func(pod *v1.Pod) bool { return !p.movable(pod) }) {
			if taint := p.PassedTaint(pod); taint != nil && p.maySteer(pod) && (!p.Unattended || p.IsBerth(p.NextPod(pod).Spec.SchedulerName)) {
				moves = append(moves, p.newMove(pod, Tainted, "it does not tolerate its node's taint "+taint.ToString()))
				continue
			}
			membership := p.Membership(pod)
			isMember := len(membership.Own) > 0 || membership.ClaimsTaintPool()
			if !onMaster && nodePools.Key() == "" && !isMember {
				continue // Most pods are such, and ranking one is costly.
			}
			move := p.newMove(pod, Spilled, "outside its pool")
			switch {
			case move.fromTier == rules.TierOwnPool, move.fromTier == rules.TierShared && !isMember:
				continue
			case membership.PoolTier(nodePools) > rules.TierShared:
				move.cause, move.Why = Outsider, "outsider in pool "+text.List(nodePools.Names())
			case onMaster && move.fromTier > rules.TierShared:
				move.cause, move.Why = OnControlPlane, "on a control-plane node"
			}
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(b.fromTier, a.fromTier) })
	return moves
}

// maySteer reports whether a pod may be moved for a reason that any scheduler heeds. By hand, that goes for kube-scheduler's pods too.
func (p *planner) maySteer(pod *v1.Pod) bool {
	name := pod.Spec.SchedulerName
	return p.movable(pod) && kube.ControllerUID(pod) != "" && (p.IsBerth(name) || (!p.Unattended && name == v1.DefaultSchedulerName))
}

// replicasByNode counts the pods of a controller that are not terminating, on each node that has some.
func (p *planner) replicasByNode(controller types.UID) map[string]int {
	counts := map[string]int{}
	for pod := range cluster.ControlledBy[*v1.Pod](p.State, controller) {
		if pod.Spec.NodeName != "" && workload.IsRecreated(pod) {
			counts[pod.Spec.NodeName]++
		}
	}
	return counts
}

// crowded returns the pods that share a node with other replicas, where some open node has at least two fewer.
func (p *planner) crowded() []Move {
	open := kube.Names(cluster.Where(p.State, kube.IsOpen))
	counts, fewest := map[types.UID]map[string]int{}, map[types.UID]int{}
	var moves []Move
	for _, info := range p.Nodes() {
		for _, pod := range p.OrdinaryPods(info) {
			controller := kube.ControllerUID(pod)
			if counts[controller] == nil {
				counts[controller] = p.replicasByNode(controller)
				if byNode := counts[controller]; len(byNode) >= len(open) && len(open) > 0 {
					fewest[controller] = byNode[slices.MinFunc(open, func(a, b string) int { return byNode[a] - byNode[b] })]
				}
			}
			if counts[controller][pod.Spec.NodeName] >= fewest[controller]+2 && p.maySteer(pod) {
				moves = append(moves, p.newMove(pod, Crowded, "shares its node with other replicas"))
			}
		}
	}
	return moves
}

// explainWaiting gives each move an Obstacle that says what keeps its pod off the better nodes.
func (p *planner) explainWaiting(moves []Move) {
	reasons := map[string]string{}
	for i, move := range moves {
		key := fmt.Sprint(workload.Likeness(move.pod), move.fromTier, move.cause)
		if reasons[key] == "" {
			reasons[key] = p.whyWaiting(move)
		}
		moves[i].block(NoRoom, reasons[key])
	}
}

func (p *planner) whyWaiting(move Move) string {
	defer p.Try().Undo()
	next := p.nextFor(move)
	p.Remove(move.pod)
	ranking, diagnosis := p.Ranking(next), p.Diagnose(next)
	better, takenByPending, refused := 0, false, map[string][]string{}
	for _, info := range p.Nodes() {
		if info.Node().Name == move.From || (move.cause != Tainted && ranking.Tier(info.Node()) >= move.fromTier) {
			continue
		}
		better++
		for _, status := range diagnosis.Refusals(info) {
			for _, reason := range status.Reasons() {
				refused[reason] = append(refused[reason], info.Node().Name)
			}
		}
		takenByPending = takenByPending || slices.ContainsFunc(info.GetPods(), func(other fwk.PodInfo) bool { return p.placed.Has(other.GetPod().UID) })
	}
	switch {
	case better == 0 && move.cause == Spilled:
		return "its pool has no node that is open to it"
	case better == 0:
		return "the cluster has no better node that is open to it"
	case len(diagnosis.Blockers) > 0:
		return "its replacement could not be scheduled: " + diagnosis.Blockers[0].Message()
	case len(refused) == 0:
		return "no better node could reserve its volumes or devices"
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		parts = append(parts, text.List(refused[reason])+": "+reason)
	}
	if takenByPending {
		parts = append(parts, "Pending pods take their room first")
	}
	return strings.Join(parts, "; ")
}
