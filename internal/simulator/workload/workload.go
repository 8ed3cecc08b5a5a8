// Package workload relates pods to their controllers, and makes the pods that a controller would.
package workload

import (
	"encoding/json"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/ephemeral"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
)

// Template returns the pod template within a workload, or nil for any other object.
func Template(object cluster.Object) *v1.PodTemplateSpec {
	switch w := object.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Template
	case *appsv1.ReplicaSet:
		return &w.Spec.Template
	case *appsv1.StatefulSet:
		return &w.Spec.Template
	case *appsv1.DaemonSet:
		return &w.Spec.Template
	case *batchv1.Job:
		return &w.Spec.Template
	case *batchv1.CronJob:
		return &w.Spec.JobTemplate.Spec.Template
	case *v1.ReplicationController:
		return w.Spec.Template
	}
	return nil
}

// Controller returns the workload that directly controls an object, or nil if the state has none.
func Controller(state *cluster.State, object cluster.Object) cluster.Object {
	ref := metav1.GetControllerOfNoCopy(object)
	if ref == nil {
		return nil
	}
	for _, kind := range cluster.Kinds {
		if kind.Name != ref.Kind || kind.GroupVersionKind() != schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind) {
			continue
		}
		if found := state.Lookup(kind, object.GetNamespace(), ref.Name); found != nil && found.GetUID() == ref.UID && Template(found) != nil {
			return found
		}
	}
	return nil
}

// Owner returns the object in which to change a pod: its Deployment or CronJob, its other controller, or the pod itself.
func Owner(state *cluster.State, pod *v1.Pod) cluster.Object {
	controller := Controller(state, pod)
	if controller == nil {
		return pod
	}
	if above := Controller(state, controller); above != nil {
		return above
	}
	return controller
}

// PodsOf returns a workload's pods that have not ended, in order of name.
func PodsOf(state *cluster.State, workload cluster.Object) []*v1.Pod {
	pods := slices.Collect(cluster.ControlledBy[*v1.Pod](state, workload.GetUID()))
	for child := range cluster.ControlledBy[cluster.Object](state, workload.GetUID()) {
		if Template(child) != nil {
			pods = slices.AppendSeq(pods, cluster.ControlledBy[*v1.Pod](state, child.GetUID()))
		}
	}
	slices.SortFunc(pods, kube.ByName)
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		return pod.Namespace != workload.GetNamespace() || podutil.IsPodTerminal(pod) || !Owns(state, workload, pod)
	})
}

// Owns reports whether a workload controls a pod, directly or through a ReplicaSet or a Job.
func Owns(state *cluster.State, workload cluster.Object, pod *v1.Pod) bool {
	if metav1.IsControlledBy(pod, workload) {
		return true
	}
	controller := Controller(state, pod)
	return controller != nil && metav1.IsControlledBy(controller, workload)
}

// Waiting reports whether the pod is one for a scheduler to place.
func Waiting(pod *v1.Pod) bool {
	return pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil && !podutil.IsPodTerminal(pod)
}

// Claims returns the names of the pod's PersistentVolumeClaims.
func Claims(pod *v1.Pod) []string {
	var names []string
	for i, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i]))
		}
	}
	return names
}

// Likeness is equal for pods of one controller that a scheduler can't tell apart.
func Likeness(pod *v1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return cluster.NameOf(pod).String()
	}
	labels := maps.Clone(pod.Labels)
	for _, own := range []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation} {
		delete(labels, own)
	}
	spec := &pod.Spec
	// These types always encode.
	key, _ := json.Marshal([]any{
		pod.Namespace, owner.UID, labels, spec.SchedulerName, spec.NodeName, pod.Status.NominatedNodeName, spec.SchedulingGates,
		spec.NodeSelector, spec.Affinity, spec.Tolerations, Claims(pod), pod.Status.ResourceClaimStatuses, RefusalOf(pod) == nil,
		resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}),
	})
	return string(key)
}

// All returns the objects that can have a pod template, kind by kind.
func All(state *cluster.State) (workloads []cluster.Object) {
	for _, kind := range cluster.Kinds {
		if kind.Name == "ReplicationController" || Template(kind.Example) != nil {
			workloads = append(workloads, state.OfKind(kind)...)
		}
	}
	return workloads
}

// ClaimsIn returns those of the pod's claims that the state has.
func ClaimsIn(state *cluster.State, pod *v1.Pod) (claims []*v1.PersistentVolumeClaim) {
	for _, name := range Claims(pod) {
		if claim := cluster.Get[*v1.PersistentVolumeClaim](state, pod.Namespace, name); claim != nil {
			claims = append(claims, claim)
		}
	}
	return claims
}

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
