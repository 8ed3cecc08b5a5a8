package rollout

import (
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kubectl/admit"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/workload"
)

// Commands is the changes that start a rollout, and what their reader should know first.
type Commands struct {
	Changes  []fix.Change
	Cautions []string

	kubectl fix.Kubectl
	errs    []error
}

func (c *Commands) add(change fix.Change, err error) {
	c.Changes, c.errs = append(c.Changes, change), append(c.errs, err)
}

func (c *Commands) caution(format string, args ...any) {
	if caution := fmt.Sprintf(format, args...); caution != "" && !slices.Contains(c.Cautions, caution) {
		c.Cautions = append(c.Cautions, caution)
	}
}

// Commands writes the plan's changes. It fails if the API server would refuse one.
func (r *Result) Commands(kubectl fix.Kubectl) (Commands, error) {
	c := &Commands{kubectl: kubectl}
	if _, bare := r.subject.(*v1.Pod); bare || r.plan.InPlace {
		for _, pod := range r.plan.Pods {
			r.changePod(c, pod)
		}
	} else {
		r.changeWorkload(c)
	}
	for _, claim := range r.deleted {
		c.add(kubectl.Delete(claim), nil)
		c.caution("this deletes claims that have no volume, and so no data, for the StatefulSet to make again")
	}
	for _, pod := range r.evicted {
		c.add(kubectl.Evict(pod), nil)
		if _, isJob := r.subject.(*batchv1.Job); isJob {
			c.caution("a Job counts an evicted pod as a failure")
		}
	}
	return *c, errors.Join(c.errs...)
}

func (r *Result) changePod(c *Commands, pod *v1.Pod) {
	edited, controller := fix.Edited(pod, r.plan.Edits...), metav1.GetControllerOfNoCopy(pod)
	altered := !equality.Semantic.DeepEqual(pod.Labels, edited.Labels) ||
		!equality.Semantic.DeepEqual(workload.Replacement(pod).Spec, workload.Replacement(edited).Spec)
	switch {
	case !altered && workload.Waiting(pod):
	case workload.IsMadeUp(pod):
		c.caution("do that to each pod once it has been created")
	case !altered && controller != nil:
		c.add(c.kubectl.Evict(pod), nil)
	case admit.RefusalOf(pod) != nil:
		c.caution("the pod does not exist yet, so make the change in its manifest")
	case r.updatable(pod) && (controller == nil || r.plan.InPlace):
		c.add(c.kubectl.Patch(pod, edited))
	case controller != nil && fix.Ownership(pod) != "":
		c.caution("the operator of %s %s makes this pod, so make the change there", controller.Kind, controller.Name)
	case controller != nil:
		c.caution("%s %s makes this pod, so make the change there", controller.Kind, controller.Name)
	default:
		// The API server refuses a new pod that has what it added to the old one.
		edited = pod.DeepCopy()
		admit.UnmergeLabelKeys(edited)
		edited.Spec.NodeName, edited.Spec.EphemeralContainers = "", nil
		c.add(c.kubectl.Recreate(pod, fix.Edited(edited, r.plan.Edits...)))
		c.caution("the pod can't be changed in place, so this saves a new one to %s, checks it, and then evicts the old one", fix.SavedAs(pod))
	}
}

func (r *Result) changeWorkload(c *Commands) {
	if equality.Semantic.DeepEqual(r.subject, r.edited) {
		return
	}
	c.caution("%s", fix.Ownership(r.plan.Owner))
	if cronJob, isCronJob := r.plan.Owner.(*batchv1.CronJob); isCronJob {
		c.add(c.kubectl.Patch(cronJob, r.plan.edit(cronJob)))
	}
	switch w := r.edited.(type) {
	case *batchv1.Job:
		if !workload.IsMadeUp(w) {
			c.add(c.kubectl.Recreate(r.subject, withoutSelector(w)))
			c.caution("a Job's template is fixed, so this saves a new Job to %s, checks it, and then starts it in place of the old one", fix.SavedAs(w))
		}
		return
	case *appsv1.Deployment:
		if r.subject.(*appsv1.Deployment).Spec.Paused {
			c.caution("this resumes the paused rollout")
		}
	}
	if r.changesClaims() {
		c.add(c.kubectl.Recreate(r.subject, r.edited))
		c.caution("claim templates are fixed, so this saves a new StatefulSet to %s, checks it, and puts it in place of the old one, whose pods stay",
			fix.SavedAs(r.subject))
		return
	}
	c.add(c.kubectl.Patch(r.subject, r.edited))
}

// withoutSelector drops what the API server derived from a Job's name and UID, which a new Job will not share.
func withoutSelector(job *batchv1.Job) *batchv1.Job {
	job = job.DeepCopy()
	if ptr.Deref(job.Spec.ManualSelector, false) {
		return job
	}
	job.Spec.Selector = nil
	for _, key := range []string{batchv1.ControllerUidLabel, "controller-uid", batchv1.JobNameLabel, "job-name"} {
		delete(job.Labels, key)
		delete(job.Spec.Template.Labels, key)
	}
	return job
}
