package fix

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Commands is the changes that start a rollout, and what their reader should know first.
type Commands struct {
	Changes  []Change
	Cautions text.Notes

	kubectl Kubectl
	errs    []error
}

func (c *Commands) add(change Change, err error) {
	c.Changes, c.errs = append(c.Changes, change), append(c.errs, err)
}

func (c *Commands) caution(format string, args ...any) { c.Cautions.Add(fmt.Sprintf(format, args...)) }

// Rollout writes the changes of a rollout's plan. It fails if the API server would refuse one.
func (k Kubectl) Rollout(r *rollout.Result) (Commands, error) {
	c := &Commands{kubectl: k}
	if next := r.First; next != nil && rules.IsBerthsOwn(next.Labels) && next.Spec.SchedulerName != v1.DefaultSchedulerName {
		return *c, errors.New("nothing would place Berth's own pods if Berth were their scheduler")
	}
	if _, bare := r.Subject.(*v1.Pod); bare || r.Plan.InPlace {
		for _, pod := range r.Plan.Pods {
			c.changePod(r, pod)
		}
	} else {
		c.changeWorkload(r)
	}
	if r.WentDown {
		c.caution("%s is down until its new pod is Ready", cluster.Ref(r.Plan.Owner))
	}
	for _, claim := range r.Deleted {
		c.add(k.Delete(claim), nil)
		c.caution("this deletes claims that have no volume, and so no data, for the StatefulSet to make again")
	}
	for _, pod := range r.Evicted {
		c.add(k.Evict(pod), nil)
		if _, isJob := r.Subject.(*batchv1.Job); isJob {
			c.caution("%s counts an evicted pod as a failure", cluster.Ref(r.Subject))
		}
	}
	return *c, errors.Join(c.errs...)
}

func (c *Commands) changePod(r *rollout.Result, pod *v1.Pod) {
	edited, controller := workload.Edited(pod, r.Plan.Edits...), metav1.GetControllerOfNoCopy(pod)
	altered := !equality.Semantic.DeepEqual(pod.Labels, edited.Labels) ||
		!equality.Semantic.DeepEqual(workload.Unbound(pod).Spec, workload.Unbound(edited).Spec)
	switch {
	case !altered && workload.Waiting(pod):
	case workload.IsMadeUp(pod):
		c.caution("do that to each pod once it has been created")
	case !altered && controller != nil:
		c.add(c.kubectl.Evict(pod), nil)
	case admit.RefusalOf(pod) != nil:
		c.caution("the pod does not exist yet, so make the change in its manifest")
	case r.Updatable(pod) && (controller == nil || r.Plan.InPlace):
		c.add(c.kubectl.Patch(pod, edited))
	case controller != nil && operatorOf(pod) != nil:
		c.caution("the operator of %s %s makes this pod, so make the change there", controller.Kind, controller.Name)
	case controller != nil:
		c.caution("%s %s makes this pod, so make the change there", controller.Kind, controller.Name)
	default:
		// The API server refuses a new pod that has what it added to the old one.
		edited = workload.Unbound(pod)
		edited.CreationTimestamp, edited.DeletionTimestamp, edited.Status = pod.CreationTimestamp, pod.DeletionTimestamp, pod.Status
		c.add(c.kubectl.Recreate(pod, workload.Edited(edited, r.Plan.Edits...)))
		c.caution("the pod can't be changed in place, so this saves a new one to %s, checks it, and then evicts the old one", SavedAs(pod))
	}
}

func (c *Commands) changeWorkload(r *rollout.Result) {
	if equality.Semantic.DeepEqual(r.Subject, r.Edited) {
		return
	}
	c.caution("%s", Ownership(r.Plan.Owner, r.Plan.Edit(r.Plan.Owner)))
	if cronJob, isCronJob := r.Plan.Owner.(*batchv1.CronJob); isCronJob {
		c.add(c.kubectl.Patch(cronJob, r.Plan.Edit(cronJob)))
	}
	switch w := r.Edited.(type) {
	case *batchv1.Job:
		if !workload.IsMadeUp(w) {
			c.add(c.kubectl.Recreate(r.Subject, withoutSelector(w)))
			c.caution("a Job's template is fixed, so this saves a new Job to %s, checks it, and then starts it in place of the old one", SavedAs(w))
		}
		return
	case *appsv1.Deployment:
		if r.Subject.(*appsv1.Deployment).Spec.Paused {
			c.caution("this resumes the paused rollout of %s", cluster.Ref(w))
		}
	}
	if r.ChangesClaims() {
		c.add(c.kubectl.Recreate(r.Subject, r.Edited))
		c.caution("claim templates are fixed, so this saves a new StatefulSet to %s, checks it, and puts it in place of the old one, whose pods stay",
			SavedAs(r.Subject))
		return
	}
	c.add(c.kubectl.Patch(r.Subject, r.Edited))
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
