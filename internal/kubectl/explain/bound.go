package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// explainSettled covers the pods that no scheduler has left to place.
func (e *Explainer) explainSettled(x *Explanation, pods []*v1.Pod) {
	pod, node := pods[0], pods[0].Spec.NodeName
	switch {
	case stoppedByGuard(e.State, pod):
		e.explainStopped(x, pod)
	case isRejected(pod):
		e.explainRejected(x, pod)
	case podutil.IsPodTerminal(pod):
		x.Verdict, x.Summary = Ended, fmt.Sprintf("has ended: it %s", strings.ToLower(string(pod.Status.Phase)))
		if pod.Status.Reason != "" {
			x.Summary += " (" + pod.Status.Reason + ")"
		}
	case isHeldOnDeadNode(e.State, pod):
		e.explainDeadNode(x, pod)
	case pod.DeletionTimestamp != nil:
		x.Verdict, x.Summary = Ended, "is being deleted"
	case e.Node(node) == nil:
		x.Verdict, x.Summary = Never, fmt.Sprintf("can never start: its nodeName is %s, and there is no such node", node)
		x.Fixes = e.reschedule(pods)
	case e.CannotStart(pod):
		e.explainNoStart(x, pods)
	case !e.explainUnstartable(x, pods) && !e.explainIgnored(x, pod):
		e.explainBound(x, pod)
	}
}

func (e *Explainer) explainBound(x *Explanation, pod *v1.Pod) {
	x.Verdict, x.Summary = Bound, "is already on "+pod.Spec.NodeName
	if pod.Status.Phase == v1.PodPending {
		x.Summary += ", so the delay is not the scheduler's"
		if state := progress(pod); state != string(v1.PodPending) {
			x.Summary += ": " + state
		}
		if event := e.newestWarning(pod); event != nil {
			x.Hints = append(x.Hints, fmt.Sprintf("Its last warning is %s: %s", event.Reason, event.Message))
		}
		if len(pod.Status.ContainerStatuses) > 0 {
			x.Hints = append(x.Hints, "Its events say more: "+e.kubectl.On("describe", pod))
		}
	}
	node := e.Node(pod.Spec.NodeName).Node()
	switch rank := e.Ranking(pod).Tier(node); {
	case rank == rules.TierControlPlane:
		x.Hints = append(x.Hints, "That is a control-plane node. kubectl berth rebalance says whether the pod has a better place.")
	case rank != rules.TierOwnPool && !e.IsDaemonOrStatic(pod) && len(e.Membership(pod).Own) > 0:
		x.Hints = append(x.Hints, "That is outside its pool. kubectl berth rebalance says whether it can go back.")
	}
	x.Hints = append(x.Hints, e.borrowersInTheWay(pod, node)...)
}

// progress returns how far a pod has got, much as kubectl's STATUS column does.
func progress(pod *v1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		}
	}
	return string(pod.Status.Phase)
}

// CannotStart reports whether the pod is bound to a node that has no IP address for it, or can't mount its volumes.
func (e *Explainer) CannotStart(pod *v1.Pod) bool {
	_, refusal := e.WhyNoStart(pod)
	return refusal != nil
}

func (e *Explainer) explainNoStart(x *Explanation, pods []*v1.Pod) {
	pod := pods[0]
	rule, refusal := e.WhyNoStart(pod)
	x.Verdict, x.Summary = NoAddress, fmt.Sprintf("is bound to %s, which has no pod IP for it", pod.Spec.NodeName)
	if e.unbound.Has(pod.UID) || workload.IsMadeUp(pod) {
		x.Summary = fmt.Sprintf("would be sent to %s, which has no pod IP for it", pod.Spec.NodeName)
	}
	x.Blockers = []Reason{{Rule: rule, Text: refusal.Text, Temporary: refusal.Temporary}}
	if refusal.Volume {
		x.Verdict, x.Summary = NoVolume, strings.Replace(x.Summary, "has no pod IP for it", "can't mount its volume", 1)
		e.adviseOnVolume(x, pods, refusal)
		return
	}
	switch {
	case refusal.Advice != "":
		x.Hints = append(x.Hints, refusal.Advice)
	case e.IsDaemonOrStatic(pod):
		x.Hints = append(x.Hints, "The pod belongs on this node, so another must leave it, or the node must be given a larger range.")
	case !e.IsBerth(pod.Spec.SchedulerName):
		x.Hints = append(x.Hints, "kube-scheduler counts a node's maxPods and not its addresses, so it may send the next pod there too. "+
			"kubectl berth audit gives the maxPods to set.")
	}
	if !e.IsDaemonOrStatic(pod) {
		x.Fixes = e.reschedule(pods)
	}
	if refusal.Advice != "" {
		// The node's count leaves room, so a scheduler may choose it again, or another with the same fault.
		x.Fixes = slices.DeleteFunc(x.Fixes, func(f Fix) bool {
			_, again := e.WhyNoStart(&v1.Pod{Spec: v1.PodSpec{NodeName: f.Node}})
			return again != nil && again.Advice != ""
		})
	}
}

