package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	testutils "k8s.io/kubernetes/test/integration/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/scheduler/engine"
	kit "berth.dev/berth/internal/scheduler/schedtest"
)

const (
	podPath    = "/api/v1/namespaces/default/pods/{name}"
	reviewPath = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
)

func (c *cluster) stored(pod *v1.Pod) *v1.Pod {
	c.Helper()
	stored := &v1.Pod{}
	c.must(c.objects.Get(c.Context(), client.ObjectKeyFromObject(pod), stored))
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

func answerJSON[T any](object T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object) // The client may have gone.
	}
}

func TestMemoryCap(t *testing.T) {
	server := testutils.InitTestAPIServer(t, "berth", nil)
	// The master lends 5529Mi, and its burst is 819Mi.
	start := func(t *testing.T) *cluster {
		c := connect(t, server.KubeConfig)
		c.create(kit.Master("m", "4", "8Gi").Obj(), kit.Node("w", "4", "8Gi").Unschedulable(true).Obj())
		return c
	}
	guest := func(name, memory string) *v1.Pod { return kit.Pod(name, "10m", memory).Obj() }

	t.Run("a cap changes no charge", func(t *testing.T) {
		c := start(t)
		c.startBerth(c.config)
		large, unsized := c.submit(guest("large", "5329Mi"), "m"), c.submit(guest("unsized", ""), "m")
		c.expectMemory(large, "5329Mi", "6148Mi", "819Mi")
		c.expectMemory(unsized, "0", "1019Mi", "819Mi")
		c.expectEvent(unsized, "MemoryCapped", "capped at 1019Mi")
		c.submitToWait(guest("one-more", "1Mi"), "headroom")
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
		if got := c.stored(c.submit(podLevel, "m")).Spec.Resources; got.Limits.Memory().String() != "1019Mi" || !got.Requests.Memory().IsZero() {
			t.Errorf("the pod has %v, want a limit of 1019Mi and no request", got)
		}
	})

	t.Run("a pod whose binding fails keeps its charge across a restart", func(t *testing.T) {
		c, bindings := start(t), atomic.Int64{}
		paths, front := c.behindProxy()
		paths.HandleFunc(podPath+"/binding", func(w http.ResponseWriter, _ *http.Request) {
			bindings.Add(1)
			w.WriteHeader(http.StatusForbidden)
		})
		ctx, stop := context.WithCancel(c.Context())
		done, cfg := make(chan error), c.profile("")
		go func() { done <- engine.Run(ctx, front, cfg) }()
		pod := guest("p", "5Gi")
		c.create(pod)
		c.eventually(func() bool { return bindings.Load() >= 2 }, "a second try")
		stop()
		c.must(<-done)

		c.startBerth(c.config)
		c.expectOn(pod, "m")
		c.expectMemory(pod, "5Gi", "5939Mi", "819Mi")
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
			c.submitToWait(pod, "could not be given a memory limit")
			c.expectEvent(pod, "MemoryCapRefused", "refused")
		})
	}

	t.Run("without the right to resize, guests go uncapped", func(t *testing.T) {
		c := start(t)
		paths, front := c.behindProxy()
		paths.Handle(podPath+"/resize", failing(http.StatusForbidden))
		paths.Handle(reviewPath, answerJSON(authorizationv1.SelfSubjectAccessReview{}))
		c.startBerth(front)
		c.submit(kit.Pod("best-effort", "", "").Obj(), "m")
		c.expectMemory(c.submit(guest("p", "1Gi"), "m"), "1Gi", "0", "")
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
