package engine

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"berth.dev/berth/internal/plugin"
)

// preempting is a profile with Berth's changes to DefaultPreemption.
type preempting struct {
	framework.Framework
	stock     *defaultpreemption.DefaultPreemption
	nominator *steadyNominator
}

func adaptPreemption(profile framework.Framework, queue fwk.PodNominator) framework.Framework {
	stock, preempts := plugin.Named[*defaultpreemption.DefaultPreemption](profile, defaultpreemption.Name)
	if !preempts {
		return profile
	}
	// Kubernetes holds a preemptor back until it hears that the last victim is deleted, and so for good if that came first.
	// A result of true says that no such news will come.
	preempt, pods := stock.Executor.PreemptPod, profile.SharedInformerFactory().Core().V1().Pods().Lister()
	stock.Executor.PreemptPod = func(ctx context.Context, c preemption.Candidate, preemptor preemption.ExecutorPreemptor, victim *v1.Pod, by string) (bool, error) {
		if now, err := pods.Pods(victim.Namespace).Get(victim.Name); err != nil || now.UID != victim.UID {
			return true, nil
		}
		return preempt(ctx, c, preemptor, victim, by)
	}
	nominator := &steadyNominator{PodNominator: queue}
	profile.SetPodNominator(nominator)
	return preempting{profile, stock, nominator}
}

func (p preempting) RunPostFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	p.nominator.byNode.Store(&sync.Map{})
	defer p.nominator.byNode.Store(nil)
	return p.Framework.RunPostFilterPlugins(ctx, state, pod, statuses)
}

// RunPodGroupPostFilterPlugins holds a pod group's preemption to the rule that plugins have set for a single pod's. It has no hook, and
// goes by priority alone. So while it runs, the snapshot shows each shielded pod with a priority that nothing exceeds.
func (p preempting) RunPodGroupPostFilterPlugins(ctx context.Context, state *framework.CycleState, group fwk.PodGroupInfo, schedule fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	nodes, err := p.MutableSnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	shielded, err := p.shielded(ctx, nodes, group.GetUnscheduledPods())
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
	return p.Framework.RunPodGroupPostFilterPlugins(ctx, state, group, schedule)
}

// shielded returns the pods that some preemptor may not evict, and those that could only be evicted with one of them.
func (p preempting) shielded(ctx context.Context, nodes []fwk.NodeInfo, preemptors []*v1.Pod) (sets.Set[types.UID], error) {
	shielded := sets.New[types.UID]()
	for _, node := range nodes {
		victims, err := p.stock.Evaluator.GetVictimsOnNode(ctx, node)
		if err != nil {
			return nil, err
		}
		for _, victim := range victims {
			if slices.ContainsFunc(preemptors, func(preemptor *v1.Pod) bool { return !p.stock.IsEligiblePod(node, victim, preemptor) }) {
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

// steadyNominator lists a node's nominated pods once while a pod's victims are chosen. Preemption asks for them again
// for every pod that it tries to spare, and the queue copies each nominated pod each time.
type steadyNominator struct {
	fwk.PodNominator
	// byNode is nil between preemptions.
	byNode atomic.Pointer[sync.Map]
}

func (n *steadyNominator) NominatedPodsForNode(node string) []fwk.PodInfo {
	byNode := n.byNode.Load()
	if byNode == nil {
		return n.PodNominator.NominatedPodsForNode(node)
	}
	pods, listed := byNode.Load(node)
	if !listed {
		pods = n.PodNominator.NominatedPodsForNode(node)
		byNode.Store(node, pods)
	}
	return pods.([]fwk.PodInfo)
}
