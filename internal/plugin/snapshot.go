package plugin

import fwk "k8s.io/kube-scheduler/framework"

// SnapshotNode returns the node as the snapshot has it, with the pods that preemption's dry run has stripped from info.
// For a node that the snapshot lacks, info is all there is.
func SnapshotNode(handle fwk.Handle, info fwk.NodeInfo) fwk.NodeInfo {
	if whole, err := handle.SnapshotSharedLister().NodeInfos().Get(info.Node().Name); err == nil {
		return whole
	}
	return info
}
