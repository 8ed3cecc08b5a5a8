package rollout

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// maxProbes bounds the search for the old pods whose going helps least.
const maxProbes = 64

// rollingUpdate is a Deployment's pods during a rollout.
type rollingUpdate struct {
	*run
	// running counts the new pods that have a node, and waiting holds those that have been created and have none.
	running int
	waiting []*v1.Pod
	// up and down hold the old pods, by whether they are available.
	up, down []*v1.Pod
	oldStuck bool
	probes   int
}

// deployment follows the Deployment controller: it adds new pods as far as maxSurge allows, and removes old ones as far
// as maxUnavailable does.
func (r *run) deployment(d *appsv1.Deployment, own []*v1.Pod) {
	u := &rollingUpdate{run: r}
	for _, pod := range own {
		u.sort(pod)
	}
	replicas, surge, unavailable := workload.Replicas(d), int(deploymentutil.MaxSurge(*d)), int(deploymentutil.MaxUnavailable(*d))
	if !deploymentutil.IsRollingUpdate(d) {
		u.removeOld(len(own))
	}
	r.Tried = max(replicas-u.running, 0)
	if d.Spec.Paused {
		r.Tried = min(r.Tried, max(replicas-len(u.up)-len(u.down)-u.running, len(u.waiting)))
		u.fill(u.running + r.Tried)
		return
	}
	wanted := min(replicas, u.running+len(u.waiting))
	for {
		wanted = max(wanted, min(replicas, replicas+surge-len(u.up)-len(u.down)))
		u.fill(wanted)
		spare := len(u.up) + len(u.down) + u.running - (replicas - unavailable)
		if r.Truncated || u.removeOld(spare) == 0 {
			break
		}
	}
	r.OldLeft = len(u.up)
}

func (u *rollingUpdate) sort(pod *v1.Pod) {
	switch old := u.isOld(pod); {
	case old && workload.Waiting(pod):
		u.placeOld(pod)
	case old && u.IsReady(pod):
		u.up = append(u.up, pod)
	case old:
		u.down = append(u.down, pod)
	case u.mustMove(pod):
		u.evict(pod)
	case workload.Waiting(pod):
		u.waiting = append(u.waiting, pod)
	default:
		u.running++
	}
}

// placeOld has an old pod compete for whatever room the fix has made, as it would until it is removed.
func (u *rollingUpdate) placeOld(pod *v1.Pod) {
	if u.oldStuck = u.oldStuck || u.Unserved(pod) != "" || u.Place(pod).Node == ""; u.oldStuck {
		u.down = append(u.down, pod)
		return
	}
	if u.Start(pod) {
		u.Lost, u.serving = u.Lost-1, u.serving+1 // It was not running before.
	}
	u.up = append(u.up, cluster.Get[*v1.Pod](u.State, pod.Namespace, pod.Name))
}

// fill starts new pods until that many run, or one is stuck.
func (u *rollingUpdate) fill(wanted int) {
	u.Stuck = nil
	for u.running < wanted {
		if len(u.waiting) > 0 && admit.RefusalOf(u.waiting[0]) != nil {
			u.remove(u.waiting[0])
			u.waiting = u.waiting[1:]
		}
		if len(u.waiting) == 0 {
			u.waiting = append(u.waiting, u.Create(u.maker.Next()))
		}
		if !u.place(u.waiting[0]) {
			return
		}
		u.running, u.waiting = u.running+1, u.waiting[1:]
	}
}

// removeOld removes up to count old pods, those that are down first, and returns how many.
func (u *rollingUpdate) removeOld(count int) int {
	count = min(max(count, 0), len(u.up)+len(u.down))
	for range count {
		if len(u.down) > 0 {
			u.remove(u.down[0])
			u.down = u.down[1:]
			continue
		}
		at := u.leastHelpful()
		u.remove(u.up[at])
		u.up = slices.Delete(u.up, at, at+1)
	}
	return count
}

// leastHelpful picks the old pod to remove. The controller's choice takes no account of where the new pods could go, so a
// proof has to hold for one whose going makes no room.
func (u *rollingUpdate) leastHelpful() int {
	last := len(u.up) - 1
	if last == 0 || u.probes >= maxProbes {
		return last
	}
	probe, _ := u.Prepare(u.maker.Next())
	fitsWithout := func(pods ...*v1.Pod) bool {
		defer u.Try().Undo()
		for _, pod := range pods {
			u.Remove(pod)
		}
		u.probes++
		return u.Place(probe).Node != ""
	}
	if fitsWithout() {
		return last
	}
	for at := last; at >= 0 && u.probes < maxProbes; at-- {
		if !fitsWithout(u.up[at]) {
			return at
		}
	}
	return last
}

