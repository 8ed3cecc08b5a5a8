package plugin

import (
	"context"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Reclaimer is a Ranker whose pod may evict others to stay in its first tier. The search asks it before trying a
// later tier, and the plugin's PostFilter does the evicting.
type Reclaimer interface {
	// MayReclaim is a cheap test, which is false for most pods.
	MayReclaim() bool
	// PlanReclaim is given the first tier's nodes on which eviction might help. It changes nothing.
	PlanReclaim(ctx context.Context, state fwk.CycleState, nodes []fwk.NodeInfo) *Reclaim
}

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

// Reclaimer returns the ranker that may reclaim for the pod, or nil.
func (s *Ranking) Reclaimer() Reclaimer {
	for _, ranker := range s.rankers {
		if reclaimer, ok := ranker.(Reclaimer); ok && reclaimer.MayReclaim() {
			return reclaimer
		}
	}
	return nil
}

// PlanReclaim asks the reclaimer for the cycle's plan, unless there is one already.
func PlanReclaim(ctx context.Context, state fwk.CycleState, reclaimer Reclaimer, nodes []fwk.NodeInfo) *Reclaim {
	plan := ReclaimOf(state)
	if plan == nil {
		plan = reclaimer.PlanReclaim(ctx, state, nodes)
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
