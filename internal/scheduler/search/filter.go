package search

import (
	"context"
	"maps"
	"slices"
	"time"

	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// minRound keeps the rounds of a nearly complete sample large enough to be worth running in parallel.
const minRound = 128

// verdict is what is known of a node before any filter runs on it.
type verdict int

const (
	unknown verdict = iota
	passes
	refused
)

func (a *podSearch) recall(position int32) verdict {
	if a.scratch.refusedIn[position] == a.cycle {
		return refused
	}
	judged, generation := int64(0), a.counts.Generation(position)
	if a.batch != nil {
		status := a.reservedFor(position)
		if judged = a.batch.judged[position]; status == nil && judged == -generation && !a.hasClaims {
			status = a.batch.reasons[position]
		}
		if status != nil {
			a.refuse(position, status)
			return refused
		}
	}
	switch {
	case !a.usesCache:
		return unknown
	case judged == -generation || !a.fitsByCounts(position):
		return refused
	case judged == generation:
		a.reused = true
		return passes
	default:
		return unknown
	}
}

// sample returns the first nodes of the list that fit, up to want, and how far into the list it got. The result holds
// until the next call.
func (a *podSearch) sample(ctx context.Context, positions []int32, want int) (feasible []int32, covered int, err error) {
	defer func(start time.Time) { a.filterTime += time.Since(start) }(time.Now())

	buffers := &a.scratch
	buffers.feasible = buffers.feasible[:0]
	for size := 0; covered < len(positions) && len(buffers.feasible) < want; {
		// A round that found nothing suggests a full tier, so the next is larger.
		if len(buffers.feasible) == 0 {
			size = max(2*size, want)
		} else {
			size = max(want-len(buffers.feasible), minRound)
		}
		// A round holds indexes into positions, of nodes that may fit.
		buffers.round, buffers.unknown = buffers.round[:0], buffers.unknown[:0]
		for ; covered < len(positions) && len(buffers.round) < size; covered++ {
			switch position := positions[covered]; a.recall(position) {
			case passes:
				buffers.round, buffers.statuses[position] = append(buffers.round, covered), nil
			case unknown:
				buffers.round, buffers.unknown = append(buffers.round, covered), append(buffers.unknown, position)
			}
		}
		if err := a.filterAll(ctx, buffers.unknown); err != nil {
			return nil, covered, err
		}
		for _, i := range buffers.round {
			switch status := buffers.statuses[positions[i]]; {
			case status.IsSuccess():
				buffers.feasible = append(buffers.feasible, positions[i])
			case status.IsRejected():
				a.refuse(positions[i], status)
			default:
				a.filterCode = fwk.Error
				return nil, covered, status.AsError()
			}
			if len(buffers.feasible) == want {
				covered = i + 1
				break
			}
		}
	}
	a.evaluated += covered
	return buffers.feasible, covered, nil
}

// refuse records a refusal that a plugin or an extender gave in this cycle.
func (a *podSearch) refuse(position int32, status *fwk.Status) {
	a.scratch.refusedIn[position], a.scratch.statuses[position] = a.cycle, status
}

// filterAll runs the filters on the nodes, and leaves their statuses in the scratch.
func (a *podSearch) filterAll(ctx context.Context, positions []int32) error {
	statuses := a.scratch.statuses
	a.inParallel(ctx, len(positions), metrics.Filter, func(i int) {
		statuses[positions[i]] = a.filters.RunFilterPlugins(ctx, a.state, a.pod, a.nodes[positions[i]])
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// A pod must fit both with and without a node's nominated pods. They are costly to list, so only a node that passed is asked.
	nominated := map[int32][]fwk.PodInfo{}
	for _, position := range positions {
		if statuses[position].IsSuccess() {
			if pods := a.profile.NominatedPodsForNode(a.counts.Name(position)); len(pods) > 0 {
				nominated[position] = pods
				continue
			}
		}
		if a.batch != nil {
			a.batch.noteStatus(position, a.counts.Generation(position), statuses[position])
		}
	}
	if len(nominated) == 0 {
		return nil
	}
	return a.filterNominated(ctx, nominated)
}

// inParallel does a handful of pieces itself, since starting workers would cost more than they do.
func (a *podSearch) inParallel(ctx context.Context, pieces int, operation string, do func(int)) {
	const handful = 32
	if pieces > handful || a.batch == nil {
		a.profile.Parallelizer().Until(ctx, pieces, do, operation)
		return
	}
	for piece := range pieces {
		do(piece)
	}
}

// observe feeds the stock metric that the framework leaves to the search.
func (a *podSearch) observe() {
	metrics.FrameworkExtensionPointDuration.WithLabelValues(metrics.Filter, a.filterCode.String(), a.profile.ProfileName()).Observe(a.filterTime.Seconds())
}

// reservation is a refusal by a node whose room is promised to nominated pods. In a wave of preemptions most nodes are
// like that, and filtering one with its nominated pods costs some ten times the usual.
type reservation struct {
	status *fwk.Status
	pods   []fwk.PodInfo
	// These are the node's generation, the search's retries and the pod's priority at the time.
	generation, retries int64
	priority            int32
}

// filterNominated filters nodes with their nominated pods, which the counts know nothing of.
func (a *podSearch) filterNominated(ctx context.Context, nominated map[int32][]fwk.PodInfo) error {
	if err := a.completeState(ctx); err != nil {
		return err
	}
	positions, statuses := slices.Collect(maps.Keys(nominated)), a.scratch.statuses
	a.inParallel(ctx, len(positions), metrics.Filter, func(i int) {
		statuses[positions[i]] = a.profile.RunFilterPluginsWithNominatedPods(ctx, a.state, a.pod, a.nodes[positions[i]])
	})
	if ctx.Err() != nil || a.batch == nil || a.hasClaims {
		return context.Cause(ctx)
	}
	for position, pods := range nominated {
		if status := statuses[position]; status.IsRejected() && status.Plugin() == names.NodeResourcesFit {
			a.batch.reserved[position] = reservation{status, pods, a.counts.Generation(position), a.retries, corehelpers.PodPriority(a.pod)}
		}
	}
	return nil
}

// reservedFor returns the status of a reservation that still holds, or nil. A nomination ends only when its pod is tried
// again, or through the API server, and the informer knows of that before the queue does.
func (a *podSearch) reservedFor(position int32) *fwk.Status {
	r, found := a.batch.reserved[position]
	if !found || r.generation != a.counts.Generation(position) || r.retries != a.retries || r.priority != corehelpers.PodPriority(a.pod) {
		return nil
	}
	lister := a.profile.SharedInformerFactory().Core().V1().Pods().Lister()
	for _, info := range r.pods {
		then := info.GetPod()
		now, err := lister.Pods(then.Namespace).Get(then.Name)
		if err != nil || now.UID != then.UID || now.Generation != then.Generation || now.Spec.NodeName != "" || now.Status.NominatedNodeName != a.counts.Name(position) {
			return nil
		}
	}
	return r.status
}
