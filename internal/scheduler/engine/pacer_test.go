package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPacer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace, start := make(pacer, 1), time.Now()
		pace.enter(t.Context())()
		stuck := pace.enter(t.Context())
		if waited := time.Since(start); waited != 0 {
			t.Errorf("waited %v for a free place", waited)
		}
		next := pace.enter(t.Context())
		if waited := time.Since(start); waited != slowBinding {
			t.Errorf("waited %v behind a stuck request, want %v", waited, slowBinding)
		}
		stuck()
		if len(pace) != 1 {
			t.Error("the stuck request gave up a place that was no longer its own")
		}
		next()
		if len(pace) != 0 {
			t.Error("a place was not given up")
		}
	})
}
