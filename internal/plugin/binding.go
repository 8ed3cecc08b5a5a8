package plugin

import (
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
)

const bindingKey fwk.StateKey = "berth.dev/binding"

// bindingAnnotations is replaced and never changed.
type bindingAnnotations map[string]string

func (b bindingAnnotations) Clone() fwk.StateData { return b }

// AnnotateBinding has the pod annotated in the write that binds it.
func AnnotateBinding(state fwk.CycleState, key, value string) {
	state.Write(bindingKey, bindingAnnotations(labels.Merge(BindingAnnotations(state), labels.Set{key: value})))
}

// BindingAnnotations returns what AnnotateBinding was given.
func BindingAnnotations(state fwk.CycleState) map[string]string {
	data, _ := state.Read(bindingKey) // Most pods have none.
	annotations, _ := data.(bindingAnnotations)
	return annotations
}
