package rebalance

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestEvictionWaitsForTheBudget(t *testing.T) {
	for _, test := range []struct {
		name     string
		refusals int64
		timeout  time.Duration
		wantStop bool
	}{
		{"a budget that recovers", 1, time.Minute, false},
		{"a budget that does not", 1000, 2 * time.Second, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			var requests atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodPost || r.URL.Path != "/api/v1/namespaces/shop/pods/web/eviction" {
					t.Errorf("%s %s is not an eviction", r.Method, r.URL.Path)
				}
				if requests.Add(1) <= test.refusals {
					w.Header().Set("Retry-After", "10")
					w.WriteHeader(http.StatusTooManyRequests)
				}
			}))
			defer server.Close()

			var progress []string
			applier := Applier{
				Client: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), Timeout: test.timeout,
				Progress: func(line string) { progress = append(progress, line) },
			}
			err := applier.evict(t.Context(), &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}})
			if _, stopped := errors.AsType[stopError](err); stopped != test.wantStop || (!stopped && err != nil) {
				t.Errorf("got error %v, want a stop: %t", err, test.wantStop)
			}
			if want := []string{"      waiting for its disruption budget"}; !slices.Equal(progress, want) {
				t.Errorf("the progress was %q, want %q", progress, want)
			}
		})
	}
}
