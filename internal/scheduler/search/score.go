package search

import (
	"cmp"
	"context"
	"slices"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// best returns the position of the feasible node with the highest score.
func (a *attempt) best(ctx context.Context, feasible []int32) (int32, error) {
	if len(feasible) == 1 {
		return feasible[0], nil
	}
	candidates := a.infos(feasible)
	if status := a.profile.RunPreScorePlugins(ctx, a.state, a.pod, candidates); !status.IsSuccess() {
		return 0, status.AsError()
	}

	var scores []fwk.NodePluginScores
	var status *fwk.Status
	if a.batch.holdsScores(a.state.GetSkipScorePlugins(), a.unbatchedScores) {
		scores, status = a.scoreFromBatch(ctx, feasible)
	} else {
		scores, status = a.profile.RunScorePlugins(ctx, a.state, a.pod, candidates)
	}
	if !status.IsSuccess() {
		return 0, status.AsError()
	}
	a.addExtenderScores(ctx, candidates, scores)

	return feasible[a.winner(candidates, scores)], nil
}

// winner gives a tie to the node with the fewest pods, or the most if the profile packs. Ties are common: on a large
// node a small pod moves no score.
func (a *attempt) winner(candidates []fwk.NodeInfo, scores []fwk.NodePluginScores) int {
	sign := -1
	if a.packs {
		sign = 1
	}
	winner, equals := 0, 0
	for i := range scores {
		order := cmp.Compare(scores[i].TotalScore, scores[winner].TotalScore)
		if order == 0 {
			order = sign * cmp.Compare(len(candidates[i].GetPods()), len(candidates[winner].GetPods()))
		}
		if order > 0 {
			equals = 0
		}
		// Always taking the first of equals would fall into step with the rotation, and favour one zone.
		if order >= 0 {
			equals++
			if a.random.IntN(equals) == 0 {
				winner = i
			}
		}
	}
	return winner
}

func (a *attempt) infos(positions []int32) []fwk.NodeInfo {
	a.scratch.candidates = a.scratch.candidates[:0]
	for _, position := range positions {
		a.scratch.candidates = append(a.scratch.candidates, a.nodes[position])
	}
	return a.scratch.candidates
}

// scoreFromBatch scores only the nodes that changed since the batch saw them, then normalizes over all.
func (a *attempt) scoreFromBatch(ctx context.Context, feasible []int32) ([]fwk.NodePluginScores, *fwk.Status) {
	var unknown []int32
	for _, position := range feasible {
		if !a.batch.sawScores(position, a.nodes[position]) {
			unknown = append(unknown, position)
		}
	}
	fresh, statuses := make([][]fwk.PluginScore, len(unknown)), make([]*fwk.Status, len(unknown))
	a.inParallel(ctx, len(unknown), metrics.Score, func(i int) {
		fresh[i], statuses[i] = a.profile.RunRawScorePlugins(ctx, a.state, a.pod, a.nodes[unknown[i]])
	})
	if ctx.Err() != nil {
		return nil, fwk.AsStatus(context.Cause(ctx))
	}
	for i, position := range unknown {
		if !statuses[i].IsSuccess() {
			return nil, statuses[i]
		}
		a.batch.noteScores(position, a.nodes[position], fresh[i])
	}

	buffers := &a.scratch
	buffers.scores = buffers.scores[:0]
	buffers.raw = slices.Grow(buffers.raw[:0], len(feasible)*len(a.batch.plugins))
	for _, position := range feasible {
		first := len(buffers.raw)
		buffers.raw = a.batch.appendScores(buffers.raw, position)
		buffers.scores = append(buffers.scores, fwk.NodePluginScores{Name: a.batch.names[position], RawScores: buffers.raw[first:]})
	}
	return buffers.scores, a.profile.NormalizeScores(ctx, a.state, a.pod, buffers.scores)
}
