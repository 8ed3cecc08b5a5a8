package search

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// filterByExtenders drops the nodes that an extender refuses.
func (a *attempt) filterByExtenders(ctx context.Context, feasible []int32) ([]int32, error) {
	for _, extender := range a.profile.Extenders() {
		if len(feasible) == 0 || !extender.IsFilter() || !extender.IsInterested(a.pod) {
			continue
		}
		passed, failed, unresolvable, err := extender.Filter(a.pod, a.infos(feasible))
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
			name := a.nodes[position].Node().Name
			if kept.Has(name) {
				return false
			}
			a.refusals = append(a.refusals, refusal{name, extenderStatus(name, failed, unresolvable)})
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

// addExtenderScores ignores an extender that fails, as kube-scheduler does: a score is only a preference.
func (a *attempt) addExtenderScores(ctx context.Context, candidates []fwk.NodeInfo, scores []fwk.NodePluginScores) {
	for _, extender := range a.profile.Extenders() {
		if !extender.IsPrioritizer() || !extender.IsInterested(a.pod) {
			continue
		}
		priorities, weight, err := extender.Prioritize(a.pod, candidates)
		if err != nil {
			klog.FromContext(ctx).V(2).Info("An extender gave no scores", "extender", extender.Name(), "err", err)
			continue
		}
		byNode := make(map[string]int64, len(*priorities))
		for _, priority := range *priorities {
			byNode[priority.Host] += priority.Score * weight * (fwk.MaxScore / extenderv1.MaxExtenderPriority)
		}
		for i := range scores {
			scores[i].TotalScore += byNode[scores[i].Name]
		}
	}
}
