package engine

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/tools/events"
	recordutil "k8s.io/client-go/tools/record/util"
	"k8s.io/client-go/tools/reference"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

const (
	// An event is held for no longer than longestHold, and no more than mostHeld are. That is some 10 MiB.
	mostHeld    = 20_000
	longestHold = 30 * time.Second
	// At the client's rate limit, those that are held must take no longer than backlogSeconds to send, since a stop waits for them.
	backlogSeconds = 10
	// flushTimeout is within a pod's grace period.
	flushTimeout = 20 * time.Second
	// lull is how long the scheduler must have had no pod to place.
	lull    = 10 * time.Millisecond
	senders = 16
)

// heldEvents sends the events of a burst after its bindings. Each costs the API server nearly as much as a binding.
type heldEvents struct {
	client eventsclient.EventsV1Interface
	host   string
	pace   pacer
	// backlog is how many events may wait for a lull.
	backlog int
	held    chan heldEvent
	// unsent counts the events that are held or being sent.
	unsent atomic.Int64
	// idleSince is when the scheduler began to wait for a pod, or nil while it has one.
	idleSince atomic.Pointer[time.Time]
	flushing  atomic.Bool
}

type heldEvent struct {
	pod v1.ObjectReference
	// related is the preemptor of a Preempted event.
	related                         *v1.ObjectReference
	at                              time.Time
	eventType, reason, action, note string
	from                            holdingRecorder
}

func holdEvents(ctx context.Context, client eventsclient.EventsV1Interface, pace pacer, qps float32) *heldEvents {
	host, _ := os.Hostname() // client-go's recorder does without it too.
	s := &heldEvents{client: client, host: host, pace: pace, held: make(chan heldEvent, mostHeld), backlog: mostHeld / 2}
	if qps > 0 {
		s.backlog = min(s.backlog, int(qps*backlogSeconds))
	}
	due := make(chan heldEvent)
	go func() {
		defer close(due)
		for {
			select {
			case event := <-s.held:
				for !s.isDue(event) && ctx.Err() == nil {
					time.Sleep(lull)
				}
				due <- event
			case <-ctx.Done():
				return
			}
		}
	}()
	for range senders {
		go func() {
			for event := range due {
				s.send(ctx, event)
			}
		}()
	}
	return s
}

func (s *heldEvents) isDue(event heldEvent) bool {
	idle := s.idleSince.Load()
	return (idle != nil && time.Since(*idle) >= lull && len(s.pace) < cap(s.pace)/4) || s.flushing.Load() || len(s.held) >= s.backlog || time.Since(event.at) >= longestHold
}

func (s *heldEvents) send(ctx context.Context, e heldEvent) {
	defer s.unsent.Add(-1)
	_, err := s.client.Events(e.pod.Namespace).Create(ctx, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: recordutil.GenerateEventName(e.pod.Name, e.at.UnixNano())},
		EventTime:  metav1.NewMicroTime(e.at), ReportingController: e.from.profile, ReportingInstance: e.from.profile + "-" + s.host,
		Type: e.eventType, Reason: e.reason, Action: e.action, Note: e.note, Regarding: e.pod, Related: e.related,
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
		// The stock recorder tries again, and logs what it gives up on.
		e.from.EventRecorderLogger.Eventf(&e.pod, nil, e.eventType, e.reason, e.action, "%s", e.note)
	}
}

// flush stops holding events, and returns when all have been sent, ctx ends or flushTimeout has passed.
func (s *heldEvents) flush(ctx context.Context) {
	s.flushing.Store(true)
	_ = wait.PollUntilContextTimeout(ctx, lull, flushTimeout, true, func(context.Context) (bool, error) { return s.unsent.Load() == 0, nil })
}

// happensOnce reports whether the event can't be a repeat, which the stock recorder would merge with the one before it.
func happensOnce(pod *v1.Pod, reason string) bool {
	_, tried := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	return reason == "Scheduled" || reason == "Preempted" || (reason == "FailedScheduling" && tried == nil)
}

// holdingRecorder is a profile's recorder, with the events that happen once to a pod diverted.
type holdingRecorder struct {
	events.EventRecorderLogger
	profile string
	to      *heldEvents
}

func (r holdingRecorder) WithLogger(logger klog.Logger) events.EventRecorderLogger {
	r.EventRecorderLogger = r.EventRecorderLogger.WithLogger(logger)
	return r
}

func (r holdingRecorder) Eventf(regarding, related runtime.Object, eventType, reason, action, note string, args ...any) {
	if pod, isPod := regarding.(*v1.Pod); isPod && happensOnce(pod, reason) && !r.to.flushing.Load() {
		ref := v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}
		relatedRef, _ := reference.GetReference(scheme.Scheme, related) // It is nil if nothing is related.
		r.to.unsent.Add(1)
		select {
		case r.to.held <- heldEvent{ref, relatedRef, time.Now(), eventType, reason, action, fmt.Sprintf(note, args...), r}:
			return
		default:
			r.to.unsent.Add(-1)
		}
	}
	r.EventRecorderLogger.Eventf(regarding, related, eventType, reason, action, note, args...)
}
