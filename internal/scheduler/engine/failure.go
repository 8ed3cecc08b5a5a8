package engine

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// writeFailuresAside lets the scheduling loop go on while kube-scheduler's failure handler writes a pod's status. The loop
// still waits until the pod is requeued and nominated, and the pod's own next attempt waits for the write.
func writeFailuresAside(lifetime context.Context, sched *scheduler.Scheduler, pace pacer) {
	var writes sync.Map // For each pod's UID, a channel that is closed when its write has ended.
	handle, schedule := sched.FailureHandler, sched.SchedulePod

	sched.FailureHandler = func(ctx context.Context, profile framework.Framework, queued *framework.QueuedPodInfo, status *fwk.Status, nominating *fwk.NominatingInfo, start time.Time) {
		uid, written := queued.Pod.UID, make(chan struct{})
		writes.Store(uid, written)
		requeuing, requeued := context.WithCancel(ctx)
		leave := pace.enter(ctx)
		go func() {
			defer leave()
			defer requeued()
			handle(klog.NewContext(lifetime, klog.FromContext(ctx)), beforeWrite{profile, requeued}, queued, status, nominating, start)
			close(written)
			writes.CompareAndDelete(uid, written)
		}()
		<-requeuing.Done()
	}

	sched.SchedulePod = func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if written, writing := writes.Load(queued.Pod.UID); writing {
			<-written.(chan struct{})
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
