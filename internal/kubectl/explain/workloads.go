package explain

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/apis/scheduling"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// isSibling reports whether another pod is of the same workload, and will stay for as long as the workload is unchanged.
func (t *podDiagnosis) isSibling(other *v1.Pod) bool {
	controller := metav1.GetControllerOfNoCopy(t.pod)
	if controller == nil || other.UID == t.pod.UID || other.Namespace != t.pod.Namespace || other.DeletionTimestamp != nil || workload.RunsToEnd(t.pod) {
		return false
	}
	theirs := metav1.GetControllerOfNoCopy(other)
	return theirs != nil && (theirs.UID == controller.UID || workload.Owns(t.State, t.owner, other))
}

// stays reports whether no wait would see another pod leave: it comes with its node, or is a sibling.
func (t *podDiagnosis) stays(other *v1.Pod) bool {
	return other.DeletionTimestamp == nil && (rules.DaemonSetRef(other) != nil || rules.IsStatic(other) || t.isSibling(other))
}

// workloadRemedies returns the steps that help by what the controller or preemption then does, which no one node shows.
func (s *search) workloadRemedies(groups []NodeGroup) []plugin.Remedy {
	pod, revisions := s.pods[0], workload.RevisionsOf(s.State, s.owner)
	if pod.Spec.NodeName != "" || len(pod.OwnerReferences) == 0 {
		return nil
	}
	var steps []plugin.Remedy
	own := workload.PodsOf(s.State, s.owner)
	running := slices.DeleteFunc(own, func(pod *v1.Pod) bool { return pod.Spec.NodeName == "" || pod.DeletionTimestamp != nil })
	hasOld := slices.ContainsFunc(running, func(pod *v1.Pod) bool { return !revisions.IsCurrent(pod) })
	if !revisions.IsCurrent(pod) {
		steps = append(steps, plugin.Remedy{Kind: Reschedule, Cost: plugin.CostTypo, Summary: "evict the pod, which was made before its template was last changed"})
	}
	if hasOld {
		steps = append(steps, s.pastOldPods()...)
	}
	allOf := func(want func(Reason) bool) bool {
		return slices.ContainsFunc(groups, func(g NodeGroup) bool {
			return len(g.Reasons) > 0 && !slices.ContainsFunc(g.Reasons, func(r Reason) bool { return !want(r) })
		})
	}
	lacksRoom := allOf(func(r Reason) bool { return r.Temporary && r.Rule == names.NodeResourcesFit })
	if rules.DaemonSetRef(pod) != nil && !rules.IsCritical(pod) && lacksRoom {
		steps = append(steps, raisePriority)
	}
	crowded := allOf(func(r Reason) bool { return r.bySibling }) && !allOf(func(r Reason) bool { return r.Temporary })
	if crowded && !hasOld && len(running) > 0 && workload.ReplicasField(s.owner) != nil {
		steps = append(steps, scaleDown(s.owner, len(running)))
	}
	return steps
}

var raisePriority = plugin.Remedy{
	Kind: SetPriorityClass, Cost: plugin.CostSmall,
	Summary: "set priorityClassName: " + scheduling.SystemNodeCritical + ", so that the DaemonSet's pods make room for themselves",
	Caution: "any class above that of the node's other pods will do, and this one is the highest",
	EditPod: func(p *v1.PodTemplateSpec) {
		p.Spec.PriorityClassName, p.Spec.Priority, p.Spec.PreemptionPolicy = scheduling.SystemNodeCritical, nil, nil
	},
}

func scaleDown(owner cluster.Object, replicas int) plugin.Remedy {
	step := plugin.Remedy{
		Kind: ScaleDown, Cost: plugin.CostMoney - plugin.CostTypo/2, Summary: fmt.Sprintf("scale it down from %d replicas to %d", workload.Replicas(owner), replicas),
		Object: owner, EditObject: func(object cluster.Object) { *workload.ReplicasField(object) = new(int32(replicas)) },
	}
	if _, stateful := owner.(*appsv1.StatefulSet); stateful {
		step.Caution = "if its members need a quorum, tell them of the new number too"
	}
	return step
}

