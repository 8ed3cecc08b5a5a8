package e2e

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

const chartVariable = "BERTH_DESCHEDULER_CHART"

// defaultPolicy writes the policy that the descheduler's own chart installs, and returns its path.
func defaultPolicy(t *testing.T, c *harness.Cluster) string {
	t.Helper()
	rendered, err := c.Helm(t, "", "template", os.Getenv(chartVariable), "--show-only=templates/configmap.yaml")
	expect.Must(t, err)
	var config corev1.ConfigMap
	expect.Must(t, yaml.Unmarshal([]byte(rendered), &config))
	path := filepath.Join(t.TempDir(), "policy.yaml")
	expect.Must(t, os.WriteFile(path, []byte(config.Data["policy.yaml"]), 0o600))
	return path
}

func TestDeschedulerLeavesBerthsPods(t *testing.T) {
	if os.Getenv(chartVariable) == "" {
		t.Skip("run it with `make e2e-descheduler`")
	}
	c := harness.Start(t, harness.Sandbox)
	c.Install(t, withoutOwnPods)
	guest, member, stray := pinned(berthPod("default", "guest", "100m"), "master"), berthPod("search", "member", "100m"), stockPod("default", "stray")
	// The stray has no toleration, so its eviction shows that the descheduler has looked.
	stray.Spec.NodeName = "master"
	reserved := workerNode("search-1", "4", map[string]string{"pool": "search"})
	reserved.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: "search", Effect: corev1.TaintEffectNoSchedule}}
	c.Create(t, masterNode("master", "8"), reserved, poolFor("search"))
	c.StartScheduler(t, "--leader-elect=false")
	var pods []runtime.Object
	for _, pod := range []*corev1.Pod{guest, member, stray} {
		// It spares a pod with no owner.
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "App", Name: pod.Name, UID: "app"}}
		pods = append(pods, pod)
	}
	c.Create(t, pods...)
	wantToleration(t, c, guest, controlPlaneRole+":NoSchedule")
	wantToleration(t, c, member, "dedicated=search:NoSchedule")

	descheduler := harness.Spawn(t, harness.Program(t, "tools/descheduler"), nil,
		"--kubeconfig="+c.Kubeconfig, "--policy-config-file="+defaultPolicy(t, c), "--secure-port=0")
	if code := descheduler.Wait(t); code != 0 {
		t.Fatalf("the descheduler exited with %d", code)
	}
	for _, pod := range []*corev1.Pod{guest, member, stray} {
		stored, err := c.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if evicted := err != nil || stored.DeletionTimestamp != nil; evicted != (pod == stray) {
			t.Errorf("pod %s: evicted is %t (%v)", pod.Name, evicted, err)
		}
	}
}
