package rebalance

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

// Why a drained pod has no other node.
const (
	tied      = "it is tied to the node, and is down until the node is back"
	stranded  = "no other node has room for it, so it is down until the node is back"
	comesBack = "it would come straight back to the cordoned node, so it stays, and is down while the node is"
)

var cordonTaint = v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}

// drain takes the pods off a cordoned node, until so many are in the way. It plays out even the moves that lack a flag, so that one
// plan shows all that is in the way.
func (p *planner) drain(node *v1.Node, mostSpared int) Plan {
	plan := emptyPlan()
	p.noPlace.Clear()
	var spent []*policyv1.PodDisruptionBudget
	for _, pod := range p.drainOrder(node) {
		// A rolling restart may have moved the pod with another replica.
		if !p.stillThere(pod) || len(plan.Spared) >= mostSpared {
			continue
		}
		move := p.newMove(pod, Drained, "its node is drained")
		move.waived = waivers{localData: true, downtime: true}
		switch eviction := p.JudgeEviction(pod); {
		case kube.IsNotReady(node):
			move.block(NodeDown, "its node is not Ready, so no kubelet would stop it: mend the node, or delete the Node")
			plan.Spared = append(plan.Spared, move)
		case pod.DeletionTimestamp != nil:
			move.block(Ending, "it is terminating")
			plan.WaitingPods = append(plan.WaitingPods, move)
		case rules.IsNodeAgent(pod) && !eviction.Allowed():
			move.block(simulator.Budget, eviction.Why()+", and is an operator's to release")
			plan.WaitingPods = append(plan.WaitingPods, move)
		case rules.IsNodeAgent(pod):
			move.warn(p.ControlPlane.MeantForNode(pod))
			plan.Left = append(plan.Left, move)
		default:
			moves := p.takeOff(move)
			// A budget gets nothing back for a pod that is down, until the node is open again.
			if last := moves[len(moves)-1]; eviction.Spent != nil && last.unplaced != "" && !p.stillThere(pod) {
				spent = append(spent, p.State.Find(eviction.Spent).(*policyv1.PodDisruptionBudget))
				p.Spend(eviction)
			}
			p.record(&plan, moves)
		}
	}
	for _, budget := range slices.Backward(spent) {
		p.Put(budget)
	}
	plan.Waiting = len(plan.WaitingPods)
	return plan
}

// record sorts a drain's moves into the plan's lists, by the flags that were really given.
func (p *planner) record(plan *Plan, moves []Move) {
	for _, move := range moves {
		switch p.refuseCosts(&move, p.waivers()); {
		case move.Obstacle != "":
			move.passing = move.others.Starting > 0 || p.RollingOut(move.pod) != ""
			plan.Spared = append(plan.Spared, move)
		case move.unplaced == comesBack:
			plan.Left = append(plan.Left, move)
		default:
			plan.Moves = append(plan.Moves, move)
		}
	}
}

// drainOrder puts the largest pods first, while there is most room for them. Pods that tolerate a cordon go before those, since an
// empty node would draw them back. Pods that are tied to the node, or that an operator must release, go last.
func (p *planner) drainOrder(node *v1.Node) []*v1.Pod {
	pods, whole := p.OrdinaryPods(p.Node(node.Name)), rules.AmountOf(node.Status.Allocatable)
	group, size := map[*v1.Pod]int{}, map[*v1.Pod]float64{}
	for _, pod := range pods {
		if size[pod] = usage.RequestsOf(pod).PercentOf(whole); p.IsTied(pod) || p.isOperatorsBudget(pod) {
			group[pod] = 1
		} else if rules.Tolerates(pod.Spec.Tolerations, cordonTaint) {
			group[pod] = -1
		}
	}
	slices.SortStableFunc(pods, func(a, b *v1.Pod) int { return cmp.Or(group[a]-group[b], cmp.Compare(size[b], size[a])) })
	return pods
}

