// Package rebalance moves pods that have a better place now than the one they were given. kubectl berth rebalance
// and berth-controller both plan and move with it.
package rebalance

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const maxReached = "--max allows no more moves"

// Options limits what a plan may move. The zero value limits nothing but the loss of local data.
type Options struct {
	Namespace string
	// From is the node that the pods are on now.
	From     string
	Selector labels.Selector
	// Max is the most moves to plan.
	Max int
	// LocalData allows pods to be moved that would lose data by it.
	LocalData bool
	// TiersOnly leaves out the moves that only even a tier out.
	TiersOnly bool
	// MinAge is how long a pod must have existed.
	MinAge time.Duration
	// Unattended never takes a workload's last Ready replica, or one of a workload that is short of replicas. It
	// also stops at Max, and does not work out why pods wait.
	Unattended bool
	// BackedOff holds the UIDs of workloads to leave alone.
	BackedOff sets.Set[types.UID]
	Shifts    Shifts

	// held is set once a run has evicted a pod. Budgets then dip for a moment, so only the pods that they held
	// at the start are left out, and the Eviction API guards the rest.
	held sets.Set[types.UID]
}

func (o Options) selects(pod *v1.Pod) bool {
	return (o.Namespace == "" || pod.Namespace == o.Namespace) && (o.From == "" || pod.Spec.NodeName == o.From) &&
		(o.Selector == nil || o.Selector.Matches(labels.Set(pod.Labels)))
}

// Cause is what is wrong with a pod's node. It is a metric's label.
type Cause string

// The values of Cause.
const (
	OnControlPlane Cause = "control-plane"
	Spilled        Cause = "spilled"
	Outsider       Cause = "outsider"
	Overload       Cause = "overload"
	Crowded        Cause = "crowded"
	Hot            Cause = "hot"
)

// Causes lists them all.
var Causes = []Cause{OnControlPlane, Spilled, Outsider, Overload, Crowded, Hot}

// withinTier reports whether a move for this cause only evens things out, and so must cost its workload nothing.
func (c Cause) withinTier() bool { return c == Crowded || c == Hot }

// Move is a pod that has, or lacks, a better place.
type Move struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Why says what is wrong with where it is.
	Why  string `json:"why"`
	From string `json:"from"`
	To   string `json:"to"`
	// Restart names the Deployment whose rolling restart moves the pod. Without one, the pod is evicted.
	Restart string `json:"restart,omitempty"`
	// Reclaims names the borrowers that the replacement will evict from its pool.
	Reclaims []string `json:"reclaims,omitempty"`
	// Warning says what the move costs, if that is more than a restart of one of several replicas.
	Warning string `json:"warning,omitempty"`
	// Obstacle says why it is not moved, and Reason is the kind of obstacle, for counting.
	Obstacle string `json:"obstacle,omitempty"`
	Reason   Reason `json:"reason,omitempty"`

	pod      *v1.Pod
	owner    cluster.Object
	restart  *appsv1.Deployment
	cause    Cause
	fromTier rules.Tier
	budgeted bool
	// wanted is how many replicas its controller asks for, and used is what it adds to its node's heat.
	wanted int
	used   rules.Amount
	// template is its controller's.
	template *v1.PodTemplateSpec
}

// Pod returns the pod as the plan saw it.
func (m Move) Pod() *v1.Pod { return m.pod }

// Plan is what a rebalance would do.
type Plan struct {
	Moves []Move `json:"moves"`
	// Spared is the pods that have a better place and an obstacle.
	Spared []Move `json:"spared"`
	// Waiting counts WaitingPods: those that are out of place, and have no better one yet.
	Waiting     int    `json:"waiting"`
	WaitingPods []Move `json:"waitingPods"`
}

// Staying counts the pods that stay by their reason, as in "3 pods: local data", the commonest first.
func (p Plan) Staying() []string {
	counts := map[Reason]int{}
	for _, move := range slices.Concat(p.Spared, p.WaitingPods) {
		counts[cmp.Or(move.Reason, NoRoom)]++
	}
	var lines []string
	for _, reason := range slices.SortedFunc(maps.Keys(counts), func(a, b Reason) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		lines = append(lines, text.Count(counts[reason], "pod")+": "+string(reason))
	}
	return lines
}

// planner plays moves out on the scheduler.
type planner struct {
	*simulator.Scheduler
	Options
	// replicas holds the unfinished pods of each controller, as they were before any move.
	replicas map[types.UID][]*v1.Pod
	// placed holds the pods that were Pending, and that the plan has given a node.
	placed  sets.Set[types.UID]
	readers []plugin.NodeReader
	// measured is set if some worker has a usage sample.
	measured bool
	// coolest holds the open workers' heats in order. It is nil after a move.
	coolest []heat
}

func newPlanner(s *simulator.Scheduler, options Options) *planner {
	p := &planner{Scheduler: s, Options: options, replicas: replicasByController(s.State), placed: sets.New[types.UID]()}
	workload.SettleQuotas(s.State)
	p.readers = plugin.All[plugin.NodeReader](s.Berth.Framework())
	p.measured = len(cluster.All[*metricsv1beta1.NodeMetrics](s.State)) > 0 &&
		slices.ContainsFunc(s.Nodes(), func(info fwk.NodeInfo) bool { return !s.ControlPlane.Has(info.Node()) && p.loadOf(info) != nil })
	p.applyShifts()
	// Pods that are Pending now will take any room before a replacement does.
	p.placePending(cluster.Where(s.State, func(pod *v1.Pod) bool { return workload.Waiting(pod) && s.Unserved(pod) == "" }))
	return p
}

