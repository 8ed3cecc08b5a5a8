package workload

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
)

// Recreated is Replacement with the resources of the pod's template, since a new pod does not inherit a resize.
// Containers that admission added keep their own.
func Recreated(state *cluster.State, pod *v1.Pod) *v1.Pod {
	pod = Replacement(pod)
	controller := Controller(state, pod)
	if controller == nil {
		return pod
	}
	revert(pod, Template(controller))
	objectfile.Default(pod)
	admit.SetDefaultLimits(state, pod)
	return pod
}

// revert takes off a pod what it has gained since it was made from a template: a resize, and what Berth wrote with its binding.
func revert(pod *v1.Pod, template *v1.PodTemplateSpec) {
	pod.Spec.Tolerations = rules.OwnTolerations(pod)
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "berth.dev/") && !metav1.HasAnnotation(template.ObjectMeta, key)
	})
	spec := template.Spec.DeepCopy()
	written := slices.Concat(spec.InitContainers, spec.Containers)
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i, container := range containers {
			if j := slices.IndexFunc(written, func(c v1.Container) bool { return c.Name == container.Name }); j >= 0 {
				containers[i].Resources = written[j].Resources
			}
		}
	}
	pod.Spec.Resources = spec.Resources
}
