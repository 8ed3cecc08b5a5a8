package search

import (
	"context"
	"maps"
	"slices"

	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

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
