package cluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"berth.dev/berth/internal/kube"
)

// serve starts a server that gives answer's JSON, or 404 where it has none.
func serve(t *testing.T, answer func(*http.Request) (code int, body string)) *rest.Config {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, body := http.StatusOK, `{"gitVersion": "v1.37.0"}`
		if r.URL.Path != "/version" {
			code, body = answer(r)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}
}

func TestListThatExpiresIsReadAgain(t *testing.T) {
	config := serve(t, func(r *http.Request) (int, string) {
		switch query := r.URL.Query(); {
		case query.Has("continue"):
			return http.StatusGone, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}`
		case query.Has("limit"):
			return http.StatusOK, `{"apiVersion": "v1", "kind": "NodeList", "metadata": {"continue": "more"}, "items": [{"metadata": {"name": "gone"}}]}`
		default:
			return http.StatusOK, `{"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}`
		}
	})
	state, err := FromServer(t.Context(), config, "default", "nodes")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]string{"a", "b"}, kube.Names(All[*v1.Node](state))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestOne404DoesNotMeanNoPools(t *testing.T) {
	for _, installed := range []bool{true, false} {
		config := serve(t, func(r *http.Request) (int, string) {
			if installed && r.URL.Path == "/apis/berth.dev/v1alpha1" {
				return http.StatusOK, `{"apiVersion": "v1", "kind": "APIResourceList", "resources": [{"name": "dedicatedpools"}]}`
			}
			return http.StatusNotFound, ""
		})
		_, err := FromServer(t.Context(), config, "default", "dedicatedpools.berth.dev")
		if installed != (err != nil && strings.Contains(err.Error(), "listing dedicatedpools")) {
			t.Errorf("with the CRD installed: %t, the error is %v", installed, err)
		}
	}
}

func TestServersQuantitiesAreClamped(t *testing.T) {
	config := serve(t, func(*http.Request) (int, string) {
		return http.StatusOK, `{"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "p"}, "spec": {"overhead": {"memory": "1e10000000"}}}]}`
	})
	state, err := FromServer(t.Context(), config, "default", "pods")
	if err != nil {
		t.Fatal(err)
	}
	if got := Get[*v1.Pod](state, "", "p").Spec.Overhead.Memory().String(); got != "1P" || len(state.Notes) != 1 {
		t.Errorf("got %s with notes %q, want 1P with one note", got, state.Notes)
	}
}
