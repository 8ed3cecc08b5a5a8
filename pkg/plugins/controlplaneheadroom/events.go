package controlplaneheadroom

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

func (pl *controlPlaneHeadroom) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const nodeActions = fwk.Add | fwk.Delete | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel | fwk.UpdateNodeAnnotation | fwk.UpdateNodeCondition | fwk.UpdateNodeTaint
	return []fwk.ClusterEventWithHint{
		plugin.Hint(fwk.Node, nodeActions, pl.isSchedulableAfterNodeChange),
		// Any update, since a lowered memory limit is not a scale-down to the scheduler.
		plugin.Hint(fwk.AssignedPod, fwk.Update|fwk.Delete, pl.isSchedulableAfterAssignedPodChange),
		plugin.Hint(fwk.TargetPod, fwk.Update, pl.isSchedulableAfterOwnChange),
		plugin.HintFor(fwk.PersistentVolumeClaim, fwk.Add|fwk.Update, pl.isSchedulableAfterClaimChange),
		plugin.HintFor(fwk.StorageClass, fwk.Add, func(pod *v1.Pod, _, _ *storagev1.StorageClass) bool {
			return len(claimNames(pod)) > 0 && len(pl.localClaims(pod)) == 0
		}),
	}, nil
}

func (pl *controlPlaneHeadroom) isSchedulableAfterNodeChange(before, after *v1.Node) bool {
	switch {
	case before == nil:
		return true
	case !pl.policy.controlPlane.Has(before):
		return false
	case after == nil:
		return degradation(before) != ""
	case !pl.policy.controlPlane.Has(after):
		return true
	}
	// A malformed annotation reads as a limit of zero.
	grew := func(p *policy) bool {
		oldLimit, _ := p.limit(before)
		newLimit, _ := p.limit(after)
		return newLimit.Exceeds(oldLimit)
	}
	// With no workers, a node that loses its taint takes the pods that podSecurity refused.
	return grew(pl.policy) || grew(pl.withNoWorkers) || len(after.Spec.Taints) < len(before.Spec.Taints) || len(pressures(after)) < len(pressures(before)) || (degradation(before) != "" && degradation(after) == "")
}

// wakeOnLastWorker follows the informer, since a hint would look at every node for each waiting pod. With no worker,
// NoWorkers opens the control plane, and the terms that are Auto end.
func (pl *controlPlaneHeadroom) wakeOnLastWorker(nodes cache.SharedInformer) error {
	return plugin.OnChange(nodes, func(before, after *v1.Node) {
		if before != nil && !pl.policy.controlPlane.Has(before) && (after == nil || pl.policy.controlPlane.Has(after)) {
			anyWorker := sync.OnceValue(pl.anyWorker)
			pl.requeuer.WakeRefused("a worker has gone", func(*v1.Pod) bool { return !anyWorker() })
		}
	})
}

func (pl *controlPlaneHeadroom) anyWorker() bool {
	nodes, _ := pl.nodes.List(labels.Everything()) // A lister's List can't fail.
	return slices.ContainsFunc(nodes, func(node *v1.Node) bool { return !pl.policy.controlPlane.Has(node) })
}

func (pl *controlPlaneHeadroom) isSchedulableAfterAssignedPodChange(before, after *v1.Pod) bool {
	if before == nil {
		return false
	}
	node, err := pl.nodes.Get(plugin.NodeOf(before))
	if err != nil || !pl.policy.controlPlane.Has(node) {
		return false
	}
	if after == nil {
		return true
	}
	was, is := sizeOf(before), sizeOf(after)
	return was.Requests.Exceeds(is.Requests) || was.MemoryLimit > is.MemoryLimit || pl.policy.charge(was, false).Exceeds(pl.policy.charge(is, false))
}

// wakeOnGuard follows the informer, since a hint would be asked about every binding for each waiting pod.
func (pl *controlPlaneHeadroom) wakeOnGuard(pods cache.SharedInformer) error {
	guards := func(pod *v1.Pod) bool { return pod != nil && rules.IsGuard(pod) && rules.DaemonServing(pod) }
	return plugin.OnChange(pods, func(before, after *v1.Pod) {
		if guards(after) && !guards(before) {
			pl.requeuer.WakeRefused("a guard is Ready", nil)
		}
	})
}

func (pl *controlPlaneHeadroom) isSchedulableAfterOwnChange(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return false
	}
	if plugin.Adopted(before, after) || (optsOut(before.Labels) && !optsOut(after.Labels)) {
		return true
	}
	was, is := pl.policy.guestOf(before), pl.policy.guestOf(after)
	return was.size != is.size || was.trusted != is.trusted || len(is.violations) < len(was.violations) || (was.unlimited && !is.unlimited) ||
		(len(is.violations) > 0 && len(after.Spec.Tolerations) > len(before.Spec.Tolerations))
}

func (pl *controlPlaneHeadroom) isSchedulableAfterClaimChange(pod *v1.Pod, before, after *v1.PersistentVolumeClaim) bool {
	return after != nil && after.Namespace == pod.Namespace && slices.Contains(claimNames(pod), after.Name) &&
		(before == nil || pl.isLocalAndUnbound(before)) && !pl.isLocalAndUnbound(after)
}

func (pl *controlPlaneHeadroom) wakeOnNamespaceChange(namespaces cache.SharedInformer) error {
	return plugin.OnChange(namespaces, func(before, after *v1.Namespace) {
		if after != nil && !optsOut(after.Labels) && (before == nil || optsOut(before.Labels)) {
			pl.requeuer.WakeRefused("a namespace may use the control plane", func(pod *v1.Pod) bool { return pod.Namespace == after.Name })
		}
	})
}

// wakeOnSample retries the pods that only a sample refused, if the node's new one leaves room for them. With no
// sample any more, it is zero.
func (pl *controlPlaneHeadroom) wakeOnSample(nodeName string, sample usage.Sample) {
	node, err := pl.nodes.Get(nodeName)
	if err != nil || !pl.policy.controlPlane.Has(node) {
		return
	}
	policyNow := sync.OnceValue(func() *policy { return pl.policyFor(pl.anyWorker()) })
	pl.sampleRequeuer.WakeRefused("a usage sample", func(pod *v1.Pod) bool {
		p := policyNow()
		limit, _ := p.limit(node)
		return !p.measured(sample).Plus(p.charge(sizeOf(pod), p.RequireMemoryLimit)).Exceeds(limit)
	})
}
