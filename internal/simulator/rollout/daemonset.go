package rollout

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// daemonSet follows the DaemonSet controller on the nodes of the plan's pods and, if the template changes, on the rest.
func (r *run) daemonSet(set *appsv1.DaemonSet, own []*v1.Pod) {
	byNode := text.ByKey(own, workload.DaemonNode)
	chosen := sets.New(text.Map(r.Plan.Pods, workload.DaemonNode)...)
	nodes, manual := sets.List(chosen), set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
	if r.NewTemplate && !manual {
		nodes = append(nodes, slices.DeleteFunc(workload.DaemonNodes(r.State, set), chosen.Has)...)
	}
	for _, node := range nodes {
		if r.Truncated {
			return
		}
		r.daemonOn(node, byNode[node], manual, daemonutil.AllowsSurge(set))
	}
}

func (r *run) daemonOn(node string, pods []*v1.Pod, manual, surges bool) {
	var next *v1.Pod
	var staying []*v1.Pod
	for _, pod := range pods {
		switch {
		case !r.isOld(pod) && workload.Waiting(pod):
			next = pod
		case !r.isOld(pod):
			return
		case manual:
			r.evict(pod)
		case r.IsReady(pod) && (surges || r.Stuck != nil):
			// A surge starts the new pod first, and a stuck pod uses up maxUnavailable.
			staying = append(staying, pod)
		default:
			r.remove(pod)
		}
	}
	r.Tried++
	if len(staying) > 0 && !surges {
		r.OldLeft += len(staying)
		return
	}
	if next == nil {
		next = r.Create(r.maker.On(node))
	}
	if !r.place(next) {
		r.OldLeft += len(staying)
		return
	}
	for _, pod := range staying {
		r.remove(pod)
	}
}
