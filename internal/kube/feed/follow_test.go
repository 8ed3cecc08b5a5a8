package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// mood is how the server answers for pools.
type mood int

const (
	absent mood = iota
	serving
	forbidding
	unreachable
	// failing has pools in discovery, and can't list them.
	failing
	// stalling answers discovery, and never a list.
	stalling
	// starting is not ready, and knows no CRD yet. refusing is not ready, and knows no rights yet.
	starting
	refusing
	// expiring lists in pages, and has compacted the second away.
	expiring
	// renamed serves another pool in place of the first.
	renamed
)

// server is an API server in memory, with one pool. Only one with no socket can run on synctest's clock.
type server struct {
	mu   sync.Mutex
	mood mood
	// onLoad, if set, is the mood from the moment that an informer first asks for the pools.
	onLoad *mood
	// glitch, if set, is the answer to the request of that number, counted from 1.
	glitch             int32
	glitchAt, requests int
}

func (s *server) glitches() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	return s.requests == s.glitchAt
}

func (s *server) set(to mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mood = to
}

func (s *server) answer(loads bool) mood {
	s.mu.Lock()
	defer s.mu.Unlock()
	if loads && s.onLoad != nil {
		s.mood, s.onLoad = *s.onLoad, nil
	}
	return s.mood
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	version := v1alpha1.GroupVersion
	path, query := request.URL.Path, request.URL.Query()
	lists := strings.HasSuffix(path, "/dedicatedpools")
	groups := []metav1.APIGroup{
		{Name: "apps", Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: "apps/v1", Version: "v1"}}},
		{Name: version.Group, Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: version.String(), Version: version.Version}}},
	}
	pools := v1alpha1.DedicatedPoolList{
		TypeMeta: metav1.TypeMeta{APIVersion: version.String(), Kind: "DedicatedPoolList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "1"},
		Items:    []v1alpha1.DedicatedPool{{ObjectMeta: metav1.ObjectMeta{Name: "search"}}},
	}
	switch now := s.answer(lists); {
	case s.glitches():
		return refusal(s.glitch), nil
	case now == unreachable:
		return nil, errors.New("the server is away")
	case now == refusing:
		return refusal(http.StatusForbidden), nil
	case path == "/readyz" && now == starting:
		return refusal(http.StatusInternalServerError), nil
	case path == "/readyz":
		return reply(http.StatusOK, "ok"), nil
	case path == "/apis" && (now == absent || now == starting):
		return reply(http.StatusOK, metav1.APIGroupList{Groups: groups[:1]}), nil
	case path == "/apis":
		return reply(http.StatusOK, metav1.APIGroupList{Groups: groups}), nil
	case now == absent || now == starting || path == "/api":
		return refusal(http.StatusNotFound), nil
	case !lists:
		return reply(http.StatusOK, metav1.APIResourceList{GroupVersion: version.String(), APIResources: []metav1.APIResource{{Name: "dedicatedpools", Kind: "DedicatedPool"}}}), nil
	case now == forbidding:
		return refusal(http.StatusForbidden), nil
	case now == failing:
		return refusal(http.StatusInternalServerError), nil
	case query.Has("watch") || now == stalling:
		for request.Context().Err() == nil && s.answer(false) == now {
			time.Sleep(time.Second)
		}
		return nil, errors.New("the connection was closed")
	case query.Has("continue"):
		return reply(http.StatusGone, metav1.Status{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired,
		}), nil
	case now == expiring && query.Has("limit"):
		pools.Continue, pools.Items = "next", nil
	case now == renamed:
		pools.Items[0].Name = "other"
	}
	return reply(http.StatusOK, pools), nil
}

func reply[T any](code int, body T) *http.Response {
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	recorder.WriteHeader(code)
	if err := json.NewEncoder(recorder).Encode(body); err != nil {
		panic(err)
	}
	return recorder.Result()
}

func refusal(code int32) *http.Response {
	return reply(int(code), metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: code})
}

// describe is what a scheduling cycle would learn, which starts once the informer has synced.
func describe(from *Feed[int]) string {
	<-from.informer.Done()
	count, err := from.Current()
	if err != nil {
		return fmt.Sprintf("%d pools, but %v", count, err)
	}
	return fmt.Sprint("pools: ", count)
}

const none, one = "pools: 0", "pools: 1"

// following runs check on a feed of the server's pools, on synctest's clock.
func following(t *testing.T, api *server, changed func(), check func(t *testing.T, describe func() string)) {
	// The default handlers pace errors by the real clock, which is decades ahead of a bubble's.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
		defer func() {
			cancel()
			time.Sleep(time.Minute) // The clock stops when the test returns, and informers sleep between tries.
		}()
		informer := Source{Kind: kube.PoolKind}.Follow(&rest.Config{Host: "http://in-memory.invalid", Transport: api})
		followed := Of(informer, (*v1alpha1.DedicatedPool).GetName, func(byName map[string]string) int { return len(byName) })
		informer.onStatus = append(informer.onStatus, func() {
			if informer.HasSynced() {
				changed()
			}
		})
		go informer.RunWithContext(ctx)
		check(t, func() string { return describe(followed) })
	})
}

