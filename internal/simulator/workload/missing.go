package workload

import (
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	jobutil "k8s.io/kubernetes/pkg/controller/job/util"

	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
)

// ReasonFailedCreate is the reason of the event by which a controller reports that its pod was refused.
const ReasonFailedCreate = "FailedCreate"

// AddMissing adds to an admitted state the pods that workloads should have and don't. It covers the workloads that are
// named or, with none, all of them.
//
// A workload with no pods gets them all. One that is only short of some gets those that the API server refuses: the
// others are on their way, or were left out of the files.
func AddMissing(state *cluster.State, named []cluster.Object) {
	m := &missing{state: state, pods: map[types.UID][]*v1.Pod{}, creator: NewCreator(state)}
	for _, pod := range cluster.Where(state, func(pod *v1.Pod) bool { return len(pod.OwnerReferences) > 0 && !podutil.IsPodTerminal(pod) }) {
		if controller, owner := Controller(state, pod), Owner(state, pod); controller != nil {
			for _, uid := range slices.Compact([]types.UID{controller.GetUID(), owner.GetUID()}) {
				m.pods[uid] = append(m.pods[uid], pod)
			}
		}
	}
	m.events = cluster.Where(state, func(event *v1.Event) bool { return event.Reason == ReasonFailedCreate })
	slices.SortStableFunc(m.events, func(a, b *v1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })

	for _, workload := range named {
		m.complete(workload, true)
	}
	if len(named) == 0 {
		for _, workload := range All(state) {
			if _, underDeployment := Controller(state, workload).(*appsv1.Deployment); !underDeployment && !IsMadeUp(workload) {
				m.complete(workload, false)
			}
		}
	}
	m.creator.note()
}

type missing struct {
	state   *cluster.State
	creator *Creator
	// pods holds the pods that have not ended, by the UID of each workload above them.
	pods map[types.UID][]*v1.Pod
	// events holds the FailedCreate events, newest first.
	events []*v1.Event
}

func (m *missing) complete(workload cluster.Object, named bool) {
	own, reported := m.pods[workload.GetUID()], sync.OnceValue(func() string { return m.reported(workload) })
	_, isCronJob := workload.(*batchv1.CronJob)
	// A CronJob is between runs for most of the time, and a status counts the pods that files leave out.
	asked := named || cluster.IsDraft(workload)
	whole := len(own) == 0 && (asked || (!isCronJob && !hasHadPods(workload)))
	// Where pods can't be seen, only a report shows that some are missing.
	unseen := !cluster.IsDraft(workload) && len(own) == 0 && m.state.Hides("pods", "replicasets.apps")
	if workload.GetDeletionTimestamp() != nil || IsFinished(workload) || (unseen && reported() == "") {
		return
	}
	count := Replicas(workload)
	if !whole {
		count = m.shortfall(workload, own, func() bool { return reported() != "" })
	}
	pods, err := m.podsFor(workload, count, own)
	switch {
	case err != nil && (asked || count > 0):
		m.state.Notef("%v, so it is left out", err)
	case whole && len(pods) == 0 && asked:
		noteNoPods(m.state, workload)
	}

	var admitted []*v1.Pod
	for _, draft := range pods {
		if pod := m.creator.Create(draft); RefusalOf(pod) == nil {
			admitted = append(admitted, pod)
		}
	}
	for _, pod := range admitted {
		switch {
		case len(admitted) == len(pods) && reported() != "":
			m.state.Put(marked(new(*pod), &admit.Refusal{Rule: admit.FailedCreate, Text: "its controller reports: " + reported()}))
		case !whole:
			m.state.Remove(pod)
		case !cluster.IsDraft(workload):
			m.state.Notef("%s has no pods, so these are made from its template", cluster.Ref(workload))
		}
	}
}

// podsFor spares the many workloads that are in order the work of a Maker.
func (m *missing) podsFor(workload cluster.Object, count int, own []*v1.Pod) ([]*v1.Pod, error) {
	if set, isSet := workload.(*appsv1.DaemonSet); isSet {
		if desired := int(set.Status.DesiredNumberScheduled); desired > 0 && len(own) >= desired {
			return nil, nil
		}
	} else if count == 0 {
		return nil, nil
	}
	return missingPods(m.state, workload, count, own)
}

