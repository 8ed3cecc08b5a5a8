// Package rebalance moves pods that have a better place now than the one they were given.
package rebalance

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// Options limits what a plan may move.
type Options struct {
	// Namespace is empty for all.
	Namespace string
	// LocalData allows pods to be moved that would lose data by it.
	LocalData bool

	// held is set once a run has evicted a pod. Budgets then dip for a moment, so only the pods that they held
	// at the start are left out, and the Eviction API guards the rest.
	held sets.Set[types.UID]
}

// Move is a pod with a better place.
type Move struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Why says what is wrong with where it is.
	Why  string `json:"why"`
	From string `json:"from"`
	To   string `json:"to"`
	// Obstacle says why it is not moved.
	Obstacle string `json:"obstacle,omitempty"`

	pod      *v1.Pod
	fromTier rules.Tier
	budgeted bool
}

// Plan is what a rebalance would do.
type Plan struct {
	Moves []Move `json:"moves"`
	// Spared is the pods that have a better place and an obstacle.
	Spared []Move `json:"spared"`
	// Waiting counts the pods that are out of place and have no better one yet.
	Waiting int `json:"waiting"`
}

// MakePlan plays the moves out on the scheduler, until none is left. Each takes a pod to a strictly better tier,
// which is why it ends, and why a second plan is empty.
func MakePlan(s *offline.Scheduler, options Options) Plan {
	// Pods that are Pending now will take any room before a replacement does.
	pending := cluster.Where(s.State, func(pod *v1.Pod) bool { return workload.Waiting(pod) && s.Unserved(pod) == "" })
	s.PlaceAll(pending)
	unplaced := sets.New[types.UID]()
	for _, pod := range pending {
		unplaced.Insert(pod.UID)
	}

	plan := Plan{Moves: []Move{}}
	for planned := -1; planned != len(plan.Moves); {
		planned, plan.Spared, plan.Waiting = len(plan.Moves), []Move{}, 0
		for _, move := range misplaced(s, options.Namespace) {
			if unplaced.Has(move.pod.UID) {
				continue
			}
			to, undo := tryMove(s, move)
			if to == "" {
				plan.Waiting++
				continue
			}
			undo()
			move.To = to
			move.Obstacle, move.budgeted = obstacle(s, move, options)
			if move.Obstacle != "" {
				plan.Spared = append(plan.Spared, move)
				continue
			}
			move.To, _ = tryMove(s, move)
			if move.To != "" {
				plan.Moves = append(plan.Moves, move)
			}
		}
	}
	return plan
}

// misplaced returns the pods that are not in the best tier they could have, the worst placed first.
func misplaced(s *offline.Scheduler, namespace string) []Move {
	var moves []Move
	for _, node := range cluster.All[*v1.Node](s.State) {
		nodePools, master := s.Pools.PoolsOf(node), s.ControlPlane.Has(node)
		for _, pod := range s.Guests(s.Node(node.Name)) {
			if (namespace != "" && pod.Namespace != namespace) || pod.DeletionTimestamp != nil {
				continue
			}
			membership := s.Membership(pod)
			member := len(membership.Own) > 0 || membership.ClaimsTaintPool()
			if !master && !member && nodePools.Key() == "" {
				continue
			}
			move := Move{Namespace: pod.Namespace, Name: pod.Name, From: node.Name, pod: pod, fromTier: s.Ranking(pod).Tier(node)}
			switch poolTier := membership.PoolTier(nodePools); {
			case move.fromTier == rules.TierOwnPool, move.fromTier == rules.TierShared && !member:
				continue
			case poolTier > rules.TierShared:
				move.Why = "outsider in pool " + text.List(nodePools.Names())
			case master && move.fromTier > rules.TierShared:
				move.Why = "on a control-plane node"
			default:
				move.Why = "spilled from its pool"
			}
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, func(a, b Move) int { return cmp.Compare(b.fromTier, a.fromTier) })
	return moves
}

// tryMove makes the move if Berth would give the pod's replacement a better tier, and returns the node or "".
func tryMove(s *offline.Scheduler, move Move) (string, offline.Undo) {
	replacement := workload.Replacement(move.pod)
	if !s.IsBerth(replacement.Spec.SchedulerName) {
		replacement.Spec.SchedulerName = s.Berth.Name
	}
	improves := func(node string) bool {
		return node != "" && s.Ranking(replacement).Tier(s.Node(node).Node()) < move.fromTier
	}

	// A ReplicaSet does not wait for the old pod to go, so the new one must do well while it is still there.
	if owner := metav1.GetControllerOfNoCopy(move.pod); owner != nil && owner.Kind != "StatefulSet" {
		leaving, twin := move.pod.DeepCopy(), replacement.DeepCopy()
		leaving.DeletionTimestamp = new(metav1.Now())
		twin.Name, twin.UID = twin.Name+"-replacement", twin.UID+"-replacement"
		undo := s.Put(leaving)
		node, unplace := s.Place(twin)
		undo.Then(unplace)()
		if !improves(node) {
			return "", offline.Nothing
		}
	}

	undo := s.Remove(move.pod)
	node, unplace := s.Place(replacement)
	undo = undo.Then(unplace)
	if !improves(node) {
		undo()
		return "", offline.Nothing
	}
	return node, undo
}
