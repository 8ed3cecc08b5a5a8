// Package rebalance moves pods that have a better place now than the one they were given. kubectl berth rebalance
// and berth-controller both plan and move with it.
package rebalance

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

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
	// MinAge is how long a pod must have existed.
	MinAge time.Duration
	// Unattended never takes a workload's last Ready replica, or one of a workload that is short of replicas. It
	// also stops at Max, and does not work out why pods wait.
	Unattended bool
	// BackedOff holds the UIDs of workloads to leave alone.
	BackedOff sets.Set[types.UID]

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
)

// Move is a pod that is out of place.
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
	// Obstacle says why it is not moved.
	Obstacle string `json:"obstacle,omitempty"`

	pod      *v1.Pod
	owner    cluster.Object
	restart  *appsv1.Deployment
	cause    Cause
	fromTier rules.Tier
	budgeted bool
}

// Plan is what a rebalance would do.
type Plan struct {
	Moves []Move `json:"moves"`
	// Spared is the pods that have a better place and an obstacle.
	Spared []Move `json:"spared"`
	// Waiting counts WaitingPods: those that are out of place, and have no better one yet.
	Waiting     int    `json:"waiting"`
	WaitingPods []Move `json:"waitingPods"`
}

// planner plays moves out on the scheduler.
type planner struct {
	*simulator.Scheduler
	Options
	// replicas holds the unfinished pods of each controller, as they were before any move.
	replicas map[types.UID][]*v1.Pod
	// placed holds the pods that were Pending, and that the plan has given a node.
	placed sets.Set[types.UID]
}

func newPlanner(s *simulator.Scheduler, options Options) *planner {
	p := &planner{Scheduler: s, Options: options, replicas: replicasByController(s.State), placed: sets.New[types.UID]()}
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

// MakePlan plays the moves out on the scheduler, until none is left. Each takes a pod to a strictly better tier,
// which is why it ends, and why a second plan is empty.
func MakePlan(s *simulator.Scheduler, options Options) Plan {
	p, plan := newPlanner(s, options), Plan{Moves: []Move{}}
	full := func() bool { return options.Max > 0 && len(plan.Moves) == options.Max }
	for planned := -1; planned != len(plan.Moves); {
		planned, plan.Spared, plan.WaitingPods = len(plan.Moves), []Move{}, []Move{}
		for _, move := range p.misplaced() {
			if full() && options.Unattended {
				return plan
			}
			if !p.stillThere(move.pod) {
				continue
			}
			p.chooseMethod(&move)
			outcome, undo := p.tryMove(move)
			undo()
			if outcome.Node == "" {
				plan.WaitingPods = append(plan.WaitingPods, move)
				continue
			}
			move.To = outcome.Node
			move.Obstacle, move.budgeted = p.obstacle(move)
			if move.Obstacle == "" && full() {
				move.Obstacle = maxReached
			}
			if move.Obstacle != "" {
				plan.Spared = append(plan.Spared, move)
			} else if p.commit(&move) {
				plan.Moves = append(plan.Moves, move)
			}
		}
	}
	plan.Waiting = len(plan.WaitingPods)
	if !options.Unattended {
		p.explainWaiting(plan.WaitingPods)
	}
	return plan
}

// stillThere is false of a borrower that an earlier move has reclaimed from.
func (p *planner) stillThere(pod *v1.Pod) bool {
	return cluster.Get[*v1.Pod](p.State, pod.Namespace, pod.Name) == pod
}

// commit makes the move for good, and places the borrowers that it evicts.
func (p *planner) commit(move *Move) bool {
	outcome, _ := p.tryMove(*move)
	move.To = outcome.Node
	var recreated []*v1.Pod
	for _, victim := range outcome.Victims {
		move.Reclaims = append(move.Reclaims, cluster.NameOf(victim).String())
		if workload.Controller(p.State, victim) != nil {
			recreated = append(recreated, p.replacement(victim))
		}
	}
	p.placePending(recreated)
	return move.To != ""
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
			if !p.selects(pod) || pod.DeletionTimestamp != nil || p.placed.Has(pod.UID) {
				continue
			}
			membership := p.Membership(pod)
			if !controlPlane && nodePools.Key() == "" && !isMember(membership) {
				continue // Most pods are such, and ranking one is costly.
			}
			move := p.newMove(pod, node)
			switch poolTier := membership.PoolTier(nodePools); {
			case move.fromTier == rules.TierOwnPool, move.fromTier == rules.TierShared && !isMember(membership):
				continue
			case poolTier > rules.TierShared:
				move.cause, move.Why = Outsider, "outsider in pool "+text.List(nodePools.Names())
			case controlPlane && move.fromTier > rules.TierShared:
				move.cause, move.Why = OnControlPlane, "on a control-plane node"
			default:
				move.cause, move.Why = Spilled, "spilled from its pool"
			}
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(b.fromTier, a.fromTier) })
	return moves
}

func (p *planner) newMove(pod *v1.Pod, node *v1.Node) Move {
	return Move{
		Namespace: pod.Namespace, Name: pod.Name, From: node.Name,
		pod: pod, owner: workload.Owner(p.State, pod), fromTier: p.Ranking(pod).Tier(node),
	}
}
