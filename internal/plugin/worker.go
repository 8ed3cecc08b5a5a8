package plugin

import (
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

const (
	podWorkers = 4
	// SettleDelay keeps a worker's write clear of a binding that is under way.
	SettleDelay  = 500 * time.Millisecond
	longestRetry = 20 * time.Second
	syncTimeout  = 30 * time.Second
)

// PodWorker is a Leader that syncs some of its profile's pods: each when it takes the lead, then each that changes, and
// again after an error. So work that the pods themselves show survives a restart.
type PodWorker struct{ lead func() }

// NewPodWorker returns a worker for the pods that wanted accepts, which syncs each a delay after it changes, until ctx ends.
// wanted must be cheap.
func NewPodWorker(ctx context.Context, handle fwk.Handle, job string, delay time.Duration, syncPod func(context.Context, *v1.Pod) error, wanted func(*v1.Pod) bool) *PodWorker {
	pods := handle.SharedInformerFactory().Core().V1().Pods()
	logger := klog.FromContext(ctx).WithValues("job", job)
	mine := func(pod *v1.Pod) bool {
		return pod != nil && pod.Spec.SchedulerName == handle.ProfileName() && wanted(pod)
	}

	return &PodWorker{sync.OnceFunc(func() {
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](SettleDelay, longestRetry))
		context.AfterFunc(ctx, queue.ShutDown)
		_, err := OnEach(pods.Informer(), func(_, pod *v1.Pod) {
			if mine(pod) {
				queue.AddAfter(cache.MetaObjectToName(pod), delay)
			}
		})
		if err != nil {
			return // The informer has stopped, and so has the scheduler.
		}
		syncOne := func(name cache.ObjectName) error {
			pod, _ := pods.Lister().Pods(name.Namespace).Get(name.Name) // A pod that is gone needs nothing.
			if !mine(pod) {
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, syncTimeout)
			defer cancel()
			return syncPod(ctx, pod)
		}
		for range podWorkers {
			go func() {
				for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
					if err := syncOne(name); err != nil {
						logger.V(2).Info("Will try a pod again", "pod", name, "err", err)
						queue.AddRateLimited(name)
					} else {
						queue.Forget(name)
					}
					queue.Done(name)
				}
			}()
		}
	})}
}

// Lead implements Leader.
func (w *PodWorker) Lead() { w.lead() }
