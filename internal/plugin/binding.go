package plugin

import (
	"maps"

	fwk "k8s.io/kube-scheduler/framework"
)

const bindingKey fwk.StateKey = "berth.dev/binding"

// binding is what plugins ask of a pod's binding. It is replaced and never changed.
type binding struct {
	annotations map[string]string
	writesFirst bool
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

// MarkWritesBeforeBind says that a plugin will write to the API server in PreBind, which is then paced as a binding is.
func MarkWritesBeforeBind(state fwk.CycleState) {
	b := bindingOf(state)
	b.writesFirst = true
	state.Write(bindingKey, b)
}

// WritesBeforeBind reports whether MarkWritesBeforeBind was called.
func WritesBeforeBind(state fwk.CycleState) bool { return bindingOf(state).writesFirst }
