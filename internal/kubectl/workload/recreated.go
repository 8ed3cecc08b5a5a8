package workload

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/kubectl/cluster"
)

// Recreated is Replacement with the resources of the pod's template, since a new pod does not inherit a resize.
// Containers that admission added keep their own.
func Recreated(state *cluster.State, pod *v1.Pod) *v1.Pod {
	pod = Replacement(pod)
	controller := Controller(state, pod)
	if controller == nil {
		return pod
	}
	// What Berth wrote with the binding does not carry over.
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "berth.dev/") && !metav1.HasAnnotation(Template(controller).ObjectMeta, key)
	})
	template := Template(controller).Spec.DeepCopy()
	written := slices.Concat(template.InitContainers, template.Containers)
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, container := range containers {
			if j := slices.IndexFunc(written, func(c v1.Container) bool { return c.Name == container.Name }); j >= 0 {
				containers[i].Resources = written[j].Resources
			}
		}
	}
	pod.Spec.Resources = template.Resources
	objectfile.Default(pod)
	for _, limits := range cluster.Where(state, func(limits *v1.LimitRange) bool { return limits.Namespace == pod.Namespace }) {
		applyLimitRange(state, pod, limits)
	}
	return pod
}
