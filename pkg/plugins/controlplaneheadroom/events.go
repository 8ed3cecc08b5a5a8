package controlplaneheadroom

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/headroom"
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
	case !pl.policy.IsControlPlane(before):
		// It matters only as a worker that has gone.
		return pl.policy.Use == headroom.NoWorkers && (after == nil || pl.policy.IsControlPlane(after))
	case after == nil:
		return false
	case !pl.policy.IsControlPlane(after):
		return true
	}
	// A malformed annotation reads as a limit of zero.
	oldLimit, _ := pl.policy.Limit(before)
	newLimit, _ := pl.policy.Limit(after)
	return newLimit.Exceeds(oldLimit) || len(headroom.Pressure(after)) < len(headroom.Pressure(before))
}

func (pl *controlPlaneHeadroom) isSchedulableAfterAssignedPodChange(before, after *v1.Pod) bool {
	if before == nil {
		return false
	}
	node, err := pl.nodes.Get(plugin.NodeOf(before))
	if err != nil || !pl.policy.IsControlPlane(node) {
		return false
	}
	return after == nil || pl.policy.Charge(before).Exceeds(pl.policy.Charge(after))
}

func (pl *controlPlaneHeadroom) isSchedulableAfterOwnChange(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return false
	}
	was, is := pl.policy.Vet(before), pl.policy.Vet(after)
	adopted := rules.DaemonSetRef(before) == nil && rules.DaemonSetRef(after) != nil
	return adopted || was.Charge.Exceeds(is.Charge) || len(is.Violations) < len(was.Violations) || (was.LacksMemoryLimit && !is.LacksMemoryLimit)
}
