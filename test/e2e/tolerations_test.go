package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

		// The first scheduler may not patch, so it is surely killed between the bindings and the tolerations.
		allow := func(verb string) {
			mustKubectl(t, c, "", "patch", "clusterrole/berth-tolerations", "--type=json", "-p", fmt.Sprintf(`[{"op": "replace", "path": "/rules/0/verbs", "value": [%q]}]`, verb))
		}
		allow("get")
		scheduler := c.StartScheduler(t, "--leader-elect=false")
		guest, borrower := pinned(berthPod("default", "guest", "100m"), "master"), pinned(berthPod("default", "borrower", "1"), "search-1")
		guest.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")} // The master has no guard.
		c.Create(t, guest, borrower)
		wantPodOn(t, c, guest, "master")
		wantPodOn(t, c, borrower, "search-1")
		scheduler.Kill()
		if effects := mustKubectl(t, c, "", "get", "pods", "-o", "jsonpath={..tolerations[*].effect}"); strings.Contains(effects, "NoSchedule") {
			t.Fatalf("a pod has its toleration already: %s", effects)
		}
		allow("patch")
		scheduler = c.StartScheduler(t, "--leader-elect=false")
		wantToleration(t, c, guest, masterTaint)
		wantToleration(t, c, borrower, poolTaint)

		for _, patch := range []string{
			`{"op": "replace", "path": "/spec/containers/0/image", "value": "other:1"}`,
			`{"op": "add", "path": "/spec/activeDeadlineSeconds", "value": 1}`,
			`{"op": "add", "path": "/spec/tolerations/-", "value": {"operator": "Exists"}}`,
			`{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "other", "operator": "Equal", "effect": "NoExecute"}}`,
			`{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/hold"]}`,
		} {
			_, err := c.Kubectl(t, "", "--as=system:serviceaccount:"+harness.Namespace+":berth-scheduler", "patch", "pod/guest", "--type=json", "-p", "["+patch+"]")
			if err == nil || !strings.Contains(err.Error(), "Berth may") {
				t.Errorf("%s: got %v, want the policy's refusal", patch, err)
			}
		}

		// A webhook may stamp the pod in Berth's write.
		mustKubectl(t, c, "", "--as=system:serviceaccount:"+harness.Namespace+":berth-scheduler", "patch", "pod/guest", "-p", `{"metadata": {"annotations": {"a": "b"}, "labels": {"a": "b"}}}`)

		// A backup of the borrower can be restored, but not for another scheduler to place.
		for scheduler, wantAdmitted := range map[string]bool{"berth": true, corev1.DefaultSchedulerName: false} {
			restored := berthPod("default", "restored", "1")
			restored.Spec.SchedulerName, restored.Spec.Tolerations = scheduler, kit.Tolerating(poolTaint)
			if _, err := c.Client.CoreV1().Pods("default").Create(t.Context(), restored, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); (err == nil) != wantAdmitted {
				t.Errorf("a copy for %s: %v", scheduler, err)
			}
		}

		// Reclaiming takes the right to evict.
		member := berthPod("search", "member", "1")
		c.Create(t, member)
		wantPodOn(t, c, member, "search-1")
		scheduler.CheckNothingForbidden(t)
	})
}
