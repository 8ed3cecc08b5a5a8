package search

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// best returns the position of the feasible node with the highest score.
func (a *podSearch) best(ctx context.Context, feasible []int32) (int32, error) {
	if len(feasible) == 1 {
		return feasible[0], nil
	}
	plugins, candidates := a.profile, a.counts.Sample(feasible)
	if a.shortcut != nil {
		plugins = a.shortcut
	}
	if status := plugins.RunPreScorePlugins(ctx, a.state, a.pod, candidates); !status.IsSuccess() {
		return 0, status.AsError()
	}

	totals := resize(&a.scratch.totals, len(feasible))
	clear(totals)
	var status *fwk.Status
	if a.batch != nil && a.state.GetSkipScorePlugins().HasAll(a.shortcut.unbatchedScores...) {
		start := time.Now()
		status = a.scoreFromBatch(ctx, feasible)
		metrics.FrameworkExtensionPointDuration.WithLabelValues(metrics.Score, status.Code().String(), a.profile.ProfileName()).Observe(metrics.SinceInSeconds(start))
	} else {
		var scores []fwk.NodePluginScores
		scores, status = plugins.RunScorePlugins(ctx, a.state, a.pod, candidates)
		a.addNodeScores(ctx, scores)
	}
	if !status.IsSuccess() {
		return 0, status.AsError()
	}
	if a.shortcut != nil {
		a.scoreByCounts(ctx, feasible)
	}
	a.addExtenderScores(ctx, feasible, candidates)
	if logger := klog.FromContext(ctx).V(10); logger.Enabled() {
		for i, position := range feasible {
			logger.Info("Calculated node's final score for pod", "pod", klog.KObj(a.pod), "node", a.counts.Name(position), "score", totals[i])
		}
	}
	return feasible[a.winner(feasible, totals)], nil
}

// addNodeScores adds the framework's weighted scores to the totals.
func (a *podSearch) addNodeScores(ctx context.Context, scores []fwk.NodePluginScores) {
	logger := klog.FromContext(ctx).V(10)
	logs := logger.Enabled()
	for i, node := range scores {
		a.scratch.totals[i] += node.TotalScore
		if logs {
			for _, score := range node.Scores {
				a.logScore(logger, score.Name, node.Name, score.Score)
			}
		}
	}
}

// addScores adds one plugin's normalized scores to the totals.
func (a *podSearch) addScores(ctx context.Context, plugin string, weight int64, feasible []int32, scores []int64) {
	totals := a.scratch.totals
	for i, score := range scores {
		totals[i] += weight * score
	}
	if logger := klog.FromContext(ctx).V(10); logger.Enabled() {
		for i, position := range feasible {
			a.logScore(logger, plugin, a.counts.Name(position), weight*scores[i])
		}
	}
}

func (a *podSearch) logScore(logger klog.Logger, plugin, node string, score int64) {
	logger.Info("Plugin scored node for pod", "pod", klog.KObj(a.pod), "plugin", plugin, "node", node, "score", score)
}

// winner gives a tie to the node with the fewest pods, or the most if the profile packs. Ties are common: on a large
// node a small pod moves no score.
func (a *podSearch) winner(feasible []int32, totals []int64) int {
	sign := -1
	if a.packs {
		sign = 1
	}
	equals := append(a.scratch.round[:0], 0)
	for i := 1; i < len(feasible); i++ {
		order := cmp.Compare(totals[i], totals[equals[0]])
		if order == 0 {
			order = sign * cmp.Compare(a.counts.Pods(feasible[i]), a.counts.Pods(feasible[equals[0]]))
		}
		if order > 0 {
			equals = equals[:0]
		}
		if order >= 0 {
			equals = append(equals, i)
		}
	}
	// Always taking the first of equals would fall into step with the rotation, and favour one zone.
	return equals[a.random.IntN(len(equals))]
}

// scoreFromBatch scores only the nodes that changed since the batch saw them, then normalizes over all.
func (a *podSearch) scoreFromBatch(ctx context.Context, feasible []int32) *fwk.Status {
	b := a.batch
	b.skip(a.state.GetSkipScorePlugins())
	changed := a.scratch.unknown[:0]
	for _, position := range feasible {
		if b.scored[position] != a.counts.Generation(position) {
			changed = append(changed, position)
		}
	}
	fresh, statuses := make([][]fwk.PluginScore, len(changed)), make([]*fwk.Status, len(changed))
	a.inParallel(ctx, len(changed), metrics.Score, func(i int) {
		fresh[i], statuses[i] = a.shortcut.RunRawScorePlugins(ctx, a.state, a.pod, a.nodes[changed[i]])
	})
	if ctx.Err() != nil {
		return fwk.AsStatus(context.Cause(ctx))
	}
	for i, position := range changed {
		if !statuses[i].IsSuccess() {
			return statuses[i]
		}
		b.noteScores(position, a.counts.Generation(position), fresh[i])
	}

	// The framework's NormalizeScores would allocate for each node, and start two sets of workers.
	list, scores := resize(&a.scratch.list, len(feasible)), resize(&a.scratch.scores, len(feasible))
	for i, position := range feasible {
		list[i].Name = a.counts.Name(position)
	}
	for column, name := range b.plugins {
		raw, plugin := b.raw[column], a.shortcut.scorers[name]
		for i, position := range feasible {
			list[i].Score = 0
			if raw != nil {
				list[i].Score = int64(raw[position])
			}
		}
		if extensions := plugin.ScoreExtensions(); extensions != nil {
			if status := extensions.NormalizeScore(ctx, a.state, a.pod, list); !status.IsSuccess() {
				return fwk.AsStatus(fmt.Errorf("plugin %q failed to normalize its scores: %w", name, status.AsError()))
			}
		}
		for i := range list {
			scores[i] = list[i].Score
			if scores[i] < fwk.MinScore || scores[i] > fwk.MaxScore {
				return fwk.AsStatus(fmt.Errorf("plugin %q gave the score %d, which is out of range", name, scores[i]))
			}
		}
		a.addScores(ctx, name, plugin.weight, feasible, scores)
	}
	return nil
}
