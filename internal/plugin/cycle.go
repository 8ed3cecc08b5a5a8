package plugin

import (
	"context"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
)

const bindingKey fwk.StateKey = "berth.dev/binding"

// bindingAnnotations is replaced and never changed.
type bindingAnnotations map[string]string

func (b bindingAnnotations) Clone() fwk.StateData { return b }

// AnnotateBinding has the pod annotated in the write that binds it.
func AnnotateBinding(state fwk.CycleState, key, value string) {
	state.Write(bindingKey, bindingAnnotations(labels.Merge(BindingAnnotations(state), labels.Set{key: value})))
}

// BindingAnnotations returns what AnnotateBinding was given.
func BindingAnnotations(state fwk.CycleState) map[string]string {
	data, _ := state.Read(bindingKey) // Most pods have none.
	annotations, _ := data.(bindingAnnotations)
	return annotations
}

// SetDeletionCost marks a pod that is placed in a worse tier than its best, so that scaling in takes it first.
// A cost of the pod's own stands.
func SetDeletionCost(state fwk.CycleState, pod *v1.Pod, placed rules.Tier) {
	const step = -100
	if _, own := pod.Annotations[v1.PodDeletionCost]; !own {
		AnnotateBinding(state, v1.PodDeletionCost, strconv.Itoa(step*int(placed-rules.TierOwnPool)))
	}
}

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

// IsDeferredResize reports whether the pod is running already, and is in the queue only to make room for its resize.
// Berth's rules skip such a pod, as the in-tree filters do.
func IsDeferredResize(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && resourcehelper.IsPodResizeDeferred(pod)
}

// SnapshotNode returns the node as the snapshot has it, with the pods that preemption's dry run has stripped from info.
// For a node that the snapshot lacks, info is all there is.
func SnapshotNode(handle fwk.Handle, info fwk.NodeInfo) fwk.NodeInfo {
	if whole, err := handle.SnapshotSharedLister().NodeInfos().Get(info.Node().Name); err == nil {
		return whole
	}
	return info
}

// WithNode returns info with another version of its Node, for a stock plugin to judge.
func WithNode(info fwk.NodeInfo, node *v1.Node) fwk.NodeInfo { return withNode{info, node} }

type withNode struct {
	fwk.NodeInfo
	node *v1.Node
}

func (n withNode) Node() *v1.Node { return n.node }
