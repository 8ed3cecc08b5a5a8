package workload

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	policies "berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// Unbound returns a copy of a pod as its author sent it: with no node and no status.
func Unbound(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	admit.UnmergeLabelKeys(pod)
	pod.Spec.NodeName, pod.Spec.EphemeralContainers, pod.DeletionTimestamp, pod.CreationTimestamp = "", nil, nil, metav1.Time{}
	pod.Status = v1.PodStatus{Phase: v1.PodPending, ResourceClaimStatuses: pod.Status.ResourceClaimStatuses}
	return pod
}

// NextPod returns the pod that would replace this one: made from its controller's template, and passed through opt-in and
// admission. It has the old pod's name and UID, and is marked if it is refused. Quotas are left to Add.
func (c *Creator) NextPod(pod *v1.Pod) *v1.Pod {
	next := Unbound(pod)
	if controller := Controller(c.state, pod); controller != nil && IsOutdated(c.state, pod) {
		next = NewMaker(c.state, controller, Template(controller)).Successor(pod)
	} else if controller != nil {
		revert(c.state, next, Template(controller))
		next.UID = "" // Some defaults are only for a pod that is yet to be stored.
		objectfile.Default(next)
	}
	next.Name, next.UID = pod.Name, pod.UID
	if len(OwnClaims(c.state, pod)) > 0 {
		next.Status.ResourceClaimStatuses = nil // The old pod's claims go with it.
	}
	return marked(c.Prepare(next))
}

// Recreate deletes pods, and adds the Pending pods that controllers would make in their place. It returns those, and the
// services that nothing would bring back. Pods that come with their node, or that would end anyway, are in neither list.
func (c *Creator) Recreate(pods ...*v1.Pod) (replacements, lost []*v1.Pod) {
	for _, pod := range pods {
		switch {
		case IsRecreated(pod):
			replacements = append(replacements, c.NextPod(pod))
		case IsService(pod):
			lost = append(lost, pod)
		}
		c.Delete(pod)
	}
	return text.Map(replacements, c.Add), lost
}

// IsRecreated reports whether a controller would replace the pod on any node that has room.
func IsRecreated(pod *v1.Pod) bool {
	return isOrdinary(pod) && metav1.GetControllerOfNoCopy(pod) != nil
}

// IsService reports whether the pod is meant to keep running, and is not there for its node.
func IsService(pod *v1.Pod) bool { return isOrdinary(pod) && !RunsToEnd(pod) }

func isOrdinary(pod *v1.Pod) bool {
	return !podutil.IsPodTerminal(pod) && pod.DeletionTimestamp == nil && !rules.IsStatic(pod) && rules.DaemonSetRef(pod) == nil
}

// RunsToEnd reports whether the pod is a Job's, or is such as a CI system makes. Such a pod is no service.
func RunsToEnd(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return (owner != nil && owner.Kind == "Job") || pod.Spec.RestartPolicy == v1.RestartPolicyNever || pod.Spec.RestartPolicy == v1.RestartPolicyOnFailure
}

// IsOutdated reports whether the template of the pod's controller has changed since the pod was made.
func IsOutdated(state *cluster.State, pod *v1.Pod) bool {
	controller := Controller(state, pod)
	// Admission only adds to these fields, and they decide most about where a pod goes.
	placement := func(spec *v1.PodSpec) v1.PodSpec {
		return v1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}
	}
	return controller != nil && (!RevisionsOf(state, controller).IsCurrent(pod) ||
		!equality.Semantic.DeepDerivative(placement(&Template(controller).Spec), placement(&pod.Spec)))
}

// Prototype returns what a workload's new pods are made from. That is the first of the given pods that has its present
// template, since a pod shows what webhooks add. With no such pod, it is the template.
func Prototype(state *cluster.State, workload cluster.Object, pods []*v1.Pod) *v1.PodTemplateSpec {
	template := Template(workload)
	at := slices.IndexFunc(pods, RevisionsOf(state, workload).IsCurrent)
	if at < 0 {
		return template.DeepCopy()
	}
	pod := Unbound(pods[at])
	if template != nil && (pods[at].Spec.NodeName != "" || IsMadeUp(pods[at])) {
		revert(state, pod, template)
	}
	return &v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
}

// revert gives a pod its template's value for each field that a new pod would not inherit: resources, which a resize
// changes, the scheduler, which opt-in changes, and what Berth adds. Containers that a webhook added keep their resources.
func revert(state *cluster.State, pod *v1.Pod, template *v1.PodTemplateSpec) {
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "berth.dev/") && !metav1.HasAnnotation(template.ObjectMeta, key)
	})
	spec := &template.Spec
	if pod.Spec.SchedulerName != v1.DefaultSchedulerName || state.Berth.OnlyScheduler {
		pod.Spec.Tolerations = slices.DeleteFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool { return rules.MayBeForLift(t) && !slices.Contains(spec.Tolerations, t) })
	}
	written := slices.Concat(spec.InitContainers, spec.Containers)
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		if i := slices.IndexFunc(written, func(c v1.Container) bool { return c.Name == container.Name }); i >= 0 {
			container.Resources = *written[i].Resources.DeepCopy()
		}
	}
	pod.Spec.Resources, pod.Spec.NodeName = spec.Resources.DeepCopy(), spec.NodeName
	// Any other name is a webhook's choice. So may Berth's be, where the policies can't be seen.
	optedIn := pod.Spec.SchedulerName == policies.SchedulerName && !state.Hides("mutatingadmissionpolicies.admissionregistration.k8s.io")
	if len(written) > 0 && (optedIn || spec.SchedulerName != v1.DefaultSchedulerName) {
		pod.Spec.SchedulerName = spec.SchedulerName
	}
}