// takeOff returns the pod's move, after any that make room for it on another node.
func (p *planner) takeOff(move Move) []Move {
	ways := p.ways(move)
	move = ways[len(ways)-1]
	if p.IsTied(move.pod) {
		return []Move{p.strand(move, tied)}
	}
	for _, way := range ways {
		made := way
		if p.play(&made) {
			return []Move{made}
		}
		if made.Obstacle != "" {
			continue
		}
		// The old pod is out of the way during the search, or its volume would tie the new one to the drained node.
		trial, next, waived := p.Try(), p.NextPod(move.pod), p.waivers()
		waived.downtime = waived.downtime && way.Restart == ""
		p.Remove(move.pod)
		room := p.openRoom(next, p.nearlyFitting(next, move.From), maxRoomMoves, waived, func() bool {
			made = way
			p.Put(move.pod)
			return p.play(&made)
		})
		if room != nil {
			trial.Keep()
			return append(room, made)
		}
		trial.Undo()
	}
	return []Move{p.strand(move, stranded)}
}

// strand evicts a pod that has no other node. It leaves one that would come back.
func (p *planner) strand(move Move, why string) Move {
	trial, evicted := p.Try(), move
	defer trial.Undo()
	evicted.unplaced = why
	if evicted.goesDown(why); !p.play(&evicted) {
		evicted.unplaced, evicted.Down = "", false // Something else is in its way, and room may not be.
		return evicted
	}
	if p.State.Find(move.pod).(*v1.Pod).Spec.NodeName != move.From && !p.BackedOff.Has(move.owner.GetUID()) {
		trial.Keep()
		return evicted
	}
	move.unplaced, move.Warning = comesBack, comesBack
	move.goesDown(comesBack)
	return move
}

// IsStranded reports whether the pod could run on another node, if only one had room.
func (m Move) IsStranded() bool { return m.unplaced == stranded }

// IsLastReplica reports whether the pod's workload has no other replica that is available.
func (m Move) IsLastReplica() bool { return m.others.Available == 0 }

// Drain is one node's plan in a round.
type Drain struct {
	Node string `json:"node"`
	Plan
}

// Round is a rehearsal of draining and reopening every node.
type Round struct {
	// Order holds the drains that work, each from where the last left off. Failed holds the rest.
	Order  []Drain `json:"order"`
	Failed []Drain `json:"failed"`
}

const (
	// maxPasses is how often a node is tried whose pods lack room. The drains of other nodes may free some.
	maxPasses = 3
	// sparedInRound is how many of the pods in a drain's way a round looks for.
	sparedInRound = 3
)

// Rehearse drains and reopens each Ready node in turn, and leaves the cluster as the round ends.
func Rehearse(s *simulator.Scheduler, options Options) Round {
	s.SampleThinly()
	p, round := newPlanner(s, options), Round{Order: []Drain{}, Failed: []Drain{}}
	p.Settle()
	for _, node := range cluster.Where(s.State, func(node *v1.Node) bool { return !kube.IsNotReady(node) }) {
		round.Failed = append(round.Failed, Drain{Node: node.Name})
	}
	for pass, moved := 0, true; pass < maxPasses && moved; pass++ {
		left := round.Failed
		moved, round.Failed = false, []Drain{}
		for _, drain := range left {
			if pass == 0 || slices.ContainsFunc(drain.Spared, Move.IsStranded) {
				p.triesLeft = maxPasses * maxVainTries / max(s.NodeCount(), maxPasses)
				drain.Plan = p.drainAndReopen(drain.Node)
			}
			if len(drain.Spared) == 0 {
				round.Order, moved = append(round.Order, drain), moved || len(drain.Moves) > 0
			} else {
				round.Failed = append(round.Failed, drain)
			}
		}
	}
	return round
}

// drainAndReopen changes nothing if the drain is blocked.
func (p *planner) drainAndReopen(name string) Plan {
	trial, node := p.Try(), p.Node(name).Node()
	defer trial.Undo()
	p.placed.Clear()
	p.Put(kube.Cordoned(node, true))
	plan := p.drain(node, sparedInRound)
	if len(plan.Spared) == 0 {
		p.Put(node)
		p.Settle()
		trial.Keep()
	}
	return plan
}
