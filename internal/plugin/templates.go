package plugin

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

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