// shortfall returns how many pods the controller of a workload that has started is trying to create.
func (m *missing) shortfall(workload cluster.Object, own []*v1.Pod, failing func() bool) int {
	live := slices.DeleteFunc(slices.Clone(own), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
	short := max(Replicas(workload)-len(live), 0)
	switch w := workload.(type) {
	case *batchv1.CronJob:
		// Its Jobs answer for themselves.
		if !failing() || len(w.Status.Active) > 0 {
			return 0
		}
	case *appsv1.Deployment:
		if short == 0 && int(w.Status.UpdatedReplicas) == Replicas(w) {
			return 0
		}
		if current := RevisionsOf(m.state, w).current; current != nil {
			return m.shortfall(current, m.pods[current.UID], failing)
		}
		if !failing() {
			return 0
		}
	case *appsv1.ReplicaSet:
		return min(short, max(Replicas(w)-int(w.Status.Replicas), 0))
	case *appsv1.StatefulSet:
		short = min(short, max(Replicas(w)-max(len(own), int(w.Status.Replicas)), 0))
		if w.Spec.PodManagementPolicy == appsv1.ParallelPodManagement {
			break
		}
		if slices.ContainsFunc(own, Waiting) {
			return 0
		}
		return min(short, 1)
	}
	return short
}

// hasHadPods reports whether a workload's status shows any pod.
func hasHadPods(workload cluster.Object) bool {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return w.Status.Replicas > 0
	case *appsv1.ReplicaSet:
		return w.Status.Replicas > 0
	case *v1.ReplicationController:
		return w.Status.Replicas > 0
	case *appsv1.StatefulSet:
		return w.Status.Replicas > 0
	case *appsv1.DaemonSet:
		return w.Status.CurrentNumberScheduled > 0
	case *batchv1.Job:
		return w.Status.Active+w.Status.Succeeded+w.Status.Failed > 0
	}
	return false
}

// IsFinished reports whether the workload is a Job that has ended.
func IsFinished(workload cluster.Object) bool {
	job, isJob := workload.(*batchv1.Job)
	return isJob && jobutil.IsJobFinished(job)
}

// reported returns the API server's last refusal of the workload's pods, as its controller recorded it, or "".
func (m *missing) reported(workload cluster.Object) string {
	subject := workload
	if deployment, isDeployment := workload.(*appsv1.Deployment); isDeployment {
		// The condition outlasts the events, which are kept for an hour.
		for _, condition := range deployment.Status.Conditions {
			if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == v1.ConditionTrue {
				return admit.Cause(condition.Message)
			}
		}
		if len(m.events) == 0 {
			return ""
		}
		if current := RevisionsOf(m.state, deployment).current; current != nil {
			subject = current
		}
	}
	if set, isSet := subject.(*appsv1.ReplicaSet); isSet {
		for _, condition := range set.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == v1.ConditionTrue {
				return admit.Cause(condition.Message)
			}
		}
	}
	if i := slices.IndexFunc(m.events, func(event *v1.Event) bool { return m.concerns(event, subject) }); i >= 0 {
		return admit.Cause(m.events[i].Message)
	}
	return ""
}

func (m *missing) concerns(event *v1.Event, workload cluster.Object) bool {
	about := event.InvolvedObject
	if event.Namespace != workload.GetNamespace() {
		return false
	}
	if _, isDeployment := workload.(*appsv1.Deployment); isDeployment && about.Kind == "ReplicaSet" {
		// The files lack the ReplicaSet, whose name is the Deployment's and a hash.
		hash, prefixed := strings.CutPrefix(about.Name, workload.GetName()+"-")
		return prefixed && !strings.Contains(hash, "-") && cluster.Get[*appsv1.ReplicaSet](m.state, event.Namespace, about.Name) == nil
	}
	if cronJob, isCronJob := workload.(*batchv1.CronJob); isCronJob && cronJob.Status.LastScheduleTime != nil && event.LastTimestamp.Before(cronJob.Status.LastScheduleTime) {
		return false
	}
	sameUID := about.UID == "" || about.UID == workload.GetUID() || cluster.IsDraft(workload)
	return about.Kind == cluster.KindOf(workload).Name && about.Name == workload.GetName() && sameUID
}
