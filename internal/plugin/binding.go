package plugin

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

const bindingKey fwk.StateKey = "berth.dev/binding"

// binding is what plugins ask of a pod's binding. It is replaced and never changed.
type binding struct {
	annotations map[string]string
	resized     *v1.Pod
}

func (b binding) Clone() fwk.StateData { return b }

func bindingOf(state fwk.CycleState) binding {
	data, _ := state.Read(bindingKey) // Most pods have none.
	b, _ := data.(binding)
	return b
}

// AnnotateBinding has the pod annotated in the write that binds it.
func AnnotateBinding(state fwk.CycleState, key, value string) {
	b, annotations := bindingOf(state), map[string]string{}
	maps.Copy(annotations, b.annotations)
	annotations[key] = value
	b.annotations = annotations
	state.Write(bindingKey, b)
}

// BindingAnnotations returns what AnnotateBinding was given.
func BindingAnnotations(state fwk.CycleState) map[string]string { return bindingOf(state).annotations }

// ResizeBeforeBind says that a plugin will turn the pod into this one in PreBind, which is then paced as a binding is.
func ResizeBeforeBind(state fwk.CycleState, resized *v1.Pod) {
	b := bindingOf(state)
	b.resized = resized
	state.Write(bindingKey, b)
}

// Resized returns what ResizeBeforeBind was given, or nil.
func Resized(state fwk.CycleState) *v1.Pod { return bindingOf(state).resized }

// AsBound returns a copy of the pod as it will be on its node, for callers that run no binding. The two share what is equal.
func AsBound(state fwk.CycleState, pod *v1.Pod, node string) *v1.Pod {
	pod = new(*pod)
	pod.Spec.NodeName = node
	if resized := Resized(state); resized != nil {
		pod.Annotations, pod.Spec.Resources = resized.Annotations, resized.Spec.Resources
		pod.Spec.InitContainers, pod.Spec.Containers = resized.Spec.InitContainers, resized.Spec.Containers
	}
	return pod
}
