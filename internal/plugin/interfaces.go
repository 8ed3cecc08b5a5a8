package plugin

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// Explainer is a filter that can put its refusals into words, for kubectl berth explain.
type Explainer interface {
	fwk.FilterPlugin
	// Explain returns why Filter refuses the node. Both must take the decision from one function.
	Explain(ctx context.Context, cluster Cluster, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) []Refusal
}

// Advisor is a plugin that knows more about a node that is too full for a pod, though its own Filter lets the pod in.
type Advisor interface {
	fwk.Plugin
	Advise(ctx context.Context, cluster Cluster, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) []Refusal
}

// AddressChecker is a plugin that knows when a bound pod will get no IP address.
type AddressChecker interface {
	fwk.Plugin
	// LacksAddress returns why the pod can't start on its node, or nil if it can.
	LacksAddress(ctx context.Context, pod *v1.Pod, node fwk.NodeInfo) *Refusal
}

// NodeReader is a plugin with figures for kubectl berth nodes and /metrics.
type NodeReader interface {
	// ReadNode runs outside a scheduling cycle, and must not block.
	ReadNode(ctx context.Context, node fwk.NodeInfo) Reading
}

// ClusterReader is a plugin with gauges that belong to no node.
type ClusterReader interface {
	// ReadCluster runs outside a scheduling cycle, and must not block.
	ReadCluster(ctx context.Context) []Sample
}

// Auditor is a plugin that finds what its rule would not have allowed, for kubectl berth audit.
type Auditor interface {
	Audit(ctx context.Context, cluster Cluster) []Finding
}

// OverloadChecker is a plugin that limits a node's measured use, for the rebalance loop.
type OverloadChecker interface {
	// Overload returns nil unless a fresh sample puts the node over its limit.
	Overload(ctx context.Context, cluster Cluster, node fwk.NodeInfo) *Overload
}

// Overrider is a plugin that runs after an in-tree one, and replaces its state for some pods.
type Overrider interface {
	// Overrides names the in-tree plugin, and says whether this pod is such a one. The rankers must have run.
	Overrides(state fwk.CycleState, pod *v1.Pod) (stock string, overrides bool)
}

// PreemptionGuard is a plugin that shields some pods from preemption.
type PreemptionGuard interface {
	MayEvict(ctx context.Context, preemptor, victim *v1.Pod, node *v1.Node) bool
}

// ReadinessChecker is a plugin that can't work until something has loaded.
type ReadinessChecker interface {
	// ReadinessName names the check in /readyz.
	ReadinessName() string
	Ready(ctx context.Context) error
}

// ControlPlaneOwner is the plugin whose args say which nodes are the control plane's.
type ControlPlaneOwner interface {
	ControlPlane() rules.ControlPlane
}

// Tenants returns the guests that an audit holds to the rules. That leaves out those that serve the node or the cluster,
// but not those whose own selectors pin them, since anyone can write one.
func Tenants(cluster Cluster, node fwk.NodeInfo) []*v1.Pod {
	return slices.DeleteFunc(cluster.Guests(node), func(pod *v1.Pod) bool {
		unselective := *pod
		unselective.Spec.NodeSelector, unselective.Spec.Affinity = nil, nil
		return pod.DeletionTimestamp != nil || rules.ControlPlane{}.Pinned(&unselective) != ""
	})
}

// Cluster is the cluster that a report is about.
type Cluster interface {
	// Nodes returns every node with its pods, in order of name.
	Nodes() []fwk.NodeInfo
	// IsDaemonOrStatic reports whether the pod comes with its node, and never leaves it.
	IsDaemonOrStatic(pod *v1.Pod) bool
	// Guests returns a node's other pods, in order of namespace and name.
	Guests(node fwk.NodeInfo) []*v1.Pod
	// MovablePods is Guests less the pods that are terminating, or are pinned to the node as system-critical ones are.
	MovablePods(node fwk.NodeInfo) []*v1.Pod
	// SchedulerName is the name by which a pod chooses Berth.
	SchedulerName() string
	// Command returns a kubectl command line on one object, safe to paste. The verb may be several words.
	Command(verb string, object kube.Object) string
}
