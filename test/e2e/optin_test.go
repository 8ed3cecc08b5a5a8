package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// TestScheduleAllNamespaces runs no controller: the chart's value is enough.
func TestScheduleAllNamespaces(t *testing.T) {
	const values = withoutOwnPods + "scheduleAllNamespaces: true\n"
	c := harness.Start(t, harness.Sandbox)
	c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "out", Labels: map[string]string{admission.ScheduleLabel: "false"}}})
	awaitScheduler := func(pod *corev1.Pod, want string) {
		t.Helper()
		expect.Eventually(t, func() error {
			admitted, err := c.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil && admitted.Spec.SchedulerName != want {
				return fmt.Errorf("%s/%s goes to %s, want %s", pod.Namespace, pod.Name, admitted.Spec.SchedulerName, want)
			}
			return err
		})
	}
	c.Install(t, values)
	awaitScheduler(stockPod("default", "plain"), "berth")
	optedOut := stockPod("default", "opted-out")
	optedOut.Labels = map[string]string{admission.ScheduleLabel: "false"}
	upgrader := stockPod("default", "upgrader")
	upgrader.Spec.HostPID, upgrader.Spec.NodeSelector = true, map[string]string{corev1.LabelHostname: "master"}
	for _, pod := range []*corev1.Pod{optedOut, upgrader, stockPod("out", "plain"), stockPod(metav1.NamespaceSystem, "plain"), stockPod(harness.Namespace, "plain")} {
		awaitScheduler(pod, corev1.DefaultSchedulerName)
	}
	c.Install(t, withoutOwnPods+"scheduleAllNamespaces: false\n")
	awaitScheduler(stockPod("default", "plain"), corev1.DefaultSchedulerName)
}
