// Package rollout makes a change to a workload in memory, and follows its controller to the end: through admission, the
// scheduler, and the order in which old pods give way to new ones.
package rollout

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Plan is a change to one workload, or to a pod that has none.
type Plan struct {
	// Owner is what workload.Owner returns for Pods.
	Owner cluster.Object
	// Pods is the pods that the change is for. Those that have a node are made again.
	Pods []*v1.Pod
	// Edits change the pod template, and OwnerEdits the rest of the workload.
	Edits      []workload.PodEdit
	OwnerEdits []func(cluster.Object)
	// InPlace has Edits made to the pods, and not to their template.
	InPlace bool
	// EvictOld evicts the pods of earlier templates at once, for a controller that would wait for them.
	EvictOld bool
	// Preempt lets the new pods preempt others.
	Preempt bool
}

// Result is how a rollout ends.
type Result struct {
	// Placed is how many pods found a node, of the Tried that needed one.
	Placed, Tried int
	// Lost is how many running pods were taken down on the way.
	Lost int
	// WentDown is set if at some point that left none running.
	WentDown bool
	// OldLeft is how many pods of earlier templates are still running.
	OldLeft int
	// Truncated is set if the workload is so large that only its first pods were followed.
	Truncated bool
	// Nodes holds where the pods went, each node once, in the order of first use.
	Nodes   []string
	Victims []*v1.Pod
	// First is the first pod that was tried. Stuck is the first that stays Pending, or is refused.
	First, Stuck *v1.Pod

	Plan Plan
	// Subject is the workload that makes the pods: the owner, or a CronJob's Job. Edited is the same after the plan.
	Subject, Edited cluster.Object
	// Evicted and Deleted hold what no controller would remove.
	Evicted []*v1.Pod
	Deleted []cluster.Object

	// NewTemplate is set if the plan gives the workload a new revision.
	NewTemplate bool
}

// Finished reports whether every pod was placed.
func (r *Result) Finished() bool { return r.Placed == r.Tried }

// A rollout is followed for fewer pods where each costs more to place.
const (
	fewestFollowed, mostFollowed = 50, 1000
	nodeVisits                   = 50_000
)

// run is a rollout in progress.
type run struct {
	*Result
	*simulator.Scheduler
	maker     *workload.Maker
	revisions workload.Revisions
	// chosen holds the UIDs of the plan's pods.
	chosen sets.Set[types.UID]
	limit  int
	// serving counts the workload's pods that are Ready.
	serving int
}

func newRun(s *simulator.Scheduler, plan Plan) *run {
	r := &run{Result: &Result{Plan: plan, Subject: plan.Owner}, Scheduler: s, chosen: sets.New(text.Map(plan.Pods, (*v1.Pod).GetUID)...)}
	if _, isCronJob := plan.Owner.(*batchv1.CronJob); isCronJob && len(plan.Pods) > 0 {
		r.Subject = workload.Controller(s.State, plan.Pods[0])
	}
	r.limit = min(max(nodeVisits/max(s.NodeCount(), 1), fewestFollowed), mostFollowed)
	r.revisions, r.Edited = workload.RevisionsOf(s.State, r.Subject), plan.Edit(r.Subject)
	r.NewTemplate = !equality.Semantic.DeepEqual(workload.Template(r.Subject), workload.Template(r.Edited))
	return r
}

// Edit returns a copy of the object with the plan's edits made.
func (p Plan) Edit(object cluster.Object) cluster.Object {
	edits := p.Edits
	if _, isPod := object.(*v1.Pod); p.InPlace && !isPod {
		edits = nil
	}
	edited := workload.Edited(object, edits...)
	for _, edit := range p.OwnerEdits {
		edit(edited)
	}
	if deployment, isDeployment := edited.(*appsv1.Deployment); isDeployment && !equality.Semantic.DeepEqual(object, edited) {
		deployment.Spec.Paused = false
	}
	return edited
}

// startMaker puts the edited workload in place, and makes ready to create its pods. own is those that it has.
func (r *run) startMaker(own []*v1.Pod) {
	prototype := workload.Prototype(r.State, r.Subject, slices.Concat(r.Plan.Pods, own))
	for _, edit := range r.Plan.Edits {
		edit(prototype)
	}
	r.Put(r.Edited)
	r.maker = workload.NewMaker(r.State, r.Edited, prototype)
	r.Put(r.maker.Controller)
}

// Run carries out a plan on the scheduler's state, and leaves it as the rollout ends.
func Run(s *simulator.Scheduler, plan Plan) *Result {
	r := newRun(s, plan)
	if _, bare := r.Subject.(*v1.Pod); bare {
		r.barePods()
		return r.Result
	}
	own := workload.PodsOf(s.State, r.Subject)
	r.startMaker(own)
	own = r.prepare(own)
	switch w := r.Edited.(type) {
	case *appsv1.Deployment:
		r.deployment(w, own)
	case *appsv1.StatefulSet:
		r.statefulSet(w, own)
	case *appsv1.DaemonSet:
		r.daemonSet(w, own)
	default:
		r.replicas(own)
	}
	if r.Truncated {
		r.Tried, r.Stuck = r.Placed, nil
	}
	return r.Result
}

