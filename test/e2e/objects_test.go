// Package e2e tests the built programs and the chart together. Run it with `make e2e`.
package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/e2e/harness"
)

const (
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	// withoutOwnPods keeps the release's pods from taking room that a test counts on.
	withoutOwnPods = "nodeSelector: {no-such: node}\n"
)

func workerNode(name, cpu string, labels map[string]string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{Capacity: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse("32Gi"),
		}},
	}
}

func masterNode(name, cpu string) *corev1.Node {
	node := workerNode(name, cpu, map[string]string{controlPlaneRole: ""})
	node.Spec.Taints = []corev1.Taint{{Key: controlPlaneRole, Effect: corev1.TaintEffectNoSchedule}}
	return node
}

func berthPod(namespace, name, cpu string) *corev1.Pod {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse("64Mi")}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			SchedulerName: "berth",
			Containers:    []corev1.Container{{Name: "app", Image: "app", Resources: corev1.ResourceRequirements{Requests: requests}}},
		},
	}
}

// poolFor gives the nodes labelled pool=name to the namespace of that name.
func poolFor(name string) *v1alpha1.DedicatedPool {
	type labels = map[string]v1alpha1.LabelValue
	value := v1alpha1.LabelValue(name)
	return &v1alpha1.DedicatedPool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha1.DedicatedPoolSpec{
			NodeSelector: v1alpha1.Selector{MatchLabels: labels{"pool": value}},
			Members:      []v1alpha1.Member{{NamespaceSelector: &v1alpha1.Selector{MatchLabels: labels{corev1.LabelMetadataName: value}}}},
		},
	}
}

func wantPodOn(t *testing.T, c *harness.Cluster, pod *corev1.Pod, node string) {
	t.Helper()
	var got string
	harness.Eventually(t, func() error {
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
	harness.Must(t, err)
	return output
}
