package search

import (
	"context"
	"time"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// minRound keeps the rounds of a nearly complete sample large enough to be worth running in parallel.
const minRound = 128

// sample returns the first nodes of the list that fit, up to want, and how far into the list it got.
func (a *attempt) sample(ctx context.Context, positions []int32, want int) (feasible []int32, covered int, err error) {
	defer func(start time.Time) { a.filterTime += time.Since(start) }(time.Now())

	feasible = make([]int32, 0, min(want, len(positions)))
	for size := 0; covered < len(positions) && len(feasible) < want; {
		// A round that found nothing suggests a full tier, so the next is larger.
		if len(feasible) == 0 {
			size = max(2*size, want)
		} else {
			size = max(want-len(feasible), minRound)
		}
		round := positions[covered:min(covered+size, len(positions))]
		statuses := a.filterAll(ctx, round)
		if ctx.Err() != nil {
			return nil, covered, context.Cause(ctx)
		}
		for i, position := range round {
			if len(feasible) == want {
				break
			}
			covered++
			a.evaluated++
			switch status := statuses[i]; {
			case status.IsSuccess():
				feasible = append(feasible, position)
			case status.IsRejected():
				a.refusals = append(a.refusals, refusal{a.nodes[position].Node().Name, status})
			default:
				return nil, covered, status.AsError()
			}
		}
	}
	return feasible, covered, nil
}

// filterAll runs the filters on the nodes that the batch has not seen pass.
func (a *attempt) filterAll(ctx context.Context, positions []int32) []*fwk.Status {
	statuses := make([]*fwk.Status, len(positions))
	var unknown []int
	for i, position := range positions {
		if !a.batch.sawPass(position, a.nodes[position]) {
			unknown = append(unknown, i)
		}
	}
	a.inParallel(ctx, len(unknown), metrics.Filter, func(n int) {
		position := positions[unknown[n]]
		statuses[unknown[n]] = a.filter(ctx, a.nodes[position])
		if statuses[unknown[n]].IsSuccess() {
			a.batch.notePass(position, a.nodes[position])
		}
	})
	return statuses
}

func (a *attempt) filter(ctx context.Context, info fwk.NodeInfo) *fwk.Status {
	// The general form costs a logger and a context for each node, even where no pod is nominated.
	if len(a.profile.NominatedPodsForNode(info.Node().Name)) == 0 {
		return a.profile.RunFilterPlugins(ctx, a.state, a.pod, info)
	}
	return a.profile.RunFilterPluginsWithNominatedPods(ctx, a.state, a.pod, info)
}

// inParallel does a handful of pieces itself, since starting workers would cost more than they do.
func (a *attempt) inParallel(ctx context.Context, pieces int, operation string, do func(int)) {
	const handful = 16
	if pieces > handful || a.batch == nil {
		a.profile.Parallelizer().Until(ctx, pieces, do, operation)
		return
	}
	for piece := range pieces {
		do(piece)
	}
}

// observe feeds the stock metric that the framework leaves to the search.
func (a *attempt) observe() {
	metrics.FrameworkExtensionPointDuration.WithLabelValues(metrics.Filter, fwk.Success.String(), a.profile.ProfileName()).Observe(a.filterTime.Seconds())
}
