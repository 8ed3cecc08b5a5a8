package plugin

import (
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	appslisters "k8s.io/client-go/listers/apps/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules"
)

// DaemonSets is the input of a plugin that uses DaemonPods.
var DaemonSets = Input{Verbs: []string{"list", "watch"}, Kind: &kube.Kind{
	Example: &appsv1.DaemonSet{}, APIVersion: "apps/v1", Name: "DaemonSet", Resource: "daemonsets", Namespaced: true,
	Loss: "their pods count as ordinary pods, and no node waits for one",
}}

// DaemonPods recognises DaemonSet pods, which most rules leave alone.
type DaemonPods struct {
	sets appslisters.DaemonSetLister
	// optional is nil unless the scheduler may run without the right to list DaemonSets.
	optional *feed.Informer
}

func newDaemonPods(factory informers.SharedInformerFactory) *DaemonPods {
	sets := factory.Apps().V1().DaemonSets()
	pods := &DaemonPods{sets: sets.Lister()}
	// sets.Informer would wrap it. The lister has made one if there was none, so no constructor is needed.
	pods.optional, _ = factory.InformerFor(&appsv1.DaemonSet{}, nil).(*feed.Informer)
	return pods
}

// NewDaemonPods also retries the pods that were seen before their DaemonSet was.
func NewDaemonPods(handle fwk.Handle, requeuer *Requeuer) (*DaemonPods, error) {
	sets := handle.SharedInformerFactory().Apps().V1().DaemonSets()
	err := OnChange(sets.Informer(), func(before, after *appsv1.DaemonSet) {
		if after != nil && (before == nil || before.UID != after.UID) {
			requeuer.WakeWaiting("a DaemonSet was created", func(pod *v1.Pod) bool { return rules.DaemonSetControls(after, pod) })
		}
	})
	return newDaemonPods(handle.SharedInformerFactory()), err
}

// Has reports whether a live DaemonSet controls the pod. Where DaemonSets may not be listed, the pod's word is taken.
func (e *DaemonPods) Has(pod *v1.Pod) bool {
	owner := rules.DaemonSetRef(pod)
	if owner == nil {
		return false
	}
	if e.optional != nil && errors.Is(e.optional.Err(), feed.ErrForbidden) {
		return true
	}
	set, err := e.sets.DaemonSets(pod.Namespace).Get(owner.Name)
	return err == nil && rules.DaemonSetControls(set, pod)
}

// Exempt reports whether the pod gets stock placement: it is a DaemonSet's, or maintains its node and has only Berth to place it.
func (e *DaemonPods) Exempt(pod *v1.Pod) bool { return e.Has(pod) || maintainsNode(pod) }

func maintainsNode(pod *v1.Pod) bool {
	return pod.Spec.SchedulerName == v1.DefaultSchedulerName && rules.MaintainsNode(&pod.Spec)
}

// SignDaemonPod signs what Exempt reads from the pod. A signature is made once, when the pod is queued, so it holds
// the question and not an answer that may change.
func SignDaemonPod(pod *v1.Pod) fwk.SignFragment {
	fragment := fwk.SignFragment{Key: "berth.dev/DaemonSet", Value: ""}
	if maintainsNode(pod) {
		fragment.Value = "maintenance"
	} else if owner := rules.DaemonSetRef(pod); owner != nil {
		fragment.Value = pod.Namespace + "/" + owner.Name + "/" + string(owner.UID)
	}
	return fragment
}

// Adopted reports whether an update gave a waiting pod to a DaemonSet.
func Adopted(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return false
	}
	was, is := rules.DaemonSetRef(before), rules.DaemonSetRef(after)
	return is != nil && (was == nil || was.UID != is.UID)
}

// Templates returns a lookup of the template that a pod was made from. It finds those of ReplicaSets, StatefulSets and
// ReplicationControllers, which are all that a scheduler reads, and otherwise returns nil.
func Templates(handle fwk.Handle) func(*v1.Pod) *v1.PodTemplateSpec {
	apps := handle.SharedInformerFactory().Apps().V1()
	replicaSets, statefulSets := apps.ReplicaSets().Lister(), apps.StatefulSets().Lister()
	controllers := handle.SharedInformerFactory().Core().V1().ReplicationControllers().Lister()
	return func(pod *v1.Pod) *v1.PodTemplateSpec {
		switch owner := metav1.GetControllerOfNoCopy(pod); {
		case owner == nil:
		case owner.Kind == "ReplicaSet":
			if set, err := replicaSets.ReplicaSets(pod.Namespace).Get(owner.Name); err == nil {
				return &set.Spec.Template
			}
		case owner.Kind == "StatefulSet":
			if set, err := statefulSets.StatefulSets(pod.Namespace).Get(owner.Name); err == nil {
				return &set.Spec.Template
			}
		case owner.Kind == "ReplicationController":
			if controller, err := controllers.ReplicationControllers(pod.Namespace).Get(owner.Name); err == nil {
				return controller.Spec.Template
			}
		}
		return nil
	}
}
