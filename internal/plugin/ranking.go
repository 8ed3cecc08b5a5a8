package plugin

import (
	"fmt"
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
)

// Classifier sorts nodes without regard to any pod. Its dynamic type must be comparable: an equal Classifier gives
// an unchanged node the same class.
type Classifier interface {
	Class(node *v1.Node) string
}

// View is one plugin's view of the nodes for one pod.
type View interface {
	// Classifier returns classes within which Tier does not vary.
	Classifier() Classifier
	Tier(node *v1.Node) rules.Tier
	// Lifts reports whether the pod may pass this taint of the node with no toleration.
	Lifts(node *v1.Node, taint *v1.Taint) bool
}

// Steering is all plugins' views for one pod.
type Steering struct {
	views    []View
	narrowed bool
	counted  atomic.Bool
}

const steeringKey fwk.StateKey = "berth.dev/steering"

// Steer adds a plugin's view. Call it from PreFilter.
func Steer(state fwk.CycleState, view View) {
	state.Write(steeringKey, &Steering{views: append(slices.Clip(SteeringOf(state).views), view)})
}

// SteeringOf returns the views added so far, which may be none.
func SteeringOf(state fwk.CycleState) *Steering {
	if steering, err := ReadState[*Steering](state, steeringKey); err == nil {
		return steering
	}
	return &Steering{}
}

// Clone shares the views, which preemption's dry runs don't change.
func (s *Steering) Clone() fwk.StateData { return s }

// Tier returns the node's tier for the pod.
func (s *Steering) Tier(node *v1.Node) rules.Tier {
	combined := rules.TierShared
	for _, view := range s.views {
		combined = rules.CombineTiers(combined, view.Tier(node))
	}
	return combined
}

// Lifts reports whether any plugin lets the pod past this taint of the node.
func (s *Steering) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return slices.ContainsFunc(s.views, func(view View) bool { return view.Lifts(node, taint) })
}

// Classifiers returns those of all views. Nodes on which they all agree are in one tier.
func (s *Steering) Classifiers() []Classifier {
	classifiers := make([]Classifier, len(s.views))
	for i, view := range s.views {
		classifiers[i] = view.Classifier()
	}
	return classifiers
}

// Narrow records that only nodes of one tier will be scored, which makes the tier's score needless.
func (s *Steering) Narrow() { s.narrowed = true }

// PreScoreTier is the PreScoreTier of a plugin that scores by tier.
func PreScoreTier(state fwk.CycleState) *fwk.Status {
	if steering := SteeringOf(state); steering.narrowed || len(steering.views) == 0 {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// ScoreTier expresses the node's tier as a score. It is the combined tier, so that nodes of one tier tie.
func ScoreTier(state fwk.CycleState, node *v1.Node) int64 {
	steps := max(rules.TierControlPlane-SteeringOf(state).Tier(node), 0)
	return fwk.MaxScore * int64(steps) / int64(rules.TierControlPlane-rules.TierOwnPool)
}

// Bound counts the placement, once however many plugins call it, and returns its tier.
func (s *Steering) Bound(profile string, node *v1.Node) rules.Tier {
	placed := s.Tier(node)
	if len(s.views) > 0 && s.counted.CompareAndSwap(false, true) {
		CountPlacement(profile, placed)
	}
	return placed
}

// ReadState returns what a plugin wrote to the cycle's state.
func ReadState[T fwk.StateData](state fwk.CycleState, key fwk.StateKey) (T, error) {
	var none T
	data, err := state.Read(key)
	if err != nil {
		return none, fmt.Errorf("reading %q from the cycle's state: %w", key, err)
	}
	typed, ok := data.(T)
	if !ok {
		return none, fmt.Errorf("the cycle's state holds a %T under %q, not a %T", data, key, none)
	}
	return typed, nil
}
