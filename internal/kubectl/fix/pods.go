package fix

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/workload"
)

// PodEdit changes a pod, or the template that it comes from.
type PodEdit func(*v1.PodTemplateSpec)

// Edited returns a copy of a pod or a workload with the edits made.
func Edited[T cluster.Object](object T, edits ...PodEdit) T {
	edited := object.DeepCopyObject().(T)
	template := workload.Template(edited)
	if pod, isPod := cluster.Object(edited).(*v1.Pod); isPod {
		template = &v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
		defer func() { pod.ObjectMeta, pod.Spec = template.ObjectMeta, template.Spec }()
	}
	for _, edit := range edits {
		edit(template)
	}
	return edited
}

// Alters reports whether the edit makes a difference to a pod or a workload.
func (edit PodEdit) Alters(object cluster.Object) bool {
	return !equality.Semantic.DeepEqual(object, Edited(object, edit))
}

// UseScheduler is the edit that hands a pod to a scheduler.
func UseScheduler(name string) PodEdit {
	return func(t *v1.PodTemplateSpec) { t.Spec.SchedulerName, t.Spec.NodeName = name, "" }
}

// Replace returns the changes after which pods, all of one owner, are made again with the edits. It also returns
// what the reader should know first.
func (k Kubectl) Replace(owner cluster.Object, pods []*v1.Pod, edits ...PodEdit) ([]Change, []string, error) {
	var cautions []string
	if ref := metav1.GetControllerOfNoCopy(owner); ref != nil {
		cautions = append(cautions, fmt.Sprintf("%s %s controls %s, so make the change there too", ref.Kind, ref.Name, cluster.Ref(owner)))
	}
	edited := Edited(owner, edits...)
	altered, write, rollsOut := !equality.Semantic.DeepEqual(owner, edited), k.Patch, false
	switch w := edited.(type) {
	case *v1.Pod:
		w.Spec.NodeName, altered, rollsOut = "", true, true
		if !updatable(owner.(*v1.Pod), w) {
			write, cautions = k.Recreate, append(cautions, "this deletes the pod and creates it again")
		}
	case *batchv1.Job:
		if altered {
			releaseSelector(w)
			write, rollsOut, cautions = k.Recreate, true, append(cautions, "a Job's template is fixed, so this starts the Job again")
		}
	case *appsv1.Deployment:
		if rollsOut = altered; altered && w.Spec.Paused {
			w.Spec.Paused, cautions = false, append(cautions, "this resumes the paused rollout")
		}
	case *appsv1.DaemonSet:
		rollsOut = altered && w.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
	}

	var changes []Change
	if altered {
		change, err := write(owner, edited)
		if err != nil {
			return nil, nil, err
		}
		changes = append(changes, change)
	}
	if !rollsOut {
		for _, pod := range pods {
			changes = append(changes, k.Delete(pod))
		}
	}
	return changes, cautions, nil
}

// updatable reports whether the API server lets one pod become the other: by new labels and tolerations.
func updatable(before, after *v1.Pod) bool {
	spec, kept := after.Spec.DeepCopy(), len(before.Spec.Tolerations)
	if len(spec.Tolerations) < kept {
		return false
	}
	spec.Tolerations = spec.Tolerations[:kept]
	return equality.Semantic.DeepEqual(&before.Spec, spec)
}

// releaseSelector drops what the API server derived from a Job's UID, which a new Job will not have.
func releaseSelector(job *batchv1.Job) {
	if ptr.Deref(job.Spec.ManualSelector, false) {
		return
	}
	job.Spec.Selector = nil
	for _, key := range []string{batchv1.ControllerUidLabel, "controller-uid"} {
		delete(job.Labels, key)
		delete(job.Spec.Template.Labels, key)
	}
}
