package rebalance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

func clientOf(t *testing.T, handler http.HandlerFunc) kubernetes.Interface {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
			handler(w, r)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_, _ = io.WriteString(w, `{"status": {"allowed": false}}`) // So no replacement gets a dry run.
	}))
	t.Cleanup(server.Close)
	return kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})
}

func respond(w http.ResponseWriter, code int, object runtime.Object) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_ = scheme.Codecs.LegacyCodec(v1.SchemeGroupVersion).Encode(object, w)
}

func refuse(w http.ResponseWriter, code int, message string, causes ...metav1.StatusCause) {
	respond(w, code, &metav1.Status{Status: metav1.StatusFailure, Code: int32(code), Message: message, Details: &metav1.StatusDetails{Causes: causes}})
}

func TestEvictionWaitsAndSaysWhy(t *testing.T) {
	budget := []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
	for _, test := range []struct {
		name     string
		causes   []metav1.StatusCause
		refusals int64
		timeout  time.Duration
		wantWhy  string
		wantStop bool
	}{
		{"a budget that recovers", budget, 1, time.Minute, "its disruption budget allows none", false},
		{"a budget that does not", budget, 1000, 2 * time.Second, "its disruption budget allows none", true},
		{"a busy server", nil, 1000, 2 * time.Second, "the API server answers: not now", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int64
			var progress []string
			mover := Mover{EvictionTimeout: test.timeout, Progress: func(line string) { progress = append(progress, line) }}
			mover.Client = clientOf(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodPost || r.URL.Path != "/api/v1/namespaces/shop/pods/web/eviction" {
					t.Errorf("%s %s is not an eviction", r.Method, r.URL.Path)
				}
				if requests.Add(1) <= test.refusals {
					w.Header().Set("Retry-After", "10")
					refuse(w, http.StatusTooManyRequests, "not now", test.causes...)
				}
			})
			err := mover.Start(t.Context(), Move{pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}})
			if stop, stopped := errors.AsType[StopError](err); stopped != test.wantStop || !stopped && err != nil || stopped && !strings.HasSuffix(string(stop), test.wantWhy) {
				t.Errorf("got error %v, want a stop: %t", err, test.wantStop)
			}
			if want := []string{"      waiting to evict it: " + test.wantWhy}; !slices.Equal(progress, want) {
				t.Errorf("the progress was %q, want %q", progress, want)
			}
		})
	}
}

func TestALaterFailureKeepsTheMovesMade(t *testing.T) {
	w := newWorkload("web", 2, "master")
	pods := &v1.PodList{Items: []v1.Pod{*w.pods[0], *w.pods[1]}}
	applier := Applier{
		Mover: Mover{EvictionTimeout: time.Minute, Timeout: time.Minute, Progress: func(string) {}},
		Read: func(ctx context.Context) (*simulator.Scheduler, error) {
			return simulator.New(ctx, stateOf(append(w.objects(), master(), worker("worker", "4"))...))
		},
	}
	applier.Client = clientOf(t, func(writer http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			respond(writer, http.StatusOK, pods)
		case strings.Contains(r.URL.Path, "web-0"):
			pods.Items[0].Name, pods.Items[0].UID, pods.Items[0].Spec.NodeName = "web-new", "web-new", "worker"
		default:
			refuse(writer, http.StatusForbidden, "a webhook says no")
		}
	})
	result, err := applier.Apply(t.Context())
	if err == nil || !strings.Contains(result.Stopped, "a webhook says no") || fmt.Sprint(summary(result.Moves)) != "[web-0 to worker]" {
		t.Errorf("got %v and %+v, want the error and the first move", err, result)
	}
}

func TestPrepareSeesWhatChangedSinceThePlan(t *testing.T) {
	for name, change := range map[string]func(pods []v1.Pod){
		"the other replica is no longer Ready": func(pods []v1.Pod) { pods[1].Status.Conditions = nil },
		"the pod has been pinned":              func(pods []v1.Pod) { pods[0].Annotations = map[string]string{rules.DoNotDisrupt: "true"} },
		"the pod is terminating":               func(pods []v1.Pod) { pods[0].DeletionTimestamp = new(metav1.Now()) },
	} {
		w := newWorkload("web", 2, "master")
		pods := []v1.Pod{*w.pods[0].DeepCopy(), *w.pods[1].DeepCopy()}
		change(pods)
		mover := Mover{Client: clientOf(t, func(w http.ResponseWriter, _ *http.Request) { respond(w, http.StatusOK, &v1.PodList{Items: pods}) })}
		move := plan(t, Options{Unattended: true, Max: 1}, append(w.objects(), []cluster.Object{master(), worker("worker", "4")}...)...).Moves[0]
		if _, err := mover.Prepare(t.Context(), move); !errors.Is(err, ErrChanged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
