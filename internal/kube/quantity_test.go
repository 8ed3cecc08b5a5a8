package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestClampPod(t *testing.T) {
	places := map[string]func(*corev1.Pod) *corev1.ResourceList{
		"request":               func(p *corev1.Pod) *corev1.ResourceList { return &p.Spec.Containers[0].Resources.Requests },
		"limit":                 func(p *corev1.Pod) *corev1.ResourceList { return &p.Spec.Containers[0].Resources.Limits },
		"init container":        func(p *corev1.Pod) *corev1.ResourceList { return &p.Spec.InitContainers[0].Resources.Limits },
		"pod level":             func(p *corev1.Pod) *corev1.ResourceList { return &p.Spec.Resources.Limits },
		"overhead":              func(p *corev1.Pod) *corev1.ResourceList { return &p.Spec.Overhead },
		"container status":      func(p *corev1.Pod) *corev1.ResourceList { return &p.Status.ContainerStatuses[0].Resources.Limits },
		"init container status": func(p *corev1.Pod) *corev1.ResourceList { return &p.Status.InitContainerStatuses[0].AllocatedResources },
		"pod status":            func(p *corev1.Pod) *corev1.ResourceList { return &p.Status.Resources.Limits },
		"pod allocation":        func(p *corev1.Pod) *corev1.ResourceList { return &p.Status.AllocatedResources },
	}
	for place, list := range places {
		for given, want := range map[string]string{"1Gi": "1Gi", "7Ei": "7Ei", "10E": "1P", "1e10000000": "1P", "-1e10000000": "-1P", "0e10000000": "0"} {
			pod := &corev1.Pod{
				Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1), InitContainers: make([]corev1.Container, 1), Resources: &corev1.ResourceRequirements{}},
				Status: corev1.PodStatus{
					ContainerStatuses:     []corev1.ContainerStatus{{Resources: &corev1.ResourceRequirements{}}},
					InitContainerStatuses: make([]corev1.ContainerStatus, 1), Resources: &corev1.ResourceRequirements{},
				},
			}
			quantity := resource.MustParse(given)
			*list(pod) = corev1.ResourceList{corev1.ResourceMemory: quantity}
			clamped := ClampPod(pod)
			if got := list(clamped).Memory().String(); got != want || (clamped == pod) != (given == want) {
				t.Errorf("%s of %s: got %s, copied: %t; want %s", place, given, got, clamped != pod, want)
			}
			if (*list(pod))[corev1.ResourceMemory] != quantity {
				t.Errorf("%s of %s: the pod given was changed", place, given)
			}
		}
	}
}
