package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	testutils "k8s.io/kubernetes/test/integration/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/scheduler/engine"
	kit "berth.dev/berth/internal/scheduler/schedtest"
	"berth.dev/berth/test/expect"
)

const (
	podPath    = "/api/v1/namespaces/default/pods/{name}"
	reviewPath = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
)

func (c *cluster) stored(pod *v1.Pod) *v1.Pod {
	c.Helper()
	stored := &v1.Pod{}
	expect.Must(c, c.objects.Get(c.Context(), client.ObjectKeyFromObject(pod), stored))
	return stored
}

// expectMemory checks the first container's request and limit, and the recorded burst.
func (c *cluster) expectMemory(pod *v1.Pod, want ...string) {
	c.Helper()
	stored := c.stored(pod)
	resources := stored.Spec.Containers[0].Resources
	if got := []string{resources.Requests.Memory().String(), resources.Limits.Memory().String(), stored.Annotations["berth.dev/memory-burst"]}; !slices.Equal(got, want) {
		c.Errorf("%s has the request, limit and burst %q, want %q", pod.Name, got, want)
	}
}

func (c *cluster) expectEvent(pod *v1.Pod, reason, note string) {
	c.Helper()
	c.eventually(func() bool {
		events, err := c.typed.CoreV1().Events(pod.Namespace).List(c.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason + ",involvedObject.uid=" + string(pod.UID)})
		return err == nil && slices.ContainsFunc(events.Items, func(event v1.Event) bool { return strings.Contains(event.Message, note) })
	}, "a "+reason+" event that says "+note)
}

// kill reports, as a kubelet would, that the kernel has killed the pod's container.
func (c *cluster) kill(pod *v1.Pod, restarts int) {
	c.Helper()
	c.patchStatus(pod, fmt.Sprintf(`{"status": {"containerStatuses": [{"name": "main", "restartCount": %d,
		"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}]}}`, restarts))
}

// startStoppable starts a scheduler, and returns what stops it and waits for that.
func (c *cluster) startStoppable(restConfig *rest.Config) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	done, cfg := make(chan error, 1), c.profile("")
	go func() { done <- engine.Run(ctx, restConfig, cfg) }()
	return func() {
		cancel()
		expect.Must(c, <-done)
	}
}

// hold keeps the requests for a path from the server until they are released.
func (c *cluster) hold(paths *http.ServeMux, path string) (arrived func() bool, release func()) {
	var seen atomic.Bool
	released, release := context.WithCancel(c.Context())
	server, _ := paths.Handler(httptest.NewRequest(http.MethodGet, "/", nil))
	paths.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		seen.Store(true)
		<-released.Done()
		server.ServeHTTP(w, r)
	})
	return seen.Load, release
}

func answerJSON[T any](object T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object) // The client may have gone.
	}
}

