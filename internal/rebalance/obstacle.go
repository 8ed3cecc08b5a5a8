package rebalance

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// The annotations by which autoscalers are told whether they may evict a pod.
const (
	safeToEvict  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	doNotDisrupt = "karpenter.sh/do-not-disrupt"
)

// obstacle says why a pod with a better place must stay, if it must, and whether a disruption budget is why.
func (p *planner) obstacle(move Move) (why string, budgeted bool) {
	pod := move.pod
	if why := protected(pod); why != "" {
		return why, false
	}
	if why := p.ControlPlane.Pinned(pod); why != "" {
		return why, false
	}
	if why := notRecreated(p.State, pod); why != "" {
		return why, false
	}
	if why := p.notBerths(pod); why != "" {
		return why, false
	}
	if i := slices.IndexFunc(pod.Spec.Volumes, isLocal); i >= 0 && !p.LocalData && pod.Annotations[safeToEvict] != "true" {
		return fmt.Sprintf("it would lose the data in volume %s: --delete-local-data allows that", pod.Spec.Volumes[i].Name), false
	}
	if p.MinAge > 0 && p.State.Now.Sub(pod.CreationTimestamp.Time) < p.MinAge {
		return fmt.Sprintf("it is less than %s old", p.MinAge), false
	}
	if p.BackedOff.Has(move.owner.GetUID()) {
		return "the last move of its workload did not help", false
	}
	if why := unavailable(move, p.replicas[controllerUID(pod)]); why != "" && p.Unattended {
		return why, false
	}
	// A budget that was written by hand has no status to go by.
	if eviction := p.JudgeEviction(pod); len(eviction.Refusing) > 1 ||
		(!eviction.Allowed() && eviction.Refusing[0].Status.ObservedGeneration > 0 && (p.held == nil || p.held.Has(pod.UID))) {
		return eviction.Why(), len(eviction.Refusing) == 1
	}
	return "", false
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

// notBerths says why Berth would not place the replacement of a pod that has a controller.
func (p *planner) notBerths(pod *v1.Pod) string {
	if !p.IsBerth(pod.Spec.SchedulerName) {
		return fmt.Sprintf("%s could put it back: set schedulerName: %s", pod.Spec.SchedulerName, p.Berth.Name)
	}
	template := workload.Template(workload.Controller(p.State, pod))
	next := template.Spec.SchedulerName
	if optedIn(p.State, pod.Namespace) {
		next = admission.SchedulerFor(next, template.Labels)
	}
	if next != pod.Spec.SchedulerName {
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
