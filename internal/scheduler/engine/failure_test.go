package engine

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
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
