package rebalance

import (
	"cmp"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// The annotations by which autoscalers are told whether they may evict a pod.
const (
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// Reason is a kind of obstacle.
type Reason string

// The values of Reason.
const (
	Annotated   Reason = "annotated to stay"
	Pinned      Reason = "pinned to the node"
	NotReplaced Reason = "not sure to be replaced"
	NotOptedIn  Reason = "not scheduled by Berth"
	LocalData   Reason = "local data"
	TooYoung    Reason = "too young"
	BackedOff   Reason = "backed off"
	Needed      Reason = "too few Ready replicas"
	Budgeted    Reason = "disruption budget"
	Refusal     Reason = "replacement refused by admission"
	Borrower    Reason = "a borrower must stay"
	MaxReached  Reason = "--max reached"
	NoRoom      Reason = "no better node has room"
)

// judge gives the move an obstacle if its pod must stay, or if any of the borrowers that its replacement would evict must.
func (p *planner) judge(move *Move, victims []*v1.Pod) {
	if move.Reason, move.Obstacle = p.obstacle(move); move.Obstacle != "" {
		return
	}
	for i, victim := range victims {
		why := protected(victim)
		if why == "" && p.Unattended {
			_, why = p.obstacle(new(p.newMove(victim, p.Node(victim.Spec.NodeName).Node(), Outsider, "")))
			if why == "" && slices.ContainsFunc(victims[:i], func(other *v1.Pod) bool { return kube.ControllerUID(other) == kube.ControllerUID(victim) }) {
				why = "another replica of its workload would go too"
			}
		}
		if why != "" {
			move.Reason, move.Obstacle = Borrower, fmt.Sprintf("its replacement would evict %s, which must stay: %s", cluster.NameOf(victim), why)
			return
		}
	}
}

// obstacle says why a pod must not be disrupted, if it must not.
func (p *planner) obstacle(move *Move) (Reason, string) {
	pod := move.pod
	if why := protected(pod); why != "" {
		return Annotated, why
	}
	if why := p.ControlPlane.Pinned(pod); why != "" {
		return Pinned, why
	}
	if why := notRecreated(p.State, pod); why != "" {
		return NotReplaced, why
	}
	if why := p.otherScheduler(pod, move.cause); why != "" {
		return NotOptedIn, why
	}
	if i := slices.IndexFunc(pod.Spec.Volumes, isLocal); i >= 0 && !p.LocalData && pod.Annotations[safeToEvict] != "true" {
		allow := "--delete-local-data"
		if p.Unattended {
			allow = "the annotation " + safeToEvict + "=true, or the chart's controller.rebalance.deleteLocalData,"
		}
		return LocalData, fmt.Sprintf("it would lose the data in volume %s: %s allows that", pod.Spec.Volumes[i].Name, allow)
	}
	if p.MinAge > 0 && p.State.Now.Sub(pod.CreationTimestamp.Time) < p.MinAge {
		return TooYoung, fmt.Sprintf("it is less than %s old", p.MinAge)
	}
	if p.BackedOff.Has(move.owner.GetUID()) {
		return BackedOff, "the last move of its workload did not help"
	}
	if why := unavailable(*move, p.replicas[kube.ControllerUID(pod)], p.Unattended); why != "" {
		return Needed, why
	}
	if eviction := p.JudgeEviction(pod); len(eviction.Refusing) > 1 || (!eviction.Allowed() && (p.held == nil || p.held.Has(pod.UID))) {
		move.budgeted = len(eviction.Refusing) == 1
		return Budgeted, eviction.Why()
	}
	if refusal := p.admit(*move); refusal != nil {
		return Refusal, "its replacement could not be created: " + refusal.Text
	}
	return "", ""
}

// admit returns why the API server would refuse the replacement. Under a rolling restart, the old pod still counts against quotas.
func (p *planner) admit(move Move) *admit.Refusal {
	server, replacement := admit.New(p.State), workload.Recreated(p.State, move.pod)
	admit.UnmergeLabelKeys(replacement)
	replacement.Spec.EphemeralContainers = nil
	if move.restart == nil {
		server.Release(move.pod)
	}
	_, refusal := server.Create(replacement)
	return refusal
}

// protected says which annotation forbids the pod's eviction, if one does.
func protected(pod *v1.Pod) string {
	if pod.Annotations[safeToEvict] == "false" {
		return "it is annotated " + safeToEvict + "=false"
	}
	if value := pod.Annotations[doNotDisrupt]; value != "" && value != "false" {
		return "it is annotated " + doNotDisrupt
	}
	return ""
}

// notRecreated says why evicting the pod would not produce an equivalent replacement.
func notRecreated(state *cluster.State, pod *v1.Pod) string {
	controller, ref := workload.Controller(state, pod), metav1.GetControllerOfNoCopy(pod)
	switch {
	case ref == nil:
		return "no controller would recreate it"
	case controller == nil:
		return fmt.Sprintf("%s %s is not known to recreate it", ref.Kind, ref.Name)
	case controller.GetDeletionTimestamp() != nil:
		return cluster.Ref(controller) + " is being deleted"
	}
	if _, isJob := controller.(*batchv1.Job); isJob {
		return "its Job would count an eviction as a failure, and it will end by itself"
	}
	if deployment, ok := workload.Owner(state, pod).(*appsv1.Deployment); ok && rollingOut(deployment) {
		return cluster.Ref(deployment) + " is in the middle of a rollout"
	}
	template := workload.Template(controller)
	if template.Spec.NodeName != "" {
		return "its template names its node"
	}
	set, isSet := controller.(*appsv1.StatefulSet)
	if (isSet && set.Status.UpdateRevision != pod.Labels[appsv1.ControllerRevisionHashLabelKey]) ||
		!equality.Semantic.DeepDerivative(placement(&template.Spec), placement(&pod.Spec)) {
		return "its template has changed, so its replacement may be placed differently"
	}
	return ""
}

// rollingOut is false of a Deployment that was written by hand, and so has no status.
func rollingOut(deployment *appsv1.Deployment) bool {
	status := deployment.Status
	return status.ObservedGeneration > 0 && (status.ObservedGeneration < deployment.Generation || status.UpdatedReplicas < status.Replicas)
}

// placement is the part of a spec that admission only adds to, and that decides most about where a pod goes.
func placement(spec *v1.PodSpec) v1.PodSpec {
	return v1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}
}

// otherScheduler says why the scheduler that the plan has asked would not place the replacement of a pod that has a controller.
func (p *planner) otherScheduler(pod *v1.Pod, cause Cause) string {
	if !cause.withinTier() && !p.IsBerth(pod.Spec.SchedulerName) {
		return fmt.Sprintf("%s could put it back: set schedulerName: %s", pod.Spec.SchedulerName, p.Berth.Name)
	}
	template := workload.Template(workload.Controller(p.State, pod))
	next := template.Spec.SchedulerName
	if optedIn(p.State, pod.Namespace) {
		next = admission.SchedulerFor(next, template.Labels)
	}
	if cmp.Or(next, v1.DefaultSchedulerName) != pod.Spec.SchedulerName {
		return fmt.Sprintf("its replacement would go to %s, which could put it back: set schedulerName: %s in its template", next, pod.Spec.SchedulerName)
	}
	return p.Unserved(workload.Replacement(pod))
}

func optedIn(state *cluster.State, name string) bool {
	namespace := cluster.Get[*v1.Namespace](state, "", name)
	all := cluster.Get[*admissionv1.MutatingAdmissionPolicyBinding](state, "", admission.OptInAllName)
	return namespace != nil && (namespace.Labels[admission.ScheduleLabel] == "true" || admission.Binds(all, namespace))
}

func isLocal(volume v1.Volume) bool {
	return volume.EmptyDir != nil && volume.EmptyDir.Medium != v1.StorageMediumMemory || volume.HostPath != nil || volume.Ephemeral != nil
}
