package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"
	testutils "k8s.io/kubernetes/test/integration/util"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

// metricsAPI stands in front of the API server, and answers for metrics.k8s.io itself.
type metricsAPI struct {
	answer atomic.Pointer[http.HandlerFunc]
	polls  atomic.Int64
}

func (m *metricsAPI) set(answer http.HandlerFunc) { m.answer.Store(&answer) }

// await returns once the API has taken that many polls in all.
func (m *metricsAPI) await(c *cluster, polls int64) {
	c.eventually(func() bool { return m.polls.Load() >= polls }, "a poll")
}

// behindProxy returns the config of a proxy for the API server. A test can answer some paths itself.
func (c *cluster) behindProxy() (paths *http.ServeMux, front *rest.Config) {
	target, err := url.Parse(c.config.Host)
	expect.Must(c, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorHandler = -1, func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.Transport, err = rest.TransportFor(c.config)
	expect.Must(c, err)
	paths = http.NewServeMux()
	paths.Handle("/", proxy)
	listener := httptest.NewServer(paths)
	c.Cleanup(listener.Close)
	return paths, &rest.Config{Host: listener.URL, QPS: -1}
}

// withMetrics starts Berth on a cluster of one master that lends 3200m, less what is in use, and one full worker.
func withMetrics(t *testing.T, server *testutils.TestContext, answer http.HandlerFunc) (*cluster, *metricsAPI) {
	c, api := connect(t, server.KubeConfig), &metricsAPI{}
	api.set(answer)
	paths, front := c.behindProxy()
	paths.HandleFunc("/apis/metrics.k8s.io", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"preferredVersion": {"groupVersion": "metrics.k8s.io/v1"}}`) // The client may have gone.
	})
	paths.HandleFunc("/apis/metrics.k8s.io/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apis/metrics.k8s.io/v1/nodes" {
			t.Errorf("asked for %s, and not for the one list", r.URL.Path)
		}
		answer := *api.answer.Load()
		api.polls.Add(1)
		answer(w, r)
	})
	c.create(kit.Master("m", "4", "64Gi").Obj(), kit.Node("w", "1m", "1Mi").Obj())
	c.startBerth(front)
	return c, api
}

func sample(cpu string, taken time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(metricsv1beta1.NodeMetricsList{Items: []metricsv1beta1.NodeMetrics{{ // The client may have gone.
			ObjectMeta: metav1.ObjectMeta{Name: "m"}, Timestamp: metav1.NewTime(taken), Usage: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu)},
		}}})
	}
}

func failing(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func (c *cluster) failedAttempts() float64 {
	counts, err := testutil.GetCounterValuesFromGatherer(legacyregistry.DefaultGatherer, "scheduler_schedule_attempts_total", map[string]string{"profile": "berth"}, "result")
	expect.Must(c, err)
	return counts["unschedulable"]
}

func onMaster(count int) []string { return slices.Repeat([]string{"m"}, count) }

func TestLiveUsage(t *testing.T) {
	server := testutils.InitTestAPIServer(t, "berth", nil)

	t.Run("a burst stops at the limit and goes on when usage falls", func(t *testing.T) {
		taken := time.Now().Add(-10 * time.Second)
		c, api := withMetrics(t, server, sample("2", taken))
		api.await(c, 1)
		pods := c.burst(7, "500m")
		c.expect(pods, "headroom", onMaster(2)...)
		api.set(sample("1", taken))
		c.expect(pods, "headroom", onMaster(4)...)
	})

	t.Run("a sample wakes only the pods that it might let in", func(t *testing.T) {
		c, api := withMetrics(t, server, sample("3", time.Now()))
		c.create(kit.Pod("resident", "1", "").Node("m").Obj())
		c.submitToWait(kit.Pod("over-the-formula", "2", "").Obj(), "headroom")
		c.submitToWait(kit.Pod("over-the-sample", "1", "").Obj(), "headroom")
		before := c.failedAttempts()
		api.set(sample("2900m", time.Now()))
		api.await(c, api.polls.Load()+2)
		if after := c.failedAttempts(); after != before {
			t.Errorf("the sample caused %v attempts", after-before)
		}
	})

	t.Run("a sample from the future hides no pod", func(t *testing.T) {
		c, api := withMetrics(t, server, sample("2", time.Now().Add(time.Hour)))
		api.await(c, 1)
		pods := c.burst(2, "500m")
		c.expect(pods, "", onMaster(2)...)
		c.submitToWait(kit.Pod("third", "500m", "").Obj(), "headroom")
	})

	t.Run("a sample outlasts a failure until it is stale", func(t *testing.T) {
		c, api := withMetrics(t, server, sample("4", time.Now()))
		api.await(c, 1)
		for _, code := range []int{http.StatusInternalServerError, http.StatusNotFound} {
			api.set(failing(code))
			api.await(c, api.polls.Load()+1)
		}
		api.await(c, api.polls.Load()+1)
		pod := c.submitToWait(kit.Pod("p", "500m", "").Obj(), "headroom")

		api.set(sample("4", time.Now().Add(-112*time.Second)))
		api.await(c, api.polls.Load()+1)
		api.set(failing(http.StatusInternalServerError))
		c.expectOn(pod, "m")
	})

	for name, answer := range map[string]http.HandlerFunc{
		"missing": failing(http.StatusNotFound),
		"failing": failing(http.StatusServiceUnavailable),
		"stale":   sample("4", time.Now().Add(-3*time.Minute)),
		"slow":    func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run("the formula decides when the API is "+name, func(t *testing.T) {
			c, _ := withMetrics(t, server, answer)
			c.expect(c.burst(7, "500m"), "headroom", onMaster(5)...)
		})
	}
}
