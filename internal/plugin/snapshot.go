package plugin

import (
	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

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