func TestNoSingleFailedAnswerShows(t *testing.T) {
	for start, want := range map[mood]string{serving: one, absent: none} {
		for _, code := range []int32{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone, http.StatusInternalServerError} {
			for request := 1; request <= 12; request++ {
				var changes atomic.Int32
				following(t, &server{mood: start, glitch: code, glitchAt: request}, func() { changes.Add(1) }, func(t *testing.T, describe func() string) {
					for range 300 {
						if got := describe(); got != want || changes.Load() > 0 {
							t.Fatalf("with %d for request %d: got %q and %d calls to retry pods, want %q and none", code, request, got, changes.Load(), want)
						}
						time.Sleep(100 * time.Millisecond)
					}
				})
			}
		}
	}
}

func TestFollow(t *testing.T) {
	const forbidden = " pools, but not allowed to read"
	type change struct {
		to    mood
		after time.Duration
		want  string
	}
	for name, tc := range map[string]struct {
		start  mood
		onLoad *mood
		// first is the first answer, for which a cycle waits no longer than wait.
		first string
		wait  time.Duration
		then  []change
	}{
		"the CRD comes later": {start: absent, first: none, then: []change{{serving, 2 * longestPause, one}}},
		"the CRD goes as it is loaded": {
			start: serving, onLoad: new(absent), first: none, wait: 2 * time.Second,
			then: []change{{serving, 2 * longestPause, one}},
		},
		"the CRD comes later, and goes as it is loaded": {
			start: absent, onLoad: new(absent), first: none,
			then: []change{{serving, 3 * time.Second, none}},
		},
		"the right goes as it is loaded": {
			start: serving, onLoad: new(forbidding), first: "0" + forbidden, wait: 4 * time.Second,
			then: []change{{serving, 2 * longestPause, one}},
		},
		"the right goes later, and the last pools known stay until it is back": {
			start: serving, first: one, wait: time.Second,
			then: []change{{forbidding, 8 * time.Second, "1" + forbidden}, {unreachable, time.Hour, "1" + forbidden}, {renamed, 2 * longestPause, one}},
		},
		"a restarting server changes nothing": {
			start: serving, first: one, wait: time.Second,
			then: []change{{refusing, 20 * time.Second, one}, {starting, 20 * time.Second, one}, {serving, time.Second, one}},
		},
		"a starting server's 404s are not taken for no pools": {
			start: starting, first: "0 pools, but", wait: startGrace,
			then: []change{{serving, 2 * longestPause, one}},
		},
		"a server that stays unready is believed in the end": {
			start: starting, first: "0 pools, but", wait: startGrace,
			then: []change{{starting, 25 * time.Second, none}},
		},
		"a list whose next page has expired": {start: expiring, first: one, wait: time.Second},
		"a new CRD that can't be listed is not taken for no pools": {
			start: absent, first: none,
			then: []change{{failing, 2 * longestPause, "0 pools, but looking for"}, {absent, 2 * longestPause, none}},
		},
		"a slow load is reported, and goes on": {
			start: stalling, first: "0 pools, but dedicatedpools.berth.dev are not loaded yet", wait: slowLoad + 2*time.Second,
			then: []change{{serving, 2 * longestPause, one}},
		},
		"a server that never answered": {start: unreachable, first: "0 pools, but looking for", wait: startGrace, then: []change{{absent, 2 * longestPause, none}}},
		"an outage keeps the pools":    {start: serving, first: one, wait: time.Second, then: []change{{unreachable, time.Hour, one}, {failing, time.Hour, one}}},
		"an outage keeps their lack":   {start: absent, first: none, then: []change{{unreachable, time.Hour, none}}},
		"a CRD that had objects must stay away for a while": {
			start: serving, first: one, wait: time.Second,
			then: []change{{absent, 20 * time.Second, one}, {absent, 20 * time.Second, none}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			api := &server{mood: tc.start, onLoad: tc.onLoad}
			following(t, api, func() {}, func(t *testing.T, describe func() string) {
				began := time.Now()
				if got := describe(); !strings.HasPrefix(got, tc.first) || time.Since(began) > tc.wait {
					t.Fatalf("the first answer is %q after %s, want %q within %s", got, time.Since(began), tc.first, tc.wait)
				}
				for i, next := range tc.then {
					api.set(next.to)
					time.Sleep(next.after)
					if got := describe(); !strings.HasPrefix(got, next.want) {
						t.Fatalf("%s after change %d the answer is %q, want %q", next.after, i, got, next.want)
					}
				}
			})
		})
	}
}

func TestRequestsThinOutWhileNothingChanges(t *testing.T) {
	for start, most := range map[mood]int{serving: 0, absent: 13, forbidding: 26} {
		api := &server{mood: start}
		following(t, api, func() {}, func(t *testing.T, _ func() string) {
			count := func() int {
				time.Sleep(time.Minute)
				api.mu.Lock()
				defer api.mu.Unlock()
				return api.requests
			}
			if before := count(); count()-before > most {
				t.Errorf("mood %d: over %d requests in the second minute", start, most)
			}
		})
	}
}
