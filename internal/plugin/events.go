package plugin

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
)

const (
	// The rate is kube-scheduler's default for all its requests.
	perSecond = 50
	burst     = 100
	// longestDelay bounds the memory that waiting notices hold.
	longestDelay = 5 * time.Minute
)

// EventSender spreads a burst's notices out. Each is one more write beside the pod's binding and its Scheduled event, so
// sending them at once would slow the burst by a third, on a control plane that may be hosting the pods.
type EventSender struct {
	ctx     context.Context
	limiter *rate.Limiter
}

// NewEventSender returns an EventSender that works until ctx ends.
func NewEventSender(ctx context.Context) *EventSender {
	return &EventSender{ctx: ctx, limiter: rate.NewLimiter(perSecond, burst)}
}

// Send records an event on the pod, now or when its turn comes. It never blocks.
func (s *EventSender) Send(recorder events.EventRecorder, pod *v1.Pod, reason, note string) {
	send := func() {
		if s.ctx.Err() == nil {
			recorder.Eventf(pod, nil, v1.EventTypeNormal, reason, "Binding", "%s", note)
		}
	}
	switch turn := s.limiter.Reserve(); {
	case turn.Delay() == 0:
		send()
	case turn.Delay() <= longestDelay:
		time.AfterFunc(turn.Delay(), send)
	default:
		turn.Cancel()
		klog.FromContext(s.ctx).Info("Too many events are waiting, so this one is only logged", "pod", klog.KObj(pod), "reason", reason, "note", note)
	}
}
