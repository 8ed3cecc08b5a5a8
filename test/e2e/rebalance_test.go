package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// TestRebalance runs the loop with the chart's arguments and rights, and sees every state of the moved pods.
func TestRebalance(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		c.Install(t, withoutOwnPods+"controller: {rebalance: {enabled: true, interval: 1s, minAge: 0s}}")
		pod, pool := berthPod("", "", "100m"), poolFor("unused")
		pod.Labels, pool.Spec.Enforcement = map[string]string{"app": "solo"}, v1alpha1.EnforcementWarn
		// With these terms the pool has every series that the dashboard shows.
		pool.Spec.Outsiders, pool.Spec.Lending = v1alpha1.OutsidersLastResort, &v1alpha1.Lending{}
		c.Create(t, masterNode("master", "4"), pool, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "solo"},
			Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}},
		})
		scheduler := c.StartScheduler(t)
		mustKubectl(t, c, "", "wait", "--for=condition=Available", "--timeout=2m", "deployment/solo")
		address := "127.0.0.1:" + harness.FreePort(t)
		controller := startController(t, c, "--metrics-bind-address="+address)

		changes, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Watch(t.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(180))})
		expect.Must(t, err)
		defer changes.Stop()
		c.Create(t, workerNode("worker", "4", nil))
		// ready holds the node of each Ready pod.
		ready := map[string]string{}
		for home := false; !home; {
			change, open := <-changes.ResultChan()
			pod, isPod := change.Object.(*corev1.Pod)
			if !open || !isPod {
				t.Fatalf("the watch ended with Ready pods on %v", ready)
			}
			delete(ready, pod.Name)
			if change.Type != watch.Deleted && pod.DeletionTimestamp == nil && podutil.IsPodReady(pod) {
				ready[pod.Name] = pod.Spec.NodeName
			}
			if len(ready) == 0 {
				t.Fatalf("the Deployment has no Ready pod after a change to %s", pod.Name)
			}
			home = change.Type == watch.Deleted && pod.Spec.NodeName == "master"
		}
		for name, node := range ready {
			if node != "worker" {
				t.Errorf("%s is on %s", name, node)
			}
		}

		var metrics harness.Metrics
		expect.Eventually(t, func() error {
			response, err := http.Get("http://" + address + "/metrics")
			expect.Must(t, err)
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			expect.Must(t, err)
			metrics = harness.ParseMetrics(t, string(text))
			if got := metrics.Sum("berth_rebalance_moves_total", "method", "restart", "result", "helped"); got != 1 {
				return fmt.Errorf("the metric counts %v restarts that helped", got)
			}
			if mustKubectl(t, c, "", "get", "events", "--field-selector=reason=Rebalanced,involvedObject.name=solo", "-o", "name") == "" {
				return errors.New("the Deployment has no event")
			}
			return nil
		})
		checkAlertsMatch(t, "berth-controller", metrics)
		checkDashboardMatches(t, "berth-controller", metrics)
		scheduler.Metrics(t) // The first scrape starts each pool's counter at zero.
		checkDashboardMatches(t, "berth-scheduler", scheduler.Metrics(t))
		stopController(t, controller)
	})
}
