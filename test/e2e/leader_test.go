package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

func awaitLeader(t *testing.T, scheduler *harness.Scheduler) {
	t.Helper()
	expect.Eventually(t, func() error {
		if !scheduler.Leads(t) {
			return errors.New("the replica does not lead")
		}
		return nil
	})
}

func TestAThawedLeaderWritesNothing(t *testing.T) {
	c := harness.Start(t, harness.Sandbox)
	c.Install(t, withoutOwnPods)
	c.Create(t, workerNode("worker", "8", nil))
	old := c.StartScheduler(t, "--v=2")
	awaitLeader(t, old)
	next := c.StartScheduler(t)

	old.Signal(t, syscall.SIGSTOP)
	awaitLeader(t, next)
	// From here on only the old leader could bind a pod or say why one waits.
	next.Kill()
	for i, cpu := range []string{"100m", "100m", "100"} {
		c.Create(t, berthPod("default", fmt.Sprint("p", i), cpu))
	}
	old.Signal(t, syscall.SIGCONT)
	if code := old.Wait(t); code != 1 {
		t.Errorf("the deposed leader's exit code is %d, want 1", code)
	}
	pods, err := c.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{})
	expect.Must(t, err)
	for _, pod := range pods.Items {
		if pod.Spec.NodeName != "" || len(pod.Status.Conditions) > 0 {
			t.Errorf("the deposed leader wrote to %s: node %q, conditions %v", pod.Name, pod.Spec.NodeName, pod.Status.Conditions)
		}
	}
}

func TestAHealthyStartLogsNoWarning(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		c.Install(t, withoutOwnPods)
		c.Create(t, masterNode("master", "2"))
		for name, flags := range map[string][]string{
			"as in a pod":            nil,
			"with only a kubeconfig": {"--authentication-kubeconfig=", "--authorization-kubeconfig="},
		} {
			scheduler := c.StartScheduler(t, flags...)
			awaitLeader(t, scheduler)
			for line := range strings.Lines(scheduler.Log()) {
				if !strings.HasPrefix(line, "I") || strings.Contains(strings.ToLower(line), "warning") {
					t.Errorf("%s: %s", name, line)
				}
			}
			scheduler.Stop(t)
		}
	})
}