func TestMemoryCap(t *testing.T) {
	server := testutils.InitTestAPIServer(t, "berth", nil)
	// The master lends 5529Mi.
	start := func(t *testing.T) *cluster {
		c := connect(t, server.KubeConfig)
		c.create(kit.Master("m", "4", "8Gi").Obj(), kit.Node("w", "4", "8Gi").Unschedulable(true).Obj())
		return c
	}
	guest := func(name, memory string) *v1.Pod { return kit.Pod(name, "10m", memory).Obj() }

	t.Run("a cap is charged in full", func(t *testing.T) {
		c := start(t)
		c.startBerth(c.config)
		large, unsized := c.submit(guest("large", "3300Mi"), "m"), c.submit(guest("unsized", ""), "m")
		c.expectMemory(large, "3300Mi", "4950Mi", "1650Mi")
		c.expectMemory(unsized, "0", "456Mi", "256Mi")
		c.expectEvent(unsized, "MemoryCapped", "capped at 456Mi")
		c.submitToWait(guest("one-more", "1Mi"), "headroom")
	})

	t.Run("so are those of a burst that are not stored yet", func(t *testing.T) {
		c := start(t)
		var pods []*v1.Pod
		for i := range 6 {
			pods = append(pods, guest(fmt.Sprint("p", i), "1Gi"))
			c.create(pods[i])
		}
		c.startBerth(c.config)
		c.expect(pods, "headroom", onMaster(3)...)
	})

	t.Run("a cap grows into the free headroom, across a restart", func(t *testing.T) {
		c := start(t)
		stop := c.startStoppable(c.config)
		pod := c.submit(guest("p", "1Gi"), "m")
		c.kill(pod, 0)
		c.expectEvent(pod, "MemoryCapGrown", "cap of 1536Mi, which is now 3Gi")
		stop()
		c.kill(pod, 1)
		c.startBerth(c.config)
		c.expectEvent(pod, "MemoryCapGrown", "cap of 3Gi, which is now 5529Mi")
		c.submitToWait(guest("one-more", "1Mi"), "headroom")
	})

	// In each, one write is held back while the other side looks for room.
	t.Run("a growing cap keeps its room from a new guest", func(t *testing.T) {
		c := start(t)
		paths, front := c.behindProxy()
		c.startBerth(front)
		pod := c.submit(guest("p", "1Gi"), "m")
		arrived, release := c.hold(paths, "/api/v1/namespaces/default/pods/p/resize")
		c.kill(pod, 0)
		c.eventually(arrived, "the resize")
		c.submitToWait(guest("late", "2Gi"), "headroom")
		release()
		c.expectEvent(pod, "MemoryCapGrown", "now 3Gi")
	})

	t.Run("a guest that is being bound keeps its room from a growing cap", func(t *testing.T) {
		c := start(t)
		paths, front := c.behindProxy()
		arrived, release := c.hold(paths, "/api/v1/namespaces/default/pods/late/resize")
		c.startBerth(front)
		pod, late := c.submit(guest("p", "1Gi"), "m"), guest("late", "2Gi")
		c.create(late)
		c.eventually(arrived, "the resize")
		c.kill(pod, 0)
		c.expectEvent(pod, "MemoryCapGrown", "now 2457Mi")
		release()
		c.expectOn(late, "m")
	})

	t.Run("every shape of pod is capped", func(t *testing.T) {
		c := start(t)
		c.startBerth(c.config)
		withInit, podLevel := guest("init", "100Mi"), guest("pod-level", "")
		withInit.Spec.InitContainers = []v1.Container{{Name: "sidecar", Image: "app", RestartPolicy: new(v1.ContainerRestartPolicyAlways)}, {Name: "init", Image: "app"}}
		podLevel.Spec.Resources = podLevel.Spec.Containers[0].Resources.DeepCopy()
		for _, container := range c.stored(c.submit(withInit, "m")).Spec.InitContainers {
			if container.Resources.Limits.Memory().IsZero() || !container.Resources.Requests.Memory().IsZero() {
				t.Errorf("%s has %v, want a limit and no request", container.Name, container.Resources)
			}
		}
		if got := c.stored(c.submit(podLevel, "m")).Spec.Resources; got.Limits.Memory().String() != "456Mi" || !got.Requests.Memory().IsZero() {
			t.Errorf("the pod has %v, want a limit of 456Mi and no request", got)
		}
	})

	t.Run("a cap has its event though the binding fails and the scheduler stops", func(t *testing.T) {
		c, bindings := start(t), atomic.Int64{}
		paths, front := c.behindProxy()
		paths.Handle("/apis/events.k8s.io/", failing(http.StatusServiceUnavailable))
		paths.HandleFunc(podPath+"/binding", func(w http.ResponseWriter, _ *http.Request) {
			bindings.Add(1)
			w.WriteHeader(http.StatusForbidden)
		})
		stop, pod := c.startStoppable(front), guest("p", "3Gi")
		c.create(pod)
		c.eventually(func() bool { return bindings.Load() >= 2 }, "a second try")
		stop()

		c.startBerth(c.config)
		c.expectOn(pod, "m")
		c.expectMemory(pod, "3Gi", "4608Mi", "1536Mi")
		c.expectEvent(pod, "MemoryCapped", "capped at 4608Mi")
	})

	t.Run("a pod whose cap would be refused preempts no one", func(t *testing.T) {
		c := start(t)
		paths, front := c.behindProxy()
		paths.Handle("/api/v1/namespaces/default/pods/refused/resize", failing(http.StatusForbidden))
		c.startBerth(front)
		resident := c.submit(guest("resident", "3Gi"), "m")
		refused, allowed := guest("refused", "3Gi"), guest("allowed", "3Gi")
		refused.Spec.Priority, allowed.Spec.Priority = new(int32(9)), new(int32(9))
		c.submitToWait(refused, "refused to add one")
		if !c.exists(resident) {
			t.Fatal("the resident was preempted")
		}
		c.submit(allowed, "m")
	})

	for name, answer := range map[string]func(*v1.Pod) http.HandlerFunc{
		"refused": func(*v1.Pod) http.HandlerFunc { return failing(http.StatusForbidden) },
		"dropped": answerJSON[*v1.Pod],
	} {
		t.Run("a pod whose cap is "+name+" is not bound", func(t *testing.T) {
			c, pod := start(t), guest("p", "1Gi")
			paths, front := c.behindProxy()
			paths.Handle(podPath+"/resize", answer(pod.DeepCopy()))
			// A review that fails does not show that the right is missing.
			paths.Handle(reviewPath, failing(http.StatusForbidden))
			c.startBerth(front)
			c.submitToWait(pod, "refused to add one")
			c.expectEvent(pod, "MemoryCapRefused", "refused")
		})
	}

	t.Run("without the right to resize, a guest needs a limit", func(t *testing.T) {
		c := start(t)
		paths, front := c.behindProxy()
		paths.Handle(podPath+"/resize", failing(http.StatusForbidden))
		paths.Handle(reviewPath, answerJSON(authorizationv1.SelfSubjectAccessReview{}))
		c.startBerth(front)
		limited := guest("limited", "1Gi")
		limited.Spec.Containers[0].Resources.Limits = limited.Spec.Containers[0].Resources.Requests
		c.submit(limited, "m")
		c.submitToWait(guest("p", "1Gi"), "memory limit")
	})

	t.Run("a namespace is let back on", func(t *testing.T) {
		c := start(t)
		namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
		c.patch(namespace, `{"metadata": {"labels": {"berth.dev/control-plane": "never"}}}`)
		c.startBerth(c.config)
		pod := c.submitToWait(guest("p", "1Gi"), "labelled")
		c.patch(namespace, `{"metadata": {"labels": {"berth.dev/control-plane": null}}}`)
		c.expectOn(pod, "m")
	})
}