func (p *planner) placePending(pods []*v1.Pod) {
	for pod, outcome := range p.PlaceAll(pods) {
		if outcome.Node != "" {
			p.placed.Insert(pod.UID)
		}
	}
}

// MakePlan plays the moves out on the scheduler, until none is left. Each improves a pod's tier, or else its workload's spread, or
// else a node's heat, and worsens none that comes before. That is why it ends, and why a second plan is empty.
func MakePlan(s *simulator.Scheduler, options Options) Plan {
	p, plan := newPlanner(s, options), Plan{Moves: []Move{}}
	reasons := []func() []Move{p.misplaced, p.crowded, p.hot}
	if options.TiersOnly {
		reasons = reasons[:1]
	}
	for planned := -1; planned != len(plan.Moves); {
		planned, plan.Spared, plan.WaitingPods = len(plan.Moves), []Move{}, []Move{}
		spared := sets.New[*v1.Pod]()
		for _, candidates := range reasons {
			if !p.consider(&plan, candidates(), spared) {
				return plan
			}
		}
	}
	plan.Waiting = len(plan.WaitingPods)
	if !options.Unattended {
		p.explainWaiting(plan.WaitingPods)
		p.shareRoom(plan.Spared)
	}
	return plan
}

// consider adds each move to one of the plan's lists, or none. It reports whether the plan should go on.
func (p *planner) consider(plan *Plan, moves []Move, spared sets.Set[*v1.Pod]) bool {
	full := func() bool { return p.Max > 0 && len(plan.Moves) == p.Max }
	for _, move := range moves {
		if full() && p.Unattended {
			return false
		}
		if !p.stillThere(move.pod) || spared.Has(move.pod) || (move.cause == Hot && !p.mayCool(move.From, move.used)) {
			continue
		}
		p.chooseMethod(&move)
		outcome := p.tryMove(move)
		if outcome.Node == "" {
			if !move.cause.withinTier() {
				plan.WaitingPods = append(plan.WaitingPods, move)
			}
			continue
		}
		move.To = outcome.Node
		if p.judge(&move, outcome.Victims); move.Obstacle == "" && full() {
			move.Reason, move.Obstacle = MaxReached, maxReached
		}
		if move.Obstacle != "" {
			plan.Spared = append(plan.Spared, move)
			spared.Insert(move.pod)
		} else if p.commit(&move, outcome) {
			plan.Moves = append(plan.Moves, move)
		}
	}
	return true
}

// shareRoom leaves a destination only to as many of the pods that stay as would find one together.
func (p *planner) shareRoom(spared []Move) {
	defer p.Trial()()
	for i := range spared {
		move := spared[i]
		if spared[i].To = ""; p.stillThere(move.pod) {
			if outcome := p.tryMove(move); outcome.Node != "" && p.commit(&move, outcome) {
				spared[i].To = move.To
			}
		}
	}
}

func (p *planner) movable(pod *v1.Pod) bool {
	return p.selects(pod) && pod.DeletionTimestamp == nil && !p.placed.Has(pod.UID)
}

// stillThere is false of a borrower that an earlier move has reclaimed from.
func (p *planner) stillThere(pod *v1.Pod) bool {
	return cluster.Get[*v1.Pod](p.State, pod.Namespace, pod.Name) == pod
}

func isMember(membership *pools.Membership) bool {
	return len(membership.Own) > 0 || membership.ClaimsTaintPool()
}

// misplaced returns the pods that are not in the best tier they could have, the worst placed first.
func (p *planner) misplaced() []Move {
	var moves []Move
	for _, node := range cluster.All[*v1.Node](p.State) {
		nodePools, controlPlane := p.Pools.PoolsOf(node), p.ControlPlane.Has(node)
		for _, pod := range p.OrdinaryPods(p.Node(node.Name)) {
			if !p.movable(pod) {
				continue
			}
			membership := p.Membership(pod)
			if !controlPlane && nodePools.Key() == "" && !isMember(membership) {
				continue // Most pods are such, and ranking one is costly.
			}
			move := p.newMove(pod, node, Spilled, "outside its pool")
			switch poolTier := membership.PoolTier(nodePools); {
			case move.fromTier == rules.TierOwnPool, move.fromTier == rules.TierShared && !isMember(membership):
				continue
			case poolTier > rules.TierShared:
				move.cause, move.Why = Outsider, "outsider in pool "+text.List(nodePools.Names())
			case controlPlane && move.fromTier > rules.TierShared:
				move.cause, move.Why = OnControlPlane, "on a control-plane node"
			}
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(b.fromTier, a.fromTier) })
	return moves
}

func (p *planner) newMove(pod *v1.Pod, node *v1.Node, cause Cause, why string) Move {
	move := Move{
		Namespace: pod.Namespace, Name: pod.Name, From: node.Name, Why: why,
		pod: pod, owner: workload.Owner(p.State, pod), cause: cause, fromTier: p.Ranking(pod).Tier(node), used: p.useOf(pod),
	}
	if controller := workload.Controller(p.State, pod); controller != nil {
		move.wanted, move.template = workload.Replicas(controller), workload.Template(controller)
	}
	return move
}
