package kube

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CiliumNodeKind is Cilium's name for CiliumNode.
var CiliumNodeKind = schema.GroupVersionKind{Group: "cilium.io", Version: "v2", Kind: "CiliumNode"}

// CiliumNode is a CiliumNode, with its contents still encoded.
type CiliumNode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              json.RawMessage `json:"spec,omitempty"`
	Status            json.RawMessage `json:"status,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (n *CiliumNode) DeepCopyObject() runtime.Object {
	return &CiliumNode{TypeMeta: n.TypeMeta, ObjectMeta: *n.DeepCopy(), Spec: slices.Clone(n.Spec), Status: slices.Clone(n.Status)}
}

// AddCiliumToScheme registers CiliumNode.
func AddCiliumToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypeWithName(CiliumNodeKind, &CiliumNode{})
	return nil
}
