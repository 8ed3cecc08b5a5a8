package controlplaneheadroom

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

func (pl *controlPlaneHeadroom) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const nodeActions = fwk.Add | fwk.Delete | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel | fwk.UpdateNodeAnnotation | fwk.UpdateNodeCondition
	return []fwk.ClusterEventWithHint{
		plugin.Hint(fwk.Node, nodeActions, pl.isSchedulableAfterNodeChange),
		// Any update, since a lowered memory limit is not a scale-down to the scheduler.
		plugin.Hint(fwk.AssignedPod, fwk.Update|fwk.Delete, pl.isSchedulableAfterAssignedPodChange),
		plugin.Hint(fwk.TargetPod, fwk.Update, pl.isSchedulableAfterOwnChange),
	}, nil
}

func (pl *controlPlaneHeadroom) isSchedulableAfterNodeChange(before, after *v1.Node) bool {
	switch {
	case before == nil:
		return true
	case !pl.policy.controlPlane.Has(before):
		// It matters only as a worker that has gone.
		return pl.policy.Use == useNoWorkers && (after == nil || pl.policy.controlPlane.Has(after))
	case after == nil:
		return false
	case !pl.policy.controlPlane.Has(after):
		return true
	}
	// A malformed annotation reads as a limit of zero.
	oldLimit, _ := pl.policy.limit(before)
	newLimit, _ := pl.policy.limit(after)
	return newLimit.Exceeds(oldLimit) || len(pressures(after)) < len(pressures(before))
}

func (pl *controlPlaneHeadroom) isSchedulableAfterAssignedPodChange(before, after *v1.Pod) bool {
	if before == nil {
		return false
	}
	node, err := pl.nodes.Get(plugin.NodeOf(before))
	if err != nil || !pl.policy.controlPlane.Has(node) {
		return false
	}
	return after == nil || pl.policy.charge(before).Exceeds(pl.policy.charge(after))
}

func (pl *controlPlaneHeadroom) isSchedulableAfterOwnChange(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return false
	}
	was, is := pl.policy.guestOf(before), pl.policy.guestOf(after)
	adopted := rules.DaemonSetRef(before) == nil && rules.DaemonSetRef(after) != nil
	return adopted || was.charge.Exceeds(is.charge) || len(is.violations) < len(was.violations) || (was.lacksMemoryLimit && !is.lacksMemoryLimit)
}
