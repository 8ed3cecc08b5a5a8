package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// exitKilled is the exit code after SIGKILL. containerd can miss the kernel's notice, and then reports no OOMKilled.
const exitKilled = 128 + 9

// IsTroubled reports whether a pod is one that explain looks into unasked.
func IsTroubled(state *cluster.State, pod *v1.Pod) bool {
	return IsUnstarted(state, pod) || stoppedByGuard(state, pod) || (isRejected(pod) && !namesNode(workload.Owner(state, pod)))
}

// isRejected reports whether the pod's kubelet has failed it at admission.
func isRejected(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodFailed && pod.DeletionTimestamp == nil && (strings.HasPrefix(pod.Status.Message, "Pod was rejected") ||
		strings.HasPrefix(pod.Status.Reason, "OutOf") || slices.Contains([]string{names.NodeAffinity, names.NodePorts, "UnexpectedAdmissionError"}, pod.Status.Reason))
}

func (e *Explainer) explainRejected(x *Explanation, pod *v1.Pod) {
	x.Verdict, x.Summary = Ended, fmt.Sprintf("was refused by the kubelet of %s (%s), and will not be tried again", pod.Spec.NodeName, pod.Status.Reason)
	next := "Its controller makes another, so this one is only left over."
	if kube.ControllerUID(pod) == "" {
		x.Verdict, next = NodeFault, "Nothing replaces it: delete it, and create it again."
	}
	if pod.Status.Message != "" {
		x.Hints = append(x.Hints, "The kubelet said: "+pod.Status.Message)
	}
	x.Hints = append(x.Hints, "After a reboot, a kubelet checks its pods again before it has its node's labels and devices. It also refuses a pod whose room "+
		"another has taken. "+next)
}

// kubeletSilence is far longer than a working kubelet takes to report on a new pod.
const kubeletSilence = 2 * time.Minute

// explainIgnored covers a bound pod of which its kubelet has said nothing, and reports whether this is one.
func (e *Explainer) explainIgnored(x *Explanation, pod *v1.Pod) bool {
	since := pod.CreationTimestamp
	if _, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); scheduled != nil && since.Before(&scheduled.LastTransitionTime) {
		since = scheduled.LastTransitionTime
	}
	node := e.Node(pod.Spec.NodeName).Node()
	heard := pod.Status.StartTime != nil || len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) > 0 || e.newestWarning(pod) != nil
	switch {
	case pod.Status.Phase != v1.PodPending:
		return false
	case kube.IsNotReady(node):
		x.Summary = fmt.Sprintf("is bound to %s, which is not Ready", node.Name)
	case heard || since.IsZero() || e.State.Now.Sub(since.Time) < kubeletSilence:
		return false
	default:
		x.Summary = fmt.Sprintf("is bound to %s, whose kubelet has not taken it up", node.Name)
	}
	x.Verdict = NodeFault
	x.Hints = append(x.Hints, fmt.Sprintf("The scheduler has done its part. Read the kubelet's log on %s: it may be stuck, or cut off from the API server.", node.Name))
	return true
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