func (e *Explainer) adviseOnVolume(x *Explanation, pods []*v1.Pod, refusal *plugin.Refusal) {
	s := e.newSearch(pods)
	revisions := workload.RevisionsOf(e.State, s.owner)
	hasOld := slices.ContainsFunc(workload.PodsOf(e.State, s.owner), func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" && !revisions.IsCurrent(pod) })
	switch steps := s.pastOldPods(); {
	case refusal.Advice != "":
		x.Hints = append(x.Hints, refusal.Advice)
		// Only a plain move is offered, since any change to the pod would be beside the point.
		x.Fixes = slices.DeleteFunc(slices.Clone(e.reschedule(pods)), func(f Fix) bool { return len(f.Kinds) > 1 })
	case hasOld && len(steps) > 0:
		x.Summary += ", and the rollout keeps the old pod that has it until this one is Ready"
		x.Fixes = s.fixes(steps[len(steps)-1:], nil)
	default:
		x.Fixes = e.reschedule(pods)
	}
}

// reschedule finds the fixes that start by making bound pods again, for Berth to place.
func (e *Explainer) reschedule(pods []*v1.Pod) []Fix {
	t := &podDiagnosis{Explainer: e, pod: pods[0]}
	if rules.DaemonSetRef(t.pod) != nil || (e.ControlPlane.Pinned(t.pod) != "" && !rules.IsCritical(t.pod) && !e.ControlPlane.SelectedBy(&t.pod.Spec)) {
		return nil // It is there for that node.
	}
	first := plugin.Remedy{Kind: Reschedule, Cost: plugin.CostTypo, Summary: "have it scheduled again"}
	template := workload.Template(workload.Owner(e.State, t.pod))
	switch name := t.pod.Spec.SchedulerName; {
	case !e.IsBerth(name) && e.Node(t.pod.Spec.NodeName) != nil:
		first = t.useScheduler(e.Berth.Name)
		first.Summary += ", which sends a pod only where it can start"
	case template != nil && template.Spec.NodeName != "":
		first = t.useScheduler(name)
		first.Summary = "drop nodeName, and leave the choice to the scheduler"
	}
	return e.newSearch(pods).fixes([]plugin.Remedy{first}, nil)
}

// ruleKubelet is the rule of what only the node finds out.
const ruleKubelet = "Kubelet"

// IsUnstarted reports whether a pod is Pending, or keeps its StatefulSet from making the next.
func IsUnstarted(state *cluster.State, pod *v1.Pod) bool {
	return workload.Waiting(pod) || (pod.Status.Phase == v1.PodPending && pod.DeletionTimestamp == nil) || isHeldOnDeadNode(state, pod)
}

func isHeldOnDeadNode(state *cluster.State, pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	if pod.DeletionTimestamp == nil || owner == nil || owner.Kind != "StatefulSet" {
		return false
	}
	node := cluster.Get[*v1.Node](state, "", pod.Spec.NodeName)
	return node != nil && kube.IsNotReady(node)
}

func (e *Explainer) explainDeadNode(x *Explanation, pod *v1.Pod) {
	node := pod.Spec.NodeName
	x.Verdict, x.Summary = Never, fmt.Sprintf("can't be replaced: it is Terminating on %s, which does not answer, and a StatefulSet waits until its old pod has gone", node)
	x.Hints = append(x.Hints, "Bring the node back. Or, only once you are sure that it is switched off, since two copies could corrupt the data: "+
		e.kubectl.Command("taint", "node", node, v1.TaintNodeOutOfService+"=nodeshutdown:NoExecute"))
}

// explainUnstartable covers a bound pod that its node will never run, and reports whether this is one.
func (e *Explainer) explainUnstartable(x *Explanation, pods []*v1.Pod) bool {
	pod, node := pods[0], e.Node(pods[0].Spec.NodeName).Node()
	if pod.Status.Phase != v1.PodPending {
		return false
	}
	summary := "can never start on " + node.Name
	if x.Blockers = slices.Concat(e.kubeletRefusals(pod), e.unscheduledClaims(pod)); len(x.Blockers) > 0 {
		x.Verdict, x.Summary, x.Fixes = Never, summary+", where its nodeName sends it past the scheduler", e.reschedule(pods)
		// A controller keeps making such pods, and the kubelet keeps failing them.
		if failed := e.failedPods(pod); workload.IsMadeUp(pod) && len(failed) > 0 {
			x.Pods = kube.Names(failed)
		}
		return true
	}
	if x.Blockers = e.unbindableClaims(pod); len(x.Blockers) > 0 {
		x.Verdict, x.Summary = Never, summary
		x.advise(x.Blockers)
		return true
	}
	if !isOnWrongOS(pod, node) {
		return false
	}
	x.Verdict, x.Summary = Never, summary+", unless its image is built for Windows"
	x.Blockers = []Reason{{Rule: ruleKubelet, Text: fmt.Sprintf("%s runs windows, and the pod selects no %s: %s", node.Name, v1.LabelOSStable, progress(pod))}}
	x.Fixes = e.newSearch(pods).fixes([]plugin.Remedy{{
		Kind: CorrectSelector, Subject: v1.LabelOSStable, Cost: plugin.CostTypo, Summary: "select " + v1.LabelOSStable + "=linux",
		EditPod: func(p *v1.PodTemplateSpec) {
			p.Spec.NodeSelector = labels.Merge(p.Spec.NodeSelector, labels.Set{v1.LabelOSStable: string(v1.Linux)})
		},
	}}, nil)
	return true
}

// isOnWrongOS takes a pod that says nothing of its operating system, and can't get its image on Windows, for a Linux pod.
func isOnWrongOS(pod *v1.Pod, node *v1.Node) bool {
	forWindows := (pod.Spec.OS != nil && pod.Spec.OS.Name == v1.Windows) || pod.Spec.NodeSelector[v1.LabelOSStable] != "" || pod.Spec.RuntimeClassName != nil
	return node.Labels[v1.LabelOSStable] == string(v1.Windows) && !forWindows && slices.Contains([]string{"ErrImagePull", "ImagePullBackOff"}, progress(pod))
}

// kubeletRefusals returns what the kubelet holds against a pod that no scheduler has checked, and that it has yet to admit.
func (e *Explainer) kubeletRefusals(pod *v1.Pod) []Reason {
	template := workload.Template(workload.Owner(e.State, pod))
	if len(pod.Status.Conditions)+len(pod.Status.ContainerStatuses) > 0 || (template != nil && template.Spec.NodeName == "") || rules.IsStatic(pod) {
		return nil
	}
	defer e.Try().Undo()
	e.Remove(pod)
	unbound := workload.Unbound(pod)
	unbound.Spec.SchedulerName = e.Stock.Framework().ProfileName()
	return slices.DeleteFunc(e.diagnose(unbound).reasons(e.Node(pod.Spec.NodeName)), func(r Reason) bool {
		return r.Rule != names.NodeResourcesFit && r.Rule != names.NodePorts && r.Rule != names.NodeAffinity
	})
}

func (e *Explainer) unscheduledClaims(pod *v1.Pod) []Reason {
	var reasons []Reason
	for _, claim := range workload.ClaimsIn(e.State, pod) {
		if claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnSelectedNode] == "" && admit.WaitsForConsumer(e.classOf(claim)) {
			reasons = append(reasons, Reason{Rule: names.VolumeBinding, Text: fmt.Sprintf("claim %s gets its volume only when a scheduler chooses a node for it (WaitForFirstConsumer)", claim.Name)})
		}
	}
	return reasons
}

func (e *Explainer) failedPods(like *v1.Pod) []*v1.Pod {
	owner := workload.Owner(e.State, like)
	return cluster.Where(e.State, func(pod *v1.Pod) bool { return pod.Status.Phase == v1.PodFailed && workload.Owns(e.State, owner, pod) })
}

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

// stoppedByGuard reports whether the pod was capped and has had a container killed for lack of memory, which is a StartError if it was starting.
func stoppedByGuard(state *cluster.State, pod *v1.Pod) bool {
	killed := func(end *v1.ContainerStateTerminated) bool {
		return end != nil && (end.Reason == "OOMKilled" || end.Reason == "StartError" || end.ExitCode == exitKilled)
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