// pastOldPods returns the steps that take a workload's old pods away before its new ones start, mildest first.
func (s *search) pastOldPods() []plugin.Remedy {
	const allDown = "all of its pods are then down at once"
	switch w := s.owner.(type) {
	case *appsv1.Deployment:
		if !deploymentutil.IsRollingUpdate(w) || w.Spec.Strategy.RollingUpdate == nil {
			return nil
		}
		recreate := plugin.Editing(plugin.Remedy{
			Kind: ChangeStrategy, Cost: plugin.CostSmall, Summary: "set the update strategy to Recreate, so that the old pods go first", Caution: allDown + ", at each update",
		}, w, func(d *appsv1.Deployment) {
			d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
		})
		if deploymentutil.MaxUnavailable(*w) > 0 {
			return []plugin.Remedy{recreate}
		}
		one := plugin.Editing(plugin.Remedy{
			Kind: ChangeStrategy, Cost: plugin.CostTypo, Summary: "set maxUnavailable: 1 in the update strategy, so that an old pod goes first",
		}, w, func(d *appsv1.Deployment) { d.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(1)) })
		if workload.Replicas(w) == 1 {
			one.Caution = "its only pod is then down for a moment at each update"
		}
		return []plugin.Remedy{one, recreate}
	case *appsv1.DaemonSet:
		if !daemonutil.AllowsSurge(w) {
			return nil
		}
		return []plugin.Remedy{plugin.Editing(plugin.Remedy{
			Kind: ChangeStrategy, Cost: plugin.CostTypo, Summary: "set maxSurge: 0 and maxUnavailable: 1 in the update strategy, so that a node's old pod goes first",
		}, w, func(d *appsv1.DaemonSet) {
			d.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}
		})}
	case *appsv1.StatefulSet, *appsv1.ReplicaSet, *v1.ReplicationController:
		return []plugin.Remedy{{Kind: EvictOldPods, Cost: plugin.CostSmall, Summary: "evict its running pods too, which would keep the new ones out", Caution: allDown}}
	}
	return nil
}

// judgeRollout returns the verdict on pods that are held up by their own workload's rollout, or "" if they are not.
func (s *search) judgeRollout() (Verdict, string) {
	switch s.owner.(type) {
	case *appsv1.Deployment, *appsv1.DaemonSet:
	default:
		return "", ""
	}
	now := s.roll(nil)
	if commands, _ := s.kubectl.Rollout(now.Result); now.Finished() && len(commands.Changes) == 0 {
		if !workload.RevisionsOf(s.State, s.owner).IsCurrent(s.pods[0]) {
			return NotNow, "does not fit, but is of an old revision that the rollout is replacing"
		}
		return NotNow, "does not fit now, but will once the rollout has removed its old pods"
	}
	// The last step is the one that takes all the old pods away.
	if steps := s.pastOldPods(); now.OldLeft > 0 && len(steps) > 0 && s.roll(steps[len(steps)-1:]).Placed > now.Placed {
		return Never, "is in a deadlock: it needs the place of an old pod, and the rollout keeps that pod until this one is Ready"
	}
	return "", ""
}

// maxAwaited bounds the pods for which maxFitLater is worked out.
const maxAwaited = 50

// maxFitLater returns how many of the pods could fit if all that can pass on the mayOpen nodes did. Each node could take
// one, but the pods may then keep each other out.
func (t *podDiagnosis) maxFitLater(pods []*v1.Pod, mayOpen []string) int {
	if len(mayOpen) >= len(pods) || len(mayOpen) > maxAwaited || workload.RunsToEnd(t.pod) {
		return len(pods)
	}
	defer t.Try().Undo()
	for _, name := range mayOpen {
		node := t.Node(name).Node().DeepCopy()
		for _, guest := range slices.DeleteFunc(t.OrdinaryPods(t.Node(name)), t.stays) {
			t.Remove(guest)
		}
		node.Spec.Unschedulable, node.Spec.Taints = false, slices.DeleteFunc(node.Spec.Taints, rules.IsConditionTaint)
		t.Put(node)
	}
	for i, pod := range pods[:min(len(pods), maxAwaited)] {
		node := t.Place(pod).Node
		// Fewer than one to a node means that something else is awaited, such as a DaemonSet.
		if node == "" && i >= len(mayOpen) {
			return i
		} else if node == "" {
			break
		}
	}
	return len(pods)
}

func (t *podDiagnosis) hasOnlySiblings(node *v1.Node) bool {
	residents := text.Map(t.Node(node.Name).GetPods(), fwk.PodInfo.GetPod)
	return slices.ContainsFunc(residents, t.isSibling) && len(slices.DeleteFunc(residents, t.stays)) == 0
}

// hasLargerSibling reports whether a pod of the same workload has a higher limit on the node than this one needs.
func (t *podDiagnosis) hasLargerSibling(node *v1.Node, need *plugin.Shrink) bool {
	limit := func(pod *v1.Pod) int64 {
		return amountOf(resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}), need.Name)
	}
	return limit(t.pod) >= need.Need && slices.ContainsFunc(t.Node(node.Name).GetPods(), func(info fwk.PodInfo) bool {
		return t.isSibling(info.GetPod()) && limit(info.GetPod()) > need.Need
	})
}
