package controlplaneheadroom

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
)

// Reserve promises the pod its memory on a control-plane node, and decides on its cap.
func (pl *controlPlaneHeadroom) Reserve(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	info, err := pl.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil || pl.isWorker(info) {
		return fwk.AsStatus(err)
	}
	// A DaemonSet's pod has no state. It is not held to the headroom, but it takes from it.
	s, _ := plugin.ReadState[*state](cycleState, stateKey)
	if s != nil && s.terms().needsCap {
		if pod = pl.policy.capped(pod); pod == nil {
			return fwk.NewStatus(fwk.Error, "the pod's limits and requests leave no room for a memory cap")
		}
		plugin.ResizeBeforeBind(cycleState, pod)
	}
	pl.ledger.deciding.Lock()
	defer pl.ledger.deciding.Unlock()
	if s != nil && s.growths != pl.ledger.growths.Load() {
		// As an error, this has the pod tried again on every node.
		return fwk.NewStatus(fwk.Error, "a memory cap grew while the pod was being scheduled")
	}
	pl.ledger.promise(nodeName, pod.UID, pl.policy.charge(sizeOf(pod)).Memory)
	return nil
}

// Unreserve leaves a cap in place, because a limit can't be removed.
func (pl *controlPlaneHeadroom) Unreserve(_ context.Context, _ fwk.CycleState, pod *v1.Pod, nodeName string) {
	pl.ledger.promise(nodeName, pod.UID, 0)
}

func (*controlPlaneHeadroom) PreBindPreFlight(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if plugin.Resized(cycleState) == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// PreBind caps the pod, and lets it be bound only once the API server shows the limit.
func (pl *controlPlaneHeadroom) PreBind(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	capped := plugin.Resized(cycleState)
	if capped == nil {
		return nil
	}
	// In a kube-scheduler build that only registers the plugin, this is the first sign of leading.
	pl.Lead()
	if err := pl.resize(ctx, pod, capped, ""); err != nil {
		pl.noteRefusal(pod, err)
		return fwk.AsStatus(fmt.Errorf("capping the pod's memory: %w", err))
	}
	return nil
}

// followPromises withdraws a promise when its pod goes or shrinks.
func (pl *controlPlaneHeadroom) followPromises() error {
	return plugin.OnChange(pl.handle.SharedInformerFactory().Core().V1().Pods().Informer(), func(before, after *v1.Pod) {
		if before == nil || pl.ledger.on(before.Spec.NodeName)[before.UID] == 0 {
			return
		}
		if after == nil || after.UID != before.UID {
			pl.ledger.promise(before.Spec.NodeName, before.UID, 0)
		} else if pl.policy.charge(sizeOf(after)).Memory < pl.policy.charge(sizeOf(before)).Memory {
			pl.ledger.promise(before.Spec.NodeName, before.UID, 0)
			pl.requeuer.WakeRefused("a guest has shrunk", nil)
		}
	})
}