// statefulSet follows the StatefulSet controller. It waits for every pod to be Ready before it updates any, so a pod that
// is stuck with an old template has to be evicted.
func (r *run) statefulSet(set *appsv1.StatefulSet, own []*v1.Pod) {
	first := workload.FirstOrdinal(set)
	end := first + workload.Replicas(set)
	// Pods below the partition are made from the old template again.
	partition := first + int(ptr.Deref(ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0))
	pods := map[int]*v1.Pod{}
	var outdated []int
	for _, pod := range own {
		ordinal, numbered := workload.OrdinalOf(set, pod)
		old := r.isOld(pod) && ordinal >= partition
		switch {
		case !numbered:
		case ordinal < first || ordinal >= end:
			r.remove(pod)
		case r.replaceClaims(pod), r.mustMove(pod), old && (workload.Waiting(pod) || r.Plan.EvictOld):
			r.evict(pod)
		default:
			pods[ordinal] = pod
			if old {
				outdated = append(outdated, ordinal)
			}
		}
	}
	r.OldLeft = len(outdated)
	if set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		outdated = nil
	}
	r.Tried = len(outdated)

	blocked := false
	for ordinal := first; ordinal < end; ordinal++ {
		pod := pods[ordinal]
		if pod != nil && !workload.Waiting(pod) {
			continue
		}
		r.Tried++
		switch {
		case r.Truncated, blocked && (set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement || r.Tried > r.limit):
		case pod != nil:
			blocked = !r.place(pod) || blocked
		case r.NewTemplate && ordinal < partition:
			blocked = true
		default:
			blocked = !r.place(r.Create(r.maker.Ordinal(ordinal))) || blocked
		}
	}
	slices.Sort(outdated)
	for _, ordinal := range slices.Backward(outdated) {
		if blocked {
			return
		}
		r.remove(pods[ordinal])
		r.OldLeft--
		blocked = !r.place(r.Create(r.maker.Ordinal(ordinal)))
	}
}

// ChangesClaims reports whether the plan changes a StatefulSet's claim templates, which can't be done in place.
func (r *Result) ChangesClaims() bool {
	before, isSet := r.Subject.(*appsv1.StatefulSet)
	return isSet && !equality.Semantic.DeepEqual(before.Spec.VolumeClaimTemplates, r.Edited.(*appsv1.StatefulSet).Spec.VolumeClaimTemplates)
}

// replaceClaims deletes those of a waiting pod's claims that have no volume, if their templates change. It reports whether
// there were any.
func (r *run) replaceClaims(pod *v1.Pod) bool {
	if !workload.Waiting(pod) || !r.ChangesClaims() {
		return false
	}
	replaced := false
	for _, template := range r.Edited.(*appsv1.StatefulSet).Spec.VolumeClaimTemplates {
		claim := cluster.Get[*v1.PersistentVolumeClaim](r.State, pod.Namespace, workload.StatefulClaimName(&template, pod))
		if claim == nil || claim.Spec.VolumeName != "" {
			continue
		}
		replaced = true
		r.Remove(claim)
		if !workload.IsMadeUp(claim) {
			r.Deleted = append(r.Deleted, claim)
		}
	}
	return replaced
}

// daemonSet follows the DaemonSet controller on the nodes of the plan's pods and, if the template changes, on the rest.
func (r *run) daemonSet(set *appsv1.DaemonSet, own []*v1.Pod) {
	byNode := text.ByKey(own, workload.DaemonNode)
	chosen := sets.New(text.Map(r.Plan.Pods, workload.DaemonNode)...)
	nodes, manual := sets.List(chosen), set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType
	if r.NewTemplate && !manual {
		nodes = append(nodes, slices.DeleteFunc(workload.DaemonNodes(r.State, set), chosen.Has)...)
	}
	for _, node := range nodes {
		if r.Truncated {
			return
		}
		r.daemonOn(node, byNode[node], manual, daemonutil.AllowsSurge(set))
	}
}

func (r *run) daemonOn(node string, pods []*v1.Pod, manual, surges bool) {
	var next *v1.Pod
	var staying []*v1.Pod
	for _, pod := range pods {
		switch {
		case !r.isOld(pod) && workload.Waiting(pod):
			next = pod
		case !r.isOld(pod):
			return
		case manual:
			r.evict(pod)
		case r.IsReady(pod) && (surges || r.Stuck != nil):
			// A surge starts the new pod first, and a stuck pod uses up maxUnavailable.
			staying = append(staying, pod)
		default:
			r.remove(pod)
		}
	}
	r.Tried++
	if len(staying) > 0 && !surges {
		r.OldLeft += len(staying)
		return
	}
	if next == nil {
		next = r.Create(r.maker.On(node))
	}
	if !r.place(next) {
		r.OldLeft += len(staying)
		return
	}
	for _, pod := range staying {
		r.remove(pod)
	}
}
