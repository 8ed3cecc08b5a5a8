package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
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
