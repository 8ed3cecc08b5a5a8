package dedicatedpool

import (
	"context"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
)

// reviewInterval is ample time for a deletion to reach the informers and the budgets. It is also how long a borrower
// may overstay its grace period, and how long one that could not be evicted is left alone.
const reviewInterval = time.Minute

// evictions remembers the borrowers that were chosen lately. The members of a burst follow each other faster than
// the informers do, and would otherwise spend the same budget twice, or evict a pod when another is about to go.
type evictions struct {
	ctx  context.Context
	pods corelisters.PodLister
	// reviewed is called when an eviction is forgotten or given up on.
	reviewed func()

	mu    sync.Mutex
	byPod map[types.UID]eviction
}

type eviction struct {
	pod  *v1.Pod
	pool string
	// budgets holds the resourceVersion that each of the pod's budgets had when it was chosen.
	budgets map[types.UID]string
	started bool
	// stuck is set for a pod that no member should wait for.
	stuck bool
}

// recent is the evictions at one moment.
type recent map[types.UID]eviction

// leaving reports whether the pod will go with no further eviction.
func (r recent) leaving(pod *v1.Pod) bool {
	_, chosen := r[pod.UID]
	return chosen || pod.DeletionTimestamp != nil
}

func (e *evictions) recent() recent {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.byPod)
}

// add keeps what is known of a pod that was chosen before.
func (e *evictions) add(chosen eviction) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, known := e.byPod[chosen.pod.UID]; !known {
		e.byPod[chosen.pod.UID] = chosen
		e.reviewLater(chosen.pod)
	}
}

// update edits the pod's eviction, if it has one, and returns it as it was.
func (e *evictions) update(pod *v1.Pod, edit func(*eviction)) eviction {
	e.mu.Lock()
	defer e.mu.Unlock()
	before, known := e.byPod[pod.UID]
	if known {
		after := before
		edit(&after)
		e.byPod[pod.UID] = after
	}
	return before
}

func (e *evictions) giveUp(pod *v1.Pod) {
	e.update(pod, func(ev *eviction) { ev.stuck = true })
}

func (e *evictions) forget(pod *v1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.byPod, pod.UID)
}

func (e *evictions) reviewLater(pod *v1.Pod) {
	time.AfterFunc(reviewInterval, func() {
		if e.ctx.Err() == nil {
			e.review(pod)
		}
	})
}

// review forgets a pod once it is no longer terminating, and gives up on one that is long overdue.
func (e *evictions) review(pod *v1.Pod) {
	live, err := e.pods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || live.UID != pod.UID || live.DeletionTimestamp == nil {
		e.forget(pod)
		e.reviewed()
		return
	}
	e.reviewLater(pod)
	// A deletionTimestamp is the end of the grace period.
	overdue := time.Since(live.DeletionTimestamp.Time) >= reviewInterval
	if before := e.update(pod, func(ev *eviction) { ev.stuck = overdue }); before.stuck != overdue {
		e.reviewed()
	}
}
