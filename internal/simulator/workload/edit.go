package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"berth.dev/berth/internal/simulator/cluster"
)

// PodEdit changes a pod, or the template that it comes from.
type PodEdit func(*v1.PodTemplateSpec)

// Edited returns a copy of a pod or a workload with the edits made.
func Edited[T cluster.Object](object T, edits ...PodEdit) T {
	edited := object.DeepCopyObject().(T)
	template := Template(edited)
	if pod, isPod := cluster.Object(edited).(*v1.Pod); isPod {
		template = &v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
		defer func() { pod.ObjectMeta, pod.Spec = template.ObjectMeta, template.Spec }()
	}
	for _, edit := range edits {
		edit(template)
	}
	return edited
}

// Changed returns a copy of any object with an edit made.
func Changed(object cluster.Object, edit func(cluster.Object)) cluster.Object {
	object = object.DeepCopyObject().(cluster.Object)
	edit(object)
	return object
}

// Alters reports whether the edit makes a difference to a pod or a workload.
func (edit PodEdit) Alters(object cluster.Object) bool {
	return !equality.Semantic.DeepEqual(object, Edited(object, edit))
}

// UseScheduler is the edit that hands a pod to a scheduler.
func UseScheduler(name string) PodEdit {
	return func(t *v1.PodTemplateSpec) { t.Spec.SchedulerName, t.Spec.NodeName = name, "" }
}

// Tolerate is the edit that lets a pod past some taints, and no others.
func Tolerate(taints ...v1.Taint) PodEdit {
	return func(t *v1.PodTemplateSpec) {
		for _, taint := range taints {
			toleration := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
			if taint.Value == "" {
				toleration.Operator = v1.TolerationOpExists
			}
			t.Spec.Tolerations = append(t.Spec.Tolerations, toleration)
		}
	}
}

// ReplicasField returns the address of a workload's spec.replicas, or nil if it has none.
func ReplicasField(object cluster.Object) **int32 {
	switch w := object.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Replicas
	case *appsv1.StatefulSet:
		return &w.Spec.Replicas
	case *appsv1.ReplicaSet:
		return &w.Spec.Replicas
	case *v1.ReplicationController:
		return &w.Spec.Replicas
	}
	return nil
}
