package scheduler

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// memoryLock is a lease that takes delay to answer a write.
type memoryLock struct {
	resourcelock.Interface
	holder string
	delay  time.Duration
}

func (*memoryLock) Identity() string { return "me" }

func (m *memoryLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return &resourcelock.LeaderElectionRecord{HolderIdentity: m.holder}, nil, nil
}

func (m *memoryLock) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	m.holder = record.HolderIdentity
	time.Sleep(m.delay)
	return nil
}

type acceptAll struct{}

func (acceptAll) RoundTrip(*http.Request) (*http.Response, error) { return nil, nil }

func TestOnlyACertainLeaderWrites(t *testing.T) {
	const deadline = 10 * time.Second
	ctx := context.Background()
	hold := func(l *lease, holder string) {
		_ = l.Update(ctx, resourcelock.LeaderElectionRecord{HolderIdentity: holder})
	}
	look := func(l *lease) { _, _, _ = l.Get(ctx) }
	for name, tc := range map[string]struct {
		history   func(*lease, *memoryLock)
		wantWrite bool
	}{
		"a standby": {history: func(l *lease, lock *memoryLock) {
			lock.holder = "other"
			look(l)
		}},
		"a standby that took over": {wantWrite: true, history: func(l *lease, lock *memoryLock) {
			lock.holder = "other"
			look(l)
			hold(l, "me")
		}},
		"paused past the deadline": {history: func(l *lease, _ *memoryLock) {
			hold(l, "me")
			time.Sleep(deadline)
		}},
		"paused, and renewed while the write waits": {wantWrite: true, history: func(l *lease, _ *memoryLock) {
			hold(l, "me")
			time.Sleep(deadline)
			time.AfterFunc(time.Second, func() { hold(l, "me") })
		}},
		"paused before the renewal's answer": {history: func(l *lease, lock *memoryLock) {
			lock.delay = deadline
			hold(l, "me")
		}},
		"deposed, though the lease is free again": {history: func(l *lease, lock *memoryLock) {
			hold(l, "me")
			lock.holder = ""
			look(l)
			hold(l, "me")
		}},
		"released": {history: func(l *lease, _ *memoryLock) {
			hold(l, "me")
			hold(l, "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lock := &memoryLock{}
				l := &lease{Interface: lock, renewDeadline: deadline}
				tc.history(l, lock)
				passes := func(method, path string) bool {
					ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
					defer cancel()
					_, err := fencedTransport{acceptAll{}, l}.RoundTrip(httptest.NewRequestWithContext(ctx, method, path, nil))
					return err == nil
				}
				for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
					if got := passes(method, "/api/v1/namespaces/a/pods/b"); got != tc.wantWrite {
						t.Errorf("%s passed = %t, want %t", method, got, tc.wantWrite)
					}
				}
				if !passes(http.MethodGet, "/api/v1/pods") || !passes(http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews") {
					t.Error("a read was held back")
				}
			})
		})
	}
}

// The elector releases a lease by what it last saw, which after a pause may be the new leader's.
func TestADeposedLeaderLeavesTheLeaseAlone(t *testing.T) {
	lock := &memoryLock{}
	l := &lease{Interface: lock, renewDeadline: time.Hour}
	if err := l.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "me"}); err != nil {
		t.Fatal(err)
	}
	lock.holder = "other"
	if _, _, err := l.Get(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := l.Update(t.Context(), resourcelock.LeaderElectionRecord{}); !errors.Is(err, errDeposed) || lock.holder != "other" {
		t.Errorf("the release returned %v and left the holder %q", err, lock.holder)
	}
}
