package plugin

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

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
