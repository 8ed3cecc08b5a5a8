package engine

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// tellingQueue notes which of its pods are told of an event.
type tellingQueue struct {
	queue.SchedulingQueue
	pods []*v1.Pod
	told []string
}

func (q *tellingQueue) AddUnschedulablePodIfNotPresent(_ klog.Logger, queued *framework.QueuedPodInfo, _ int64) error {
	q.pods = append(q.pods, queued.Pod)
	return nil
}

func (q *tellingQueue) MoveAllToActiveOrBackoffQueue(_ klog.Logger, _ fwk.ClusterEvent, _, _ any, concerns queue.PreEnqueueCheck) {
	q.told = nil
	for _, pod := range q.pods {
		if concerns == nil || concerns(pod) {
			q.told = append(q.told, pod.Name)
		}
	}
}

func TestOnlyPodsThatMayGainHearOfABinding(t *testing.T) {
	inner := &tellingQueue{}
	q := quieten(t.Context(), &scheduler.Scheduler{SchedulingQueue: inner})
	q.listeners.Insert("InterPodAffinity")
	for _, queued := range []*framework.QueuedPodInfo{queuedPod("large", "NodeResourcesFit"), queuedPod("lonely", "NodeResourcesFit", "InterPodAffinity"), queuedPod("failed")} {
		if err := q.AddUnschedulablePodIfNotPresent(klog.Background(), queued, 0); err != nil {
			t.Fatal(err)
		}
	}
	for event, want := range map[fwk.ClusterEvent][]string{framework.EventAssignedPodAdd: {"lonely", "failed"}, framework.EventAssignedPodDelete: {"large", "lonely", "failed"}} {
		if q.MoveAllToActiveOrBackoffQueue(klog.Background(), event, nil, nil, nil); !slices.Equal(inner.told, want) {
			t.Errorf("%s reached %v, want %v", event.Label(), inner.told, want)
		}
	}
}
