package engine

import (
	"context"
	"math"
	"slices"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"

	"berth.dev/berth/internal/plugin"
)

const reasonGroup = "the pod is in a pod group, and Berth runs without the feature gate GenericWorkload, so it would bind a gang's pods one by one"

type schedulePod = func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (scheduler.ScheduleResult, error)

// holdGroups keeps the members of a pod group Pending, where the server has pod groups and Berth's feature gates do not.
func holdGroups(next schedulePod) schedulePod {
	if utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		return next
	}
	return func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if queued.Pod.Spec.SchedulingGroup == nil {
			return next(ctx, profile, state, queued)
		}
		return scheduler.ScheduleResult{}, &framework.FitError{Pod: queued.Pod, Diagnosis: framework.Diagnosis{
			NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: sets.New(names.GangScheduling), PreFilterMsg: reasonGroup,
		}}
	}
}

// groupGuard holds a pod group's preemption to the rule that plugins have set for a single pod's. It has no hook, and goes by priority
// alone. So while it runs, the snapshot shows each shielded pod with a priority that nothing exceeds.
type groupGuard struct {
	framework.Framework
	stock *defaultpreemption.DefaultPreemption
}

func guardGroups(profile framework.Framework) framework.Framework {
	stock, preempts := plugin.Named[*defaultpreemption.DefaultPreemption](profile, defaultpreemption.Name)
	if !preempts {
		return profile
	}
	return groupGuard{profile, stock}
}

func (g groupGuard) RunPodGroupPostFilterPlugins(ctx context.Context, state *framework.CycleState, group fwk.PodGroupInfo, schedule fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	nodes, err := g.MutableSnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	shielded, err := g.shielded(ctx, nodes, group.GetUnscheduledPods())
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	for _, node := range nodes {
		residents := node.GetPods()
		for i, resident := range residents {
			if shielded.Has(resident.GetPod().UID) {
				residents[i] = outranking(resident)
				// Preemption works on copies of the nodes, so these stay as they are until it ends.
				defer func() { residents[i] = resident }()
			}
		}
	}
	return g.Framework.RunPodGroupPostFilterPlugins(ctx, state, group, schedule)
}

// shielded returns the pods that some preemptor may not evict, and those that could only be evicted with one of them.
func (g groupGuard) shielded(ctx context.Context, nodes []fwk.NodeInfo, preemptors []*v1.Pod) (sets.Set[types.UID], error) {
	shielded := sets.New[types.UID]()
	for _, node := range nodes {
		victims, err := g.stock.Evaluator.GetVictimsOnNode(ctx, node)
		if err != nil {
			return nil, err
		}
		for _, victim := range victims {
			if slices.ContainsFunc(preemptors, func(preemptor *v1.Pod) bool { return !g.stock.IsEligiblePod(node, victim, preemptor) }) {
				for _, pod := range victim.Pods() {
					shielded.Insert(pod.GetPod().UID)
				}
			}
		}
	}
	return shielded, nil
}

// standIn is a PodInfo with an altered pod.
type standIn struct {
	fwk.PodInfo
	pod *v1.Pod
}

func (s standIn) GetPod() *v1.Pod { return s.pod }

func outranking(info fwk.PodInfo) fwk.PodInfo {
	pod := *info.GetPod()
	// A pod in a group would have the group's priority.
	pod.Spec.Priority, pod.Spec.SchedulingGroup = new(int32(math.MaxInt32)), nil
	return standIn{info, &pod}
}
