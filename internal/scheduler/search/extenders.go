package search

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
)

// filterByExtenders drops the nodes that an extender refuses.
func (a *podSearch) filterByExtenders(ctx context.Context, feasible []int32) ([]int32, error) {
	for _, extender := range a.profile.Extenders() {
		if len(feasible) == 0 || !extender.IsFilter() || !extender.IsInterested(a.pod) {
			continue
		}
		passed, failed, unresolvable, err := extender.Filter(a.pod, a.counts.Sample(feasible))
		if err != nil {
			if !extender.IsIgnorable() {
				return nil, err
			}
			klog.FromContext(ctx).Info("Skipping an ignorable extender that failed", "extender", extender.Name(), "err", err)
			continue
		}
		kept := sets.New[string]()
		for _, info := range passed {
			kept.Insert(info.Node().Name)
		}
		feasible = slices.DeleteFunc(feasible, func(position int32) bool {
			name := a.counts.Name(position)
			if kept.Has(name) {
				return false
			}
			a.refuse(position, extenderStatus(name, failed, unresolvable))
			return true
		})
	}
	return feasible, nil
}

// extenderStatus names the framework's stand-in plugin, which has any cluster event retry the pod.
func extenderStatus(node string, failed, unresolvable extenderv1.FailedNodesMap) *fwk.Status {
	status := fwk.NewStatus(fwk.UnschedulableAndUnresolvable)
	if reason, found := unresolvable[node]; found {
		status.AppendReason(reason)
	} else if reason, found := failed[node]; found {
		status = fwk.NewStatus(fwk.Unschedulable, reason)
	}
	return status.WithPlugin(framework.ExtenderName)
}

// addExtenderScores asks all extenders at once.
func (a *podSearch) addExtenderScores(ctx context.Context, feasible []int32, candidates []fwk.NodeInfo) {
	extenders := a.profile.Extenders()
	if len(extenders) == 0 {
		return
	}
	answers := make([]map[string]int64, len(extenders))
	var calls sync.WaitGroup
	for i, extender := range extenders {
		if extender.IsPrioritizer() && extender.IsInterested(a.pod) {
			calls.Go(func() { answers[i] = a.extenderScores(ctx, extender, candidates) })
		}
	}
	calls.Wait()
	for _, byNode := range answers {
		for i, position := range feasible {
			a.scratch.totals[i] += byNode[a.counts.Name(position)]
		}
	}
}

// extenderScores ignores an extender that fails, as kube-scheduler does: a score is only a preference.
func (a *podSearch) extenderScores(ctx context.Context, extender fwk.Extender, candidates []fwk.NodeInfo) map[string]int64 {
	running := metrics.Goroutines.WithLabelValues(metrics.PrioritizingExtender)
	running.Inc()
	defer running.Dec()

	logger := klog.FromContext(ctx)
	priorities, weight, err := extender.Prioritize(a.pod, candidates)
	if err != nil {
		logger.V(2).Info("An extender gave no scores", "extender", extender.Name(), "err", err)
		return nil
	}
	byNode := make(map[string]int64, len(*priorities))
	for _, priority := range *priorities {
		logger.V(10).Info("Extender scored node for pod", "pod", klog.KObj(a.pod), "extender", extender.Name(), "node", priority.Host, "score", priority.Score)
		byNode[priority.Host] += priority.Score * weight * (fwk.MaxScore / extenderv1.MaxExtenderPriority)
	}
	return byNode
}
