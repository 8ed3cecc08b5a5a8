//go:build linux

package real

import (
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/expect"
)

func testBoot(t *testing.T, tn tenant) {
	// A CNI's agent is privileged and asks for nothing, so no master would take it as a guest.
	agent := tn.app("agent", nil, "16Mi")
	agent.Spec.RestartPolicy, agent.Spec.HostNetwork = corev1.RestartPolicyAlways, true
	agent.Spec.Containers[0].Resources, agent.Spec.Tolerations = corev1.ResourceRequirements{}, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	_, err := tn.Client.AppsV1().DaemonSets(tn.namespace).Create(t.Context(), &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "agent"},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: agent.Labels}, Template: agent},
	}, metav1.CreateOptions{})
	expect.Must(t, err)

	// It asks for more than the master lends.
	dns := tn.app("dns", tn.Master, "2Gi")
	dns.Spec.PriorityClassName = "system-cluster-critical"
	tn.createPod(t, dns)

	named := tn.app("named", tn.Worker, "16Mi")
	named.Spec.SchedulerName = "berth"
	tn.createPod(t, named)

	tn.expect(t, "agent", states{"Running on master": 1, "Running on worker": 1, "Running on narrow": 1})
	tn.expect(t, "dns", states{"Running on master": 1})
	tn.expect(t, "named", states{"Running on worker": 1})
	if !tn.seemsOnlyScheduler(t) {
		t.Error("kubectl berth does not recognise the mode")
	}
}

func (tn tenant) seemsOnlyScheduler(t *testing.T) bool {
	t.Helper()
	output, err := tn.KubectlBerth(t, "nodes", "--output=json")
	expect.Must(t, err)
	return strings.Contains(output, "only scheduler")
}

func testWayBack(t *testing.T, tn tenant) {
	expect.Eventually(t, func() error {
		if tn.seemsOnlyScheduler(t) {
			return errors.New("kubectl berth still takes Berth for the only scheduler")
		}
		return nil
	})
	tn.createPod(t, tn.app("web", tn.Worker, "16Mi"))
	tn.createPod(t, tn.app("guest", tn.Master, "16Mi"))
	tn.expect(t, "web", states{"Running on worker": 1})
	if state := tn.verdict(t, "guest"); !strings.Contains(state, "untolerated taint") {
		t.Errorf("a pod that does not tolerate the master's taint is %s", state)
	}
}
