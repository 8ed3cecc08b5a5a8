package plugin

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
)

func TestABurstIsSpreadOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent = 20_000
		sender, recorder := NewEventSender(klog.NewContext(t.Context(), logr.Discard())), events.NewFakeRecorder(sent)
		for range sent {
			sender.Send(recorder, &v1.Pod{}, "Spilled", "100% full")
		}
		for _, step := range []struct {
			wait time.Duration
			want int
		}{{0, 100}, {2010 * time.Millisecond, 200}, {time.Hour, 15_100}} {
			time.Sleep(step.wait) // The bubble's clock is fake.
			if synctest.Wait(); len(recorder.Events) != step.want {
				t.Errorf("after another %v there are %d events, want %d", step.wait, len(recorder.Events), step.want)
			}
		}
		if got := <-recorder.Events; got != "Normal Spilled 100% full" {
			t.Errorf("got %q", got)
		}
	})
}
