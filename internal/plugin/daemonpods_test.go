package plugin

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/test/expect"
)

func TestOwnerReferenceIsBelievedOnlyWithoutTheRight(t *testing.T) {
	var allowed atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case !strings.HasSuffix(r.URL.Path, "/daemonsets"):
			_, _ = io.WriteString(w, `{"resources": [{"name": "daemonsets"}]}`)
		case !allowed.Load():
			w.WriteHeader(http.StatusForbidden)
		case !r.URL.Query().Has("watch"):
			_, _ = io.WriteString(w, `{"apiVersion": "apps/v1", "kind": "DaemonSetList", "items": []}`)
		}
	}))
	t.Cleanup(server.Close)
	factory := informers.NewSharedInformerFactory(nil, 0)
	feed.Source{Kind: DaemonSets.Kind, MustLoad: true}.For(factory, &rest.Config{Host: server.URL})
	pods := newDaemonPods(factory)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())

	pod := st.MakePod().Namespace("default").OwnerReference("agent", appsv1.SchemeGroupVersion.WithKind("DaemonSet")).Obj()
	if !pods.Has(pod) {
		t.Error("it is not believed without the right")
	}
	allowed.Store(true)
	expect.Eventually(t, func() error {
		if pods.Has(pod) {
			return errors.New("it is still believed after the right was granted")
		}
		return nil
	})
}
