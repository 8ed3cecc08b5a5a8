package plugin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// Classifier sorts nodes without regard to any pod. Its dynamic type must be comparable: an equal Classifier gives
// an unchanged node the same class.
type Classifier interface {
	Class(node *v1.Node) string
}

// Ranker is one plugin's view of the nodes for one pod.
type Ranker interface {
	// Classifier returns classes within which Tier does not vary.
	Classifier() Classifier
	Tier(node *v1.Node) rules.Tier
	// Lifts reports whether the pod may pass this taint of the node with no toleration.
	Lifts(node *v1.Node, taint *v1.Taint) bool
}

// Ranking is all plugins' rankers for one pod.
type Ranking struct {
	// Confined is set if the pod may go only to its first tier, as if by a required node affinity.
	Confined bool
	// Reclaimer is set if the pod may evict others to stay in its first tier.
	Reclaimer Reclaimer

	rankers  []Ranker
	narrowed bool
	counted  atomic.Bool
}

const rankingKey fwk.StateKey = "berth.dev/ranking"

// AddRanker adds a plugin's ranker. Call it from PreFilter, which may then set the fields of the result.
func AddRanker(state fwk.CycleState, ranker Ranker) *Ranking {
	known := RankingOf(state)
	ranking := &Ranking{Confined: known.Confined, Reclaimer: known.Reclaimer, rankers: append(slices.Clip(known.rankers), ranker)}
	state.Write(rankingKey, ranking)
	return ranking
}

// RankingOf returns the rankers added so far, which may be none.
func RankingOf(state fwk.CycleState) *Ranking {
	if ranking, err := ReadState[*Ranking](state, rankingKey); err == nil {
		return ranking
	}
	return &Ranking{}
}

// Clone shares the rankers, which preemption's dry runs don't change.
func (s *Ranking) Clone() fwk.StateData { return s }

// Tier returns the node's tier for the pod.
func (s *Ranking) Tier(node *v1.Node) rules.Tier {
	combined := rules.TierShared
	for _, ranker := range s.rankers {
		combined = rules.CombineTiers(combined, ranker.Tier(node))
	}
	return combined
}

// Lifts reports whether any plugin lets the pod past this taint of the node.
func (s *Ranking) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return slices.ContainsFunc(s.rankers, func(ranker Ranker) bool { return ranker.Lifts(node, taint) })
}

// Unlifted returns the node's taints that the pod needs a toleration for.
func (s *Ranking) Unlifted(node *v1.Node) []v1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return s.Lifts(node, &taint) })
}

// Classifiers returns those of all rankers. Nodes on which they all agree are in one tier.
func (s *Ranking) Classifiers() []Classifier { return text.Map(s.rankers, Ranker.Classifier) }

// Narrow records that only nodes of one tier will be scored, which makes the tier's score needless.
func (s *Ranking) Narrow() { s.narrowed = true }

// TierScore is the scoring of a plugin that adds a Ranker. The plugin embeds it.
type TierScore struct{}

func (TierScore) PreScore(_ context.Context, state fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	if ranking := RankingOf(state); ranking.narrowed || len(ranking.rankers) == 0 {
		return fwk.NewStatus(fwk.Skip)
	}
	return nil
}

// Score expresses the node's tier as a score. It is the combined tier, so that nodes of one tier tie.
func (TierScore) Score(_ context.Context, state fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	steps := max(rules.TierControlPlane-RankingOf(state).Tier(info.Node()), 0)
	return fwk.MaxScore * int64(steps) / int64(rules.TierControlPlane-rules.TierOwnPool), nil
}

func (TierScore) ScoreExtensions() fwk.ScoreExtensions { return nil }

// RecordPlacement counts the placement, once however many plugins call it, and returns its tier.
func (s *Ranking) RecordPlacement(profile string, node *v1.Node) rules.Tier {
	placed := s.Tier(node)
	if len(s.rankers) > 0 && s.counted.CompareAndSwap(false, true) {
		register()
		placements.WithLabelValues(profile, placed.String()).Inc()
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

var (
	placements = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "berth_placements_total",
		Help: "Pods bound, by the tier of their node. DaemonSet pods have no tier and are not counted.",
	}, []string{"profile", "tier"})

	batched = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "berth_batched_pods_total",
		Help: "Pods for which the results of an earlier pod with the same signature were reused.",
	}, []string{"profile"})

	register = sync.OnceFunc(func() { legacyregistry.MustRegister(placements, batched) })
)

// RegisterMetrics adds the counters to /metrics. It starts a profile's at zero, so that the first increase shows in a rate.
func RegisterMetrics(profile string) {
	register()
	for t := rules.TierOwnPool; t < rules.TierClosed; t++ {
		placements.WithLabelValues(profile, t.String())
	}
	batched.WithLabelValues(profile)
}

// CountBatched counts a pod that reused earlier results.
func CountBatched(profile string) {
	register()
	batched.WithLabelValues(profile).Inc()
}
