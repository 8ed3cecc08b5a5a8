package search

import (
	"context"
	"fmt"

	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// takeShortcut has the counts answer for InterPodAffinity and PodTopologySpread, if they cover the pod.
func (a *podSearch) takeShortcut() {
	s, pod := a.profileShortcut, a.pod
	// A nominated pod is tried on one node, and so is a running one whose resize is deferred.
	if s == nil || pod.Status.NominatedNodeName != "" || pod.Spec.NodeName != "" || a.state.IsPodGroupSchedulingCycle() {
		return
	}
	covered := true
	if s.spread != (counted{}) {
		constrained := len(pod.Spec.TopologySpreadConstraints) > 0
		if constrained && !s.countable || !constrained && s.spreadsByDefault {
			return
		}
		a.spread, covered = a.counts.Spread(pod)
	}
	if covered && s.affinity != (counted{}) {
		if s.affinityArgs == nil || s.hostsAreNodes && !a.counts.UniqueHostnames() {
			return
		}
		a.affinity, covered = a.counts.Affinity(pod, s.affinityArgs, a.profile.SharedInformerFactory().Core().V1().Namespaces().Lister())
	}
	if covered {
		a.shortcut, a.filters, a.usesCache = s, s, true
	}
}

// yieldToOverriders leaves the shortcut if a plugin has its own answer for the pod. That is known only after PreFilter.
func (a *podSearch) yieldToOverriders(ctx context.Context) error {
	if a.shortcut == nil {
		return nil
	}
	for _, overrider := range a.shortcut.overriders {
		if overrider.Overrides(a.state, a.pod) {
			err := a.completeState(ctx)
			a.shortcut, a.usesCache = nil, false
			return err
		}
	}
	return nil
}

func (a *podSearch) fitsByCounts(position int32) bool {
	return (!a.shortcut.affinity.filters || a.affinity.Fits(position)) && (!a.shortcut.spread.filters || a.spread.Fits(position))
}

func (a *podSearch) scoreByCounts(ctx context.Context, feasible []int32) {
	scores := resize(&a.scratch.scores, len(feasible))
	if weight := a.shortcut.affinity.weight; weight > 0 && a.affinity.Score(feasible, scores) {
		a.addScores(ctx, names.InterPodAffinity, weight, feasible, scores)
	}
	if weight := a.shortcut.spread.weight; weight > 0 && a.spread.Score(feasible, scores) {
		a.addScores(ctx, names.PodTopologySpread, weight, feasible, scores)
	}
}

// completeState runs the PreFilters that the shortcut left out, and has the whole profile filter from then on. Call it
// before anything but the search runs a filter with this state, as preemption does. It may be called again.
func (a *podSearch) completeState(ctx context.Context) error {
	if a.shortcut == nil || a.completed {
		return nil
	}
	a.completed, a.filters = true, a.profile
	for _, left := range a.shortcut.leftOut {
		// None of them narrows the nodes, or refuses a pod whose terms the counts could parse.
		if _, status := left.PreFilter(ctx, a.state, a.pod, a.nodes); status.IsSkip() {
			a.state.GetSkipFilterPlugins().Insert(left.Name())
		} else if !status.IsSuccess() {
			return fmt.Errorf("running PreFilter plugin %q: %w", left.Name(), status.AsError())
		}
	}
	return nil
}
