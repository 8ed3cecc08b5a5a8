package engine

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// writeFailuresAside lets the scheduling loop go on while kube-scheduler's failure handler writes a pod's status. The loop
// still waits until the pod is requeued and nominated, and the pod's own next attempt waits for the write.
func writeFailuresAside(lifetime context.Context, sched *scheduler.Scheduler, pace pacer) {
	var mu sync.Mutex
	writes := map[types.UID]chan struct{}{}
	handle, schedule := sched.FailureHandler, sched.SchedulePod

	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, queued *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		uid, written := queued.Pod.UID, make(chan struct{})
		mu.Lock()
		writes[uid] = written
		mu.Unlock()
		requeuing, requeued := context.WithCancel(ctx)
		leave := pace.enter(ctx)
		go func() {
			defer leave()
			defer requeued()
			handle(klog.NewContext(lifetime, klog.FromContext(ctx)), beforeWrite{profile, requeued}, queued, status, nominating, start)
			close(written)
			mu.Lock()
			defer mu.Unlock()
			if writes[uid] == written {
				delete(writes, uid)
			}
		}()
		<-requeuing.Done()
	}

	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		mu.Lock()
		written := writes[queued.Pod.UID]
		mu.Unlock()
		if written != nil {
			<-written
		}
		return schedule(ctx, profile, state, queued)
	}
}

// beforeWrite is a profile that reports when it is asked for its APICacher, which the failure handler does just before it writes.
type beforeWrite struct {
	framework.Framework
	report func()
}

func (b beforeWrite) APICacher() fwk.APICacher {
	b.report()
	return b.Framework.APICacher()
}
