package plugin

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Reclaimer plans evictions on the first tier's nodes, and changes nothing. The search asks it before trying a later
// tier, and the plugin's PostFilter does the evicting.
type Reclaimer func(ctx context.Context, state fwk.CycleState, nodes []fwk.NodeInfo) *Reclaim

// Reclaim is a plan to make room for a pod.
type Reclaim struct {
	// Plugin made the plan. Reason is what it says of the nodes that are then not tried.
	Plugin, Reason string
	// Node is empty if no room can be made.
	Node string
	// Victims includes the pods that are leaving already.
	Victims []*v1.Pod
}

const reclaimKey fwk.StateKey = "berth.dev/reclaim"

// Clone shares the plan, which never changes.
func (r *Reclaim) Clone() fwk.StateData { return r }

// PlanReclaim asks the reclaimer for the cycle's plan, unless there is one already.
func PlanReclaim(ctx context.Context, state fwk.CycleState, reclaimer Reclaimer, nodes []fwk.NodeInfo) *Reclaim {
	plan := ReclaimOf(state)
	if plan == nil {
		plan = reclaimer(ctx, state, nodes)
		state.Write(reclaimKey, plan)
	}
	return plan
}

// ReclaimOf returns the cycle's plan, or nil if none was asked for.
func ReclaimOf(state fwk.CycleState) *Reclaim {
	data, _ := state.Read(reclaimKey) // Most pods have none.
	plan, _ := data.(*Reclaim)
	return plan
}

const holdKey fwk.StateKey = "berth.dev/hold-evictions"

type hold struct{}

func (hold) Clone() fwk.StateData { return hold{} }

// HoldEvictions records that a node is closed to the pod only for a moment, so that no pod is to be evicted for it. A Filter may call it.
func HoldEvictions(state fwk.CycleState) { state.Write(holdKey, hold{}) }

// EvictionsHeld reports whether HoldEvictions was called.
func EvictionsHeld(state fwk.CycleState) bool {
	_, err := state.Read(holdKey)
	return err == nil
}
