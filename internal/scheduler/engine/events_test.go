package engine

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/events"

	"berth.dev/berth/test/expect"
)

func TestEventsFollowTheBindings(t *testing.T) {
	for name, tc := range map[string]struct {
		release func(*testing.T, *heldEvents)
		wait    time.Duration
	}{
		"the burst ends":      {func(_ *testing.T, s *heldEvents) { s.idleSince.Store(new(time.Now())) }, 3 * lull},
		"the burst goes on":   {func(*testing.T, *heldEvents) {}, longestHold},
		"the scheduler stops": {func(t *testing.T, s *heldEvents) { s.flush(t.Context()) }, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, stock, began := fake.NewSimpleClientset().EventsV1(), events.NewFakeRecorder(1), time.Now()
			s := holdEvents(t.Context(), client, make(pacer, bindingsInFlight), 0)
			recorder := holdingRecorder{stock, "berth", s}
			for i := range 50 {
				pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("p", i)}}
				recorder.Eventf(pod, nil, v1.EventTypeNormal, "Scheduled", "Binding", "assigned %s", pod.Name)
			}
			refusedBefore := &v1.Pod{Status: v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodScheduled}}}}
			recorder.Eventf(refusedBefore, nil, v1.EventTypeWarning, "FailedScheduling", "Scheduling", "no room")
			time.Sleep(time.Second)
			if unsent := s.unsent.Load(); unsent != 50 || len(stock.Events) != 1 {
				t.Errorf("%s: in the burst, %d events are held and %d passed on", name, unsent, len(stock.Events))
			}

			tc.release(t, s)
			time.Sleep(tc.wait)
			synctest.Wait()
			sent, err := client.Events("default").List(t.Context(), metav1.ListOptions{})
			expect.Must(t, err)
			if len(sent.Items) != 50 || !sent.Items[0].EventTime.Time.Equal(began) || sent.Items[0].Note != "assigned "+sent.Items[0].Regarding.Name {
				t.Errorf("%s: got %d events: %v", name, len(sent.Items), sent.Items)
			}
		})
	}
}
