package rebalance

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

func replicasByController(state *cluster.State) map[types.UID][]*v1.Pod {
	replicas := map[types.UID][]*v1.Pod{}
	for _, pod := range cluster.All[*v1.Pod](state) {
		if uid := kube.ControllerUID(pod); uid != "" && !podutil.IsPodTerminal(pod) {
			replicas[uid] = append(replicas[uid], pod)
		}
	}
	return replicas
}

func isReady(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && podutil.IsPodReady(pod)
}

// isReadyAmong goes by the replicas' copy of the pod, which may be newer.
func isReadyAmong(pod *v1.Pod, replicas []*v1.Pod) bool {
	return slices.ContainsFunc(replicas, func(replica *v1.Pod) bool { return replica.UID == pod.UID && isReady(replica) })
}

// isLast reports whether the pod is its workload's only replica, or its only Ready one.
func isLast(pod *v1.Pod, replicas []*v1.Pod) bool {
	anotherIsReady := slices.ContainsFunc(replicas, func(other *v1.Pod) bool { return other.UID != pod.UID && isReady(other) })
	return len(replicas) == 1 || isReadyAmong(pod, replicas) && !anotherIsReady
}

// unavailable says why a move would cost the workload too much, if it would. Only a person may have a pod taken to a better
// tier at that cost, and is warned.
func unavailable(move Move, replicas []*v1.Pod, unattended bool) string {
	staying := slices.DeleteFunc(slices.Clone(replicas), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
	switch {
	case move.restart != nil, !unattended && !move.cause.withinTier():
		return ""
	case isLast(move.pod, replicas):
		return "it is its workload's last replica"
	case len(staying) < move.wanted:
		return fmt.Sprintf("its workload has only %d of its %d replicas", len(staying), move.wanted)
	case isReadyAmong(move.pod, replicas) && slices.ContainsFunc(replicas, func(pod *v1.Pod) bool { return !isReady(pod) }):
		// That may be the replacement from an earlier move, and this pod's would fare no better.
		return "another replica of its workload is not Ready"
	default:
		return ""
	}
}

// chooseMethod spares a workload's last replica an eviction if it can, and otherwise warns of it.
func (p *planner) chooseMethod(move *Move) {
	replicas := p.replicas[kube.ControllerUID(move.pod)]
	if !isLast(move.pod, replicas) {
		return
	}
	deployment, isDeployment := move.owner.(*appsv1.Deployment)
	if isDeployment && len(replicas) == 1 && startsNewPodFirst(deployment) && p.canRunTwice(move.pod) {
		move.restart, move.Restart = deployment, deployment.Name
		move.Warning = fmt.Sprintf("it is the only replica of %s, so a rolling restart moves it", cluster.Ref(deployment))
		return
	}
	move.Warning = fmt.Sprintf("it is the only replica of %s, which is down until the replacement is Ready", cluster.Ref(move.owner))
	if len(replicas) > 1 {
		move.Warning = fmt.Sprintf("it is the last Ready replica of %s, which is down until another is Ready", cluster.Ref(move.owner))
	}
}

// startsNewPodFirst reports whether the Deployment has one replica, and keeps it until its successor is Ready.
func startsNewPodFirst(deployment *appsv1.Deployment) bool {
	strategy := deployment.Spec.Strategy
	if ptr.Deref(deployment.Spec.Replicas, 1) != 1 || deployment.Spec.Paused || strategy.Type != appsv1.RollingUpdateDeploymentStrategyType || strategy.RollingUpdate == nil {
		return false
	}
	// The Deployment controller rounds them the same way.
	surge, surgeErr := intstr.GetScaledValueFromIntOrPercent(strategy.RollingUpdate.MaxSurge, 1, true)
	unavailable, unavailableErr := intstr.GetScaledValueFromIntOrPercent(strategy.RollingUpdate.MaxUnavailable, 1, false)
	return surgeErr == nil && unavailableErr == nil && surge > 0 && unavailable == 0
}

// canRunTwice is false of a pod with a volume that only one node can mount. Its successor would never start.
func (p *planner) canRunTwice(pod *v1.Pod) bool {
	return !slices.ContainsFunc(workload.Claims(pod), func(name string) bool {
		claim := cluster.Get[*v1.PersistentVolumeClaim](p.State, pod.Namespace, name)
		return claim == nil || !slices.Contains(claim.Spec.AccessModes, v1.ReadWriteMany) && !slices.Contains(claim.Spec.AccessModes, v1.ReadOnlyMany)
	})
}
