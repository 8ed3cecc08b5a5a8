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
	// stalling answers probes, and never a whole list.
	stalling
)

// server is an API server in memory, with one pool. Only one with no socket can run on synctest's clock.
type server struct {
	mu   sync.Mutex
	mood mood
	// onLoad, if set, is the mood from the moment that an informer first asks for the pools.
	onLoad *mood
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
	loads := lists && query.Get("limit") != "1"
	switch now := s.answer(loads); {
	case now == unreachable:
		return nil, errors.New("the server is away")
	case now == absent || path == "/api":
		return refusal(http.StatusNotFound), nil
	case path == "/apis":
		return reply(http.StatusOK, metav1.APIGroupList{Groups: []metav1.APIGroup{{
			Name: version.Group, Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: version.String(), Version: version.Version}},
		}}}), nil
	case !lists:
		return reply(http.StatusOK, metav1.APIResourceList{GroupVersion: version.String(), APIResources: []metav1.APIResource{{Name: "dedicatedpools", Kind: "DedicatedPool"}}}), nil
	case now == forbidding:
		return refusal(http.StatusForbidden), nil
	case now == failing:
		return refusal(http.StatusInternalServerError), nil
	case query.Has("sendInitialEvents"):
		return refusal(http.StatusBadRequest), nil
	case query.Has("watch") || (loads && now == stalling):
		for request.Context().Err() == nil && s.answer(false) == now {
			time.Sleep(time.Second)
		}
		return nil, errors.New("the connection was closed")
	default:
		return reply(http.StatusOK, objectList{
			TypeMeta: metav1.TypeMeta{APIVersion: version.String(), Kind: "DedicatedPoolList"},
			ListMeta: metav1.ListMeta{ResourceVersion: "1"},
			Items:    []object{{ObjectMeta: metav1.ObjectMeta{Name: "search"}, Spec: json.RawMessage(`{"nodeSelector": {"matchLabels": {"a": "b"}}}`)}},
		}), nil
	}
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

var poolCount = Source[string, int]{
	Kind:    &kube.Kind{APIVersion: v1alpha1.GroupVersion.String(), Name: "DedicatedPool", Resource: "dedicatedpools"},
	Parse:   func(name string, _ json.RawMessage) string { return name },
	Collect: func(byName map[string]string) int { return len(byName) },
}

// describe is what a scheduling cycle would learn.
func describe(ctx context.Context, from Feed[int]) string {
	count, err := from.Current(ctx)
	if err != nil {
		return "fault: " + err.Error()
	}
	return fmt.Sprint("pools: ", count)
}

func TestFollow(t *testing.T) {
	// The default handlers pace errors by the real clock, which is decades ahead of a bubble's.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()

	const none, one = "pools: 0", "pools: 1"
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
		"the CRD comes later": {start: absent, first: none, then: []change{{serving, 2 * time.Second, one}}},
		"the CRD goes as it is loaded": {
			start: serving, onLoad: new(absent), first: none, wait: 2 * time.Second,
			then: []change{{serving, 2 * time.Second, one}},
		},
		"the CRD comes later, and goes as it is loaded": {
			start: absent, onLoad: new(absent), first: none,
			then: []change{{serving, 3 * time.Second, none}},
		},
		"the right goes as it is loaded": {
			start: serving, onLoad: new(forbidding), first: "fault: not allowed to read", wait: 2 * time.Second,
			then: []change{{serving, 2 * time.Second, one}},
		},
		"the right goes later": {start: serving, first: one, wait: time.Second, then: []change{{forbidding, 6 * time.Second, "fault: not allowed to read"}}},
		"a new CRD that can't be listed is not taken for no pools": {
			start: absent, first: none,
			then: []change{{failing, 2 * time.Second, "fault: looking for"}, {absent, 2 * time.Second, none}},
		},
		"a slow load is reported, and goes on": {
			start: stalling, first: "fault: dedicatedpools.berth.dev have not loaded in 1m0s", wait: slowLoad + 2*time.Second,
			then: []change{{serving, 5 * time.Second, one}},
		},
		"a server that never answered": {start: unreachable, first: "fault: looking for", then: []change{{absent, 2 * time.Second, none}}},
		"an outage keeps the pools":    {start: serving, first: one, wait: time.Second, then: []change{{unreachable, time.Hour, one}, {failing, time.Hour, one}}},
		"an outage keeps their lack":   {start: absent, first: none, then: []change{{unreachable, time.Hour, none}}},
		"a CRD that had objects must stay away for a while": {
			start: serving, first: one, wait: time.Second,
			then: []change{{absent, 20 * time.Second, one}, {absent, 20 * time.Second, none}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logr.Discard()))
				defer func() {
					cancel()
					time.Sleep(time.Minute) // The clock stops when the test returns, and informers sleep between tries.
				}()
				api, began := &server{mood: tc.start, onLoad: tc.onLoad}, time.Now()
				followed, err := Follow(ctx, &rest.Config{Host: "http://in-memory.invalid", Transport: api}, func() {}, poolCount)
				if err != nil {
					t.Fatal(err)
				}
				if got := describe(ctx, followed); !strings.HasPrefix(got, tc.first) || time.Since(began) > tc.wait {
					t.Fatalf("the first answer is %q after %s, want %q within %s", got, time.Since(began), tc.first, tc.wait)
				}
				for i, next := range tc.then {
					api.set(next.to)
					time.Sleep(next.after)
					if got := describe(ctx, followed); !strings.HasPrefix(got, next.want) {
						t.Fatalf("%s after change %d the answer is %q, want %q", next.after, i, got, next.want)
					}
				}
			})
		})
	}
}
