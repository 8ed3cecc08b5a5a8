package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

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
