package kube

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Object is a pointer to an API type.
type Object interface {
	metav1.Object
	runtime.Object
}

// Kind is a kind of object that bears on scheduling.
type Kind struct {
	Example    Object
	APIVersion string
	Name       string
	Resource   string
	Namespaced bool
	// Loss is what a report lacks when the kind can't be read. With none, no report is possible.
	Loss string
	// FieldSelector leaves out the objects that no rule needs.
	FieldSelector string
}

// GroupVersionKind returns the kind's full name.
func (k *Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Name)
}

// GroupVersionResource returns the full name of the kind's resource.
func (k *Kind) GroupVersionResource() schema.GroupVersionResource {
	return k.GroupVersionKind().GroupVersion().WithResource(k.Resource)
}

// String returns the resource as RBAC names it, such as "pods" or "deployments.apps".
func (k *Kind) String() string {
	return k.GroupVersionResource().GroupResource().String()
}

// Names returns the objects' names.
func Names[T Object](objects []T) []string { return text.Map(objects, T.GetName) }

// FullNames returns the objects' names as namespace/name.
func FullNames[T Object](objects []T) []string {
	return text.Map(objects, func(object T) string { return path.Join(object.GetNamespace(), object.GetName()) })
}

// PoolKind is DedicatedPool.
var PoolKind = &Kind{
	Example: &v1alpha1.DedicatedPool{}, APIVersion: v1alpha1.GroupVersion.String(), Name: "DedicatedPool", Resource: "dedicatedpools",
	Loss: "only pools formed by taints are counted",
}

// ByName orders objects by namespace and name.
func ByName[T Object](a, b T) int {
	if order := strings.Compare(a.GetNamespace(), b.GetNamespace()); order != 0 {
		return order
	}
	return strings.Compare(a.GetName(), b.GetName())
}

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
