package rollout

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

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
