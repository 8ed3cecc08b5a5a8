package engine

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// quietQueue spares waiting pods the news that another pod was bound, unless a plugin that refused them asks for it. The
// queue would find that out itself, but afresh for every waiting pod at every binding.
type quietQueue struct {
	queue.SchedulingQueue
	// listeners names the plugins that ask.
	listeners sets.Set[string]
	// spared holds the UIDs of the pods that none of those refused.
	spared *sync.Map
}

func quieten(ctx context.Context, sched *scheduler.Scheduler) quietQueue {
	q := quietQueue{sched.SchedulingQueue, sets.New[string](), &sync.Map{}}
	for _, profile := range sched.Profiles {
		for _, plugin := range profile.EnqueueExtensions() {
			events, err := plugin.EventsToRegister(ctx)
			if err != nil || slices.ContainsFunc(events, func(e fwk.ClusterEventWithHint) bool {
				return framework.MatchClusterEvents(e.Event, framework.EventAssignedPodAdd)
			}) {
				q.listeners.Insert(plugin.Name())
			}
		}
	}
	return q
}

func (q quietQueue) AddUnschedulablePodIfNotPresent(logger klog.Logger, queued *framework.QueuedPodInfo, cycle int64) error {
	refusers := queued.UnschedulablePlugins.Union(queued.PendingPlugins)
	if len(refusers) > 0 && !q.listeners.HasAny(refusers.UnsortedList()...) {
		q.spared.Store(queued.Pod.UID, true)
	} else {
		q.spared.Delete(queued.Pod.UID)
	}
	return q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, queued, cycle)
}

// Delete is called for a pod that was bound, too.
func (q quietQueue) Delete(logger klog.Logger, pod *v1.Pod) {
	q.SchedulingQueue.Delete(logger, pod)
	q.spared.Delete(pod.UID)
}

func (q quietQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, before, after any, concerns queue.PreEnqueueCheck) {
	if event == framework.EventAssignedPodAdd && concerns == nil {
		concerns = func(pod *v1.Pod) bool {
			_, spared := q.spared.Load(pod.UID)
			return !spared
		}
	}
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, before, after, concerns)
}
