package plugin

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// These are the hooks for reports and /metrics. None of them runs in a scheduling cycle.

// Explainer is a filter that can put its refusals into words, for kubectl berth explain.
type Explainer interface {
	fwk.FilterPlugin
	// Explain returns why Filter refuses the node. Both must take the decision from one function. For a node of the
	// pod's own pool that Filter lets it on, Explain may say why it is full, in refusals with no Reason.
	Explain(ctx context.Context, cluster Cluster, state fwk.CycleState, pod *v1.Pod, node fwk.NodeInfo) []Refusal
}

// StartChecker is a plugin that knows when a pod can't start on the node that it has.
type StartChecker interface {
	fwk.Plugin
	// WhyNoStart returns why the pod can't start on its node, or nil if it can.
	WhyNoStart(ctx context.Context, pod *v1.Pod, node fwk.NodeInfo) *Refusal
}

// NodeReader is a plugin with figures for kubectl berth nodes and /metrics.
type NodeReader interface {
	// ReadNode runs outside a scheduling cycle, and must not block.
	ReadNode(ctx context.Context, node fwk.NodeInfo) Reading
}

// ClusterReader is a plugin with facts that belong to no node.
type ClusterReader interface {
	// ReadCluster runs outside a scheduling cycle, and must not block.
	ReadCluster(ctx context.Context) ClusterReading
}

// Auditor is a plugin that finds what its rule would not have allowed, for kubectl berth audit.
type Auditor interface {
	Audit(ctx context.Context, cluster Cluster) []Finding
}

// Tenants returns the pods that an audit holds to the rules. That leaves out those that serve the node or the cluster,
// but not those whose own selectors or name label pin them, since anyone can write one.
func Tenants(cluster Cluster, node fwk.NodeInfo) []*v1.Pod {
	return slices.DeleteFunc(cluster.OrdinaryPods(node), func(pod *v1.Pod) bool {
		unselective := *pod
		unselective.Spec.NodeSelector, unselective.Spec.Affinity = nil, nil
		if rules.IsBerthsOwn(pod.Labels) {
			unselective.Labels = nil
		}
		return pod.DeletionTimestamp != nil || (maintainsNode(pod) && cluster.IsOnlyScheduler()) || rules.ControlPlane{}.Pinned(&unselective) != ""
	})
}

// Cluster is the cluster that a report is about.
type Cluster interface {
	// Nodes returns every node with its pods, in order of name.
	Nodes() []fwk.NodeInfo
	// IsDaemonOrStatic reports whether the pod comes with its node, and never leaves it.
	IsDaemonOrStatic(pod *v1.Pod) bool
	// OrdinaryPods returns a node's other pods, in order of namespace and name.
	OrdinaryPods(node fwk.NodeInfo) []*v1.Pod
	// MovablePods is OrdinaryPods less the pods that are terminating, or are pinned to the node as system-critical ones are.
	MovablePods(node fwk.NodeInfo) []*v1.Pod
	// Ranking returns how Berth ranks nodes for the pod, and which taints it lifts.
	Ranking(pod *v1.Pod) *Ranking
	// PoolExcludes reports whether one of the node's pools says that the DaemonSet is meant to stay off.
	PoolExcludes(node *v1.Node, set *appsv1.DaemonSet) bool
	// IsOnlyScheduler reports whether Berth stands in for kube-scheduler.
	IsOnlyScheduler() bool
	// Now is when the cluster was read.
	Now() time.Time
	// Command returns a kubectl command line on one object, safe to paste. The verb may be several words.
	Command(verb string, object kube.Object) string
}

// These are the hooks that Berth's scheduler adds to the framework's. A plugin that ranks nodes adds a Ranker to the
// cycle's state instead.

// Leader is a plugin with work to do between cycles, which a standby must leave alone.
type Leader interface {
	// Lead starts the work, unless it has started. It does not block.
	Lead()
}

// Lifter is a plugin that lets pods past taints.
type Lifter interface {
	// LiftsFor reports whether it lets the pod past this taint of the node. It may be called at any time, and fails if it can't tell yet.
	LiftsFor(pod *v1.Pod, node *v1.Node, taint *v1.Taint) (bool, error)
}

// Overrider is a plugin that runs after an in-tree one, and replaces its state for some pods.
type Overrider interface {
	// Overrides reports whether this pod is such a one. The rankers must have run.
	Overrides(state fwk.CycleState, pod *v1.Pod) bool
}
