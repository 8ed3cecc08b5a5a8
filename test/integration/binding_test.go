package integration

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// interceptor may answer for the server, or return 0 to pass the request on. send can deliver it at any later time.
type interceptor func(binding bool, send func() (code int)) (code int)

// startIntercepted runs Berth on a node with one pod IP. Its requests about the pod "first" go by way of intercept.
func (c *cluster) startIntercepted(intercept interceptor) (first, second *v1.Pod) {
	c.create(kit.WithCIDRs(kit.Node("n", "4", "8Gi"), "10.0.0.0/30"))
	restConfig := rest.CopyConfig(c.config)
	restConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(request *http.Request) (*http.Response, error) {
			if !strings.Contains(request.URL.Path, "/pods/first") {
				return next.RoundTrip(request)
			}
			var body []byte
			if request.Body != nil {
				body, _ = io.ReadAll(request.Body) // It is in memory.
			}
			forward := func() (*http.Response, error) {
				clone := request.Clone(context.WithoutCancel(request.Context()))
				clone.Body = io.NopCloser(bytes.NewReader(body))
				return next.RoundTrip(clone)
			}
			code := intercept(strings.HasSuffix(request.URL.Path, "/binding"), func() int {
				response, err := forward()
				if err != nil {
					c.Error(err)
					return 0
				}
				defer response.Body.Close()
				return response.StatusCode
			})
			if code == 0 {
				return forward()
			}
			answer := httptest.NewRecorder()
			answer.WriteHeader(code)
			return answer.Result(), nil
		})
	})
	c.startBerth(restConfig)
	return kit.Pod("first", "", "").Obj(), kit.Pod("second", "", "").Obj()
}

func TestBindings(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Options{APIServerFlags: []string{"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"}})
	for name, run := range map[string]func(*cluster){
		"one that is given up can't land later":    lateBinding,
		"the place is kept while nothing is known": unknownOutcome,
		"one whose answer was lost counts":         lostAnswer,
		"a change to the pod costs no attempt":     changedPod,
	} {
		t.Run(name, func(t *testing.T) { run(connect(t, box.Config)) })
	}
}

func lateBinding(c *cluster) {
	late := make(chan func() int, 1)
	first, second := c.startIntercepted(func(binding bool, send func() int) int {
		if !binding {
			return 0
		}
		select {
		case late <- send:
		default:
		}
		return http.StatusGatewayTimeout
	})
	c.submitToWait(first, "binding the pod to node n")
	c.submit(second, "n")
	if code := (<-late)(); code != http.StatusConflict {
		c.Errorf("the late binding was answered %d, want a conflict", code)
	}
	c.expect([]*v1.Pod{first, second}, "pod IP", "n")
}

func unknownOutcome(c *cluster) {
	var reads atomic.Int32
	late := make(chan func() int, 1)
	first, second := c.startIntercepted(func(binding bool, send func() int) int {
		if binding {
			select {
			case late <- send:
			default:
			}
			return http.StatusGatewayTimeout
		}
		return []int{http.StatusNotFound, http.StatusForbidden, http.StatusGatewayTimeout}[reads.Add(1)%3]
	})
	c.create(first)
	c.eventually(func() bool { return reads.Load() > 3 }, "the scheduler to ask what became of the pod")
	c.submitToWait(second, "pod IP")
	if code := (<-late)(); code != http.StatusCreated {
		c.Errorf("the late binding was answered %d, want it to land", code)
	}
	c.expect([]*v1.Pod{first, second}, "pod IP", "n")
}

func lostAnswer(c *cluster) {
	var writes atomic.Int32
	first, second := c.startIntercepted(func(binding bool, send func() int) int {
		if !binding {
			return 0
		}
		writes.Add(1)
		send()
		return http.StatusGatewayTimeout
	})
	c.submit(first, "n")
	c.submitToWait(second, "pod IP")
	expect.Must(c, c.objects.Get(c.Context(), client.ObjectKeyFromObject(first), first))
	if _, scheduled := podutil.GetPodCondition(&first.Status, v1.PodScheduled); scheduled.Status != v1.ConditionTrue || writes.Load() != 1 {
		c.Errorf("after %d bindings the pod has %+v, want one that worked", writes.Load(), scheduled)
	}
}

func changedPod(c *cluster) {
	var requests atomic.Int32
	first, _ := c.startIntercepted(func(bool, func() int) int {
		if requests.Add(1) == 1 {
			c.patch(kit.Pod("first", "", "").Obj(), `{"metadata": {"annotations": {"a": "b"}}}`)
		}
		return 0
	})
	c.submit(first, "n")
	if got := requests.Load(); got != 3 {
		c.Errorf("the pod took %d requests, want a binding, a read and a binding", got)
	}
}
