package engine

import (
	"context"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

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

// steadyProfile is a profile with such a nominator.
type steadyProfile struct {
	framework.Framework
	nominator *steadyNominator
}

func steadyNominations(profile framework.Framework, queue fwk.PodNominator) framework.Framework {
	nominator := &steadyNominator{PodNominator: queue}
	profile.SetPodNominator(nominator)
	return steadyProfile{profile, nominator}
}

func (p steadyProfile) RunPostFilterPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	p.nominator.byNode.Store(&sync.Map{})
	defer p.nominator.byNode.Store(nil)
	return p.Framework.RunPostFilterPlugins(ctx, state, pod, statuses)
}
