package engine

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
)

func queuedPod(name string, refusers ...string) *framework.QueuedPodInfo {
	queued := &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: st.MakePod().Name(name).UID(name).Obj()}}
	queued.UnschedulablePlugins = sets.New(refusers...)
	return queued
}

type noCacher struct{ framework.Framework }

func (noCacher) APICacher() fwk.APICacher { return nil }

func TestASlowStatusWriteHoldsUpOnlyItsOwnPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requeuing, writing = time.Millisecond, time.Minute
		sched := &scheduler.Scheduler{
			FailureHandler: func(ctx context.Context, profile framework.Framework, _ *framework.QueuedPodInfo, _ *fwk.Status, _ *fwk.NominatingInfo, _ time.Time) {
				time.Sleep(requeuing)
				profile.APICacher()
				if time.Sleep(writing); ctx.Err() != nil {
					t.Error("the write was cancelled with its cycle")
				}
			},
			SchedulePod: func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (_ scheduler.ScheduleResult, _ error) {
				return
			},
		}
		writeFailuresAside(t.Context(), sched, make(pacer, bindingsInFlight))
		began := time.Now()
		cycle, end := context.WithCancel(t.Context())
		sched.FailureHandler(cycle, noCacher{}, queuedPod("refused"), nil, nil, began)
		end()
		for i, name := range []string{"other", "refused"} {
			_, err := sched.SchedulePod(t.Context(), nil, nil, queuedPod(name))
			if got, want := time.Since(began), requeuing+time.Duration(i)*writing; got != want || err != nil {
				t.Errorf("%s was tried after %v, want %v: %v", name, got, want, err)
			}
		}
	})
}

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