// Sample returns the first of a plan's pods as it would be made again, under the same name and with no node. It is quick,
// and leaves the workload's other pods where they are.
func Sample(s *simulator.Scheduler, plan Plan) *v1.Pod {
	r, old := newRun(s, plan), plan.Pods[0]
	if len(plan.Edits)+len(plan.OwnerEdits) == 0 && workload.Waiting(old) && admit.RefusalOf(old) == nil && r.revisions.IsCurrent(old) {
		return old // It stays, with what its status shows of its scheduler.
	}
	var pod *v1.Pod
	if _, bare := r.Subject.(*v1.Pod); bare {
		pod = workload.Edited(workload.Unbound(old), plan.Edits...)
	} else {
		r.startMaker(nil)
		pod = r.maker.Successor(old)
		pod.Name, pod.UID, pod.Status.ResourceClaimStatuses = old.Name, old.UID, old.Status.ResourceClaimStatuses
		r.replaceClaims(old)
	}
	r.Remove(old)
	return r.Create(pod)
}

// prepare takes out the pods that are on their way out or were never there, and returns the rest.
func (r *run) prepare(own []*v1.Pod) []*v1.Pod {
	var kept []*v1.Pod
	for _, pod := range own {
		if r.IsReady(pod) {
			r.serving++
		}
	}
	for _, pod := range own {
		switch {
		case pod.DeletionTimestamp != nil, admit.RefusalOf(pod) != nil, workload.IsMadeUp(pod) && (r.NewTemplate || r.mustMove(pod)):
			r.remove(pod)
		case r.Plan.InPlace && r.chosen.Has(pod.UID):
			kept = append(kept, workload.Edited(pod, r.Plan.Edits...))
		default:
			kept = append(kept, pod)
		}
	}
	return kept
}

func (r *run) isOld(pod *v1.Pod) bool { return r.NewTemplate || !r.revisions.IsCurrent(pod) }

// mustMove reports whether the plan is for a pod that has a node, and is to leave it.
func (r *run) mustMove(pod *v1.Pod) bool { return pod.Spec.NodeName != "" && r.chosen.Has(pod.UID) }

func (r *run) remove(pod *v1.Pod) {
	if r.IsReady(pod) {
		r.Lost, r.serving = r.Lost+1, r.serving-1
		r.WentDown = r.WentDown || r.serving == 0
	}
	r.Delete(pod)
}

// evict is remove for a pod that takes a command.
func (r *run) evict(pod *v1.Pod) {
	if !workload.IsMadeUp(pod) {
		r.Evicted = append(r.Evicted, pod)
	}
	r.remove(pod)
}

// place schedules a pod that is in the state, and reports whether it would start.
func (r *run) place(pod *v1.Pod) bool {
	if r.Placed >= r.limit {
		r.Truncated = true
		return false
	}
	r.First = cmp.Or(r.First, pod)
	trial, schedule := r.Try(), r.Place
	defer trial.Undo()
	if r.Plan.Preempt {
		schedule = r.PlaceOrPreempt
	}
	outcome := schedule(pod)
	if outcome.Node == "" || !r.Start(pod) {
		r.Stuck = cmp.Or(r.Stuck, pod)
		return false
	}
	trial.Keep()
	r.Placed, r.serving, r.Victims = r.Placed+1, r.serving+1, append(r.Victims, outcome.Victims...)
	if !slices.Contains(r.Result.Nodes, outcome.Node) {
		r.Result.Nodes = append(r.Result.Nodes, outcome.Node)
	}
	return true
}

func (r *run) barePods() {
	r.Tried = len(r.Plan.Pods)
	for _, old := range r.Plan.Pods {
		pod := old
		if len(r.Plan.Edits) > 0 || !workload.Waiting(old) || admit.RefusalOf(old) != nil {
			// The dry run of a new pod comes while the old one still counts against its quotas.
			if r.Updatable(old) || metav1.GetControllerOfNoCopy(old) != nil {
				r.Remove(old)
			}
			pod = workload.Edited(workload.Unbound(old), r.Plan.Edits...)
			if old.Spec.NodeName != "" {
				// The old pod's events and claims go with it.
				for _, claim := range workload.OwnClaims(r.State, old) {
					r.Remove(claim)
				}
				pod.UID, pod.Status.ResourceClaimStatuses = pod.UID+"-again", nil
			}
			pod = r.Create(pod)
		}
		r.place(pod)
	}
}

// Updatable reports whether the plan's edits can be made to a pod where it stands.
func (r *Result) Updatable(pod *v1.Pod) bool {
	return workload.Waiting(pod) && admit.Update(pod, workload.Edited(pod, r.Plan.Edits...)) == nil
}

// replicas follows a ReplicaSet, a ReplicationController or a Job, none of which replaces a pod by itself.
func (r *run) replicas(own []*v1.Pod) {
	_, isJob := r.Edited.(*batchv1.Job)
	var waiting []*v1.Pod
	running := 0
	for _, pod := range own {
		switch {
		case isJob && r.NewTemplate:
			r.remove(pod) // It goes with the Job.
		case r.mustMove(pod), r.NewTemplate && (workload.Waiting(pod) || r.Plan.EvictOld):
			r.evict(pod)
		case workload.Waiting(pod):
			waiting = append(waiting, pod)
		default:
			running++
			if r.NewTemplate {
				r.OldLeft++
			}
		}
	}
	r.Tried = max(workload.Replicas(r.Edited)-running, 0)
	for i := range r.Tried {
		if i >= len(waiting) {
			waiting = append(waiting, r.Create(r.maker.Next()))
		}
		if !r.place(waiting[i]) {
			return
		}
	}
}
