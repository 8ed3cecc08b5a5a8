package plugin

import (
	"strconv"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
)

// SetDeletionCost marks a pod that is placed in a worse tier than its best, so that scaling in takes it first.
// A cost of the pod's own stands.
func SetDeletionCost(state fwk.CycleState, pod *v1.Pod, placed rules.Tier) {
	const step = -100
	if _, own := pod.Annotations[v1.PodDeletionCost]; !own {
		AnnotateBinding(state, v1.PodDeletionCost, strconv.Itoa(step*int(placed-rules.TierOwnPool)))
	}
}
