package rebalance

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
)

// obstacle says why a pod with a better place must stay, if it must, and whether a disruption budget is why.
func obstacle(s *offline.Scheduler, move Move, options Options) (why string, budgeted bool) {
	pod := move.pod
	if why := notRecreated(s.State, pod); why != "" {
		return why, false
	}
	if !s.IsBerth(pod.Spec.SchedulerName) {
		return fmt.Sprintf("%s could put it back: set schedulerName: %s", pod.Spec.SchedulerName, s.Berth.Name), false
	}
	if why := s.Unserved(workload.Replacement(pod)); why != "" {
		return why, false
	}
	if i := slices.IndexFunc(pod.Spec.Volumes, isLocal); i >= 0 && !options.LocalData {
		return fmt.Sprintf("it would lose the data in volume %s: --delete-local-data allows that", pod.Spec.Volumes[i].Name), false
	}
	if options.held != nil && !options.held.Has(pod.UID) {
		return "", false
	}
	for _, budget := range budgetsOf(s.State, pod) {
		// A budget that was written by hand has no status to go by.
		if budget.Status.ObservedGeneration > 0 && budget.Status.DisruptionsAllowed == 0 {
			return fmt.Sprintf("PodDisruptionBudget %s allows no disruption", budget.Name), true
		}
	}
	return "", false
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

// placement is the part of a spec that admission only adds to, and that decides most about where a pod goes.
func placement(spec *v1.PodSpec) v1.PodSpec {
	return v1.PodSpec{SchedulerName: spec.SchedulerName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}
}

func isLocal(volume v1.Volume) bool {
	return volume.EmptyDir != nil || volume.HostPath != nil || volume.Ephemeral != nil
}

func budgetsOf(state *cluster.State, pod *v1.Pod) []*policyv1.PodDisruptionBudget {
	return cluster.Where(state, func(budget *policyv1.PodDisruptionBudget) bool {
		if budget.Namespace != pod.Namespace {
			return false
		}
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err == nil && selector.Matches(labels.Set(pod.Labels))
	})
}
