// Package e2e tests the built programs and the chart together. Run it with `make e2e`.
package e2e

import (
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

const (
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	// withoutOwnPods keeps the release's pods from taking room that a test counts on.
	withoutOwnPods = "nodeSelector: {no-such: node}\n"
)

func workerNode(name, cpu string, labels map[string]string) *corev1.Node {
	node := kit.Node(name, cpu, "32Gi").Obj()
	maps.Copy(node.Labels, labels)
	return node
}

func masterNode(name, cpu string) *corev1.Node { return kit.Master(name, cpu, "32Gi").Obj() }

func berthPod(namespace, name, cpu string) *corev1.Pod {
	return kit.Pod(name, cpu, "64Mi").Namespace(namespace).UID("").Obj()
}

// poolFor gives the nodes labelled pool=name to the namespace of that name.
func poolFor(name string) *v1alpha1.DedicatedPool {
	pool := kit.Pool(name, "", "")
	pool.Spec.Members[0].NamespaceSelector = kit.Selector(corev1.LabelMetadataName + "=" + name)
	return pool
}

func wantPodOn(t *testing.T, c *harness.Cluster, pod *corev1.Pod, node string) {
	t.Helper()
	var got string
	expect.Eventually(t, func() error {
		stored, err := c.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		got = stored.Spec.NodeName
		if got == "" {
			return fmt.Errorf("pod %s is not bound: %v", pod.Name, stored.Status.Conditions)
		}
		return nil
	})
	if got != node {
		t.Fatalf("pod %s is on %s, want %s", pod.Name, got, node)
	}
}

func mustKubectl(t *testing.T, c *harness.Cluster, stdin string, args ...string) string {
	t.Helper()
	output, err := c.Kubectl(t, stdin, args...)
	expect.Must(t, err)
	return output
}
