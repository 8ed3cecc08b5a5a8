package engine

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/rules/podips"
	"berth.dev/berth/internal/rules/pools"
)

// These interfaces are how reports get their figures from the running plugins, which export no types.

// HeadroomRule is the ControlPlaneHeadroom plugin.
type HeadroomRule interface {
	HeadroomPolicy() *headroom.Policy
	// HeadroomAccount fails if the node's annotation is malformed.
	HeadroomAccount(ctx context.Context, node fwk.NodeInfo) (headroom.Account, error)
}

// AddressRule is the PodCIDR plugin.
type AddressRule interface {
	AddressAccount(ctx context.Context, node fwk.NodeInfo) podips.Account
}

// PoolRule is the DedicatedPool plugin.
type PoolRule interface {
	// Pools fails while they can't be read.
	Pools(ctx context.Context) (*pools.Set, error)
	MayEvict(ctx context.Context, preemptor, victim *v1.Pod, node *v1.Node) bool
}

// GateRule is the DaemonSetGate plugin.
type GateRule interface {
	AwaitedDaemonSets(ctx context.Context, node fwk.NodeInfo) []*appsv1.DaemonSet
}

// TaintRule is the TaintLift plugin.
type TaintRule interface {
	// BlockingTaints needs a state that the profile's PreFilter plugins have run on.
	BlockingTaints(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node *v1.Node) []v1.Taint
}

// PluginOf returns the profile's plugin of type T, if it is on. It finds those that register events, as every
// filter does.
func PluginOf[T any](profile framework.Framework) (T, bool) {
	for _, plugin := range profile.EnqueueExtensions() {
		if found, ok := plugin.(T); ok {
			return found, true
		}
	}
	var none T
	return none, false
}
