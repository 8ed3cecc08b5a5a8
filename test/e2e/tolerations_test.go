package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

func wantToleration(t *testing.T, c *harness.Cluster, pod *corev1.Pod, taint string) {
	t.Helper()
	expect.Eventually(t, func() error {
		stored, err := c.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if err == nil && !slices.Contains(stored.Spec.Tolerations, kit.Tolerating(taint)[0]) {
			return fmt.Errorf("pod %s has the tolerations %v", pod.Name, stored.Spec.Tolerations)
		}
		return err
	})
}

func TestLiftedTaintsAreTolerated(t *testing.T) {
	const masterTaint, poolTaint = controlPlaneRole + ":NoSchedule", "dedicated=search:NoSchedule"
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		c.Install(t, withoutOwnPods+"controller: {manageTaints: true, managePolicies: true}")
		pool := poolFor("search")
		pool.Spec.Enforcement, pool.Spec.Outsiders, pool.Spec.Lending = v1alpha1.EnforcementDeny, v1alpha1.OutsidersLastResort, &v1alpha1.Lending{}
		c.Create(t, masterNode("master", "8"), workerNode("search-1", "1", map[string]string{"pool": "search"}), pool)
		c.Run(t, "berth-controller", "--health-probe-bind-address=0", "--metrics-bind-address=0")
		mustKubectl(t, c, "", "wait", "dedicatedpool/search", "--for=condition=Enforced", "--timeout=2m")

		// The scheduler is killed between the bindings and the tolerations.
		scheduler := c.StartScheduler(t, "--leader-elect=false")
		guest, borrower := pinned(berthPod("default", "guest", "100m"), "master"), pinned(berthPod("default", "borrower", "1"), "search-1")
		c.Create(t, guest, borrower)
		wantPodOn(t, c, guest, "master")
		wantPodOn(t, c, borrower, "search-1")
		scheduler.Kill()
		scheduler = c.StartScheduler(t, "--leader-elect=false")
		wantToleration(t, c, guest, masterTaint)
		wantToleration(t, c, borrower, poolTaint)

		for _, patch := range []string{
			`{"op": "replace", "path": "/spec/containers/0/image", "value": "other:1"}`,
			`{"op": "add", "path": "/spec/activeDeadlineSeconds", "value": 1}`,
			`{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}`,
			`{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "other", "operator": "Equal", "effect": "NoSchedule"}}`,
			`{"op": "add", "path": "/metadata/labels", "value": {"a": "b"}}`,
			`{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/hold"]}`,
			fmt.Sprintf(`{"op": "remove", "path": "/metadata/annotations/%s"}`, strings.ReplaceAll(rules.LiftedAnnotation, "/", "~1")),
		} {
			_, err := c.Kubectl(t, "", "--as=system:serviceaccount:"+harness.Namespace+":berth-scheduler", "patch", "pod/guest", "--type=json", "-p", "["+patch+"]")
			if err == nil || !strings.Contains(err.Error(), "Berth may") {
				t.Errorf("%s: got %v, want the policy's refusal", patch, err)
			}
		}

		// Reclaiming takes the right to evict.
		member := berthPod("search", "member", "1")
		c.Create(t, member)
		wantPodOn(t, c, member, "search-1")
		scheduler.CheckNothingForbidden(t)
	})
}
