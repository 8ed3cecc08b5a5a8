package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

// exitKilled is the exit code after SIGKILL. containerd can miss the kernel's notice, and then reports no OOMKilled.
const exitKilled = 128 + 9

// IsTroubled reports whether a pod is one that explain looks into unasked.
func IsTroubled(state *cluster.State, pod *v1.Pod) bool {
	return IsUnstarted(state, pod) || stoppedByGuard(state, pod)
}

// stoppedByGuard reports whether the pod was capped and has had a container killed for lack of memory.
func stoppedByGuard(state *cluster.State, pod *v1.Pod) bool {
	killed := func(end *v1.ContainerStateTerminated) bool {
		return end != nil && (end.Reason == "OOMKilled" || end.ExitCode == exitKilled)
	}
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c v1.ContainerStatus) bool {
		return killed(c.State.Terminated) || killed(c.LastTerminationState.Terminated)
	}) && len(cluster.Where(state, func(event *v1.Event) bool {
		return event.Reason == rules.ReasonMemoryCapped && isWarningAbout(event, pod)
	})) > 0
}

func (e *Explainer) explainStopped(x *Explanation, pod *v1.Pod) {
	x.Verdict, x.Summary = MemoryCapped, fmt.Sprintf("was stopped by berth-guard, because it grew while control-plane node %s was short of memory", pod.Spec.NodeName)
	x.Hints = append(x.Hints, "The guard's event says: "+e.newestWarning(pod, rules.ReasonMemoryCapped).Message,
		"If it needs that much memory, raise its memory request, so that it goes to a node with room. If it leaks, give it a memory limit. "+
			"The pod label berth.dev/control-plane=never keeps one of Berth's pods off control-plane nodes.")
}
