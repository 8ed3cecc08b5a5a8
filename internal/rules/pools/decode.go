package pools

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// MalformedAnnotation says why a decoded pool's spec has the wrong shape, and makes the pool compile as Broken. It
// is on the object so that a snapshot keeps it, and is never written to a server.
const MalformedAnnotation = "berth.dev/malformed-spec"

// Decode reads a pool as an API server sent it. It never fails, since one pool that was stored under a looser schema
// must not hide the others. Such a pool compiles as Broken, and still selects its nodes if that much can be read.
func Decode(data json.RawMessage) *v1alpha1.DedicatedPool {
	stored := decodeOrZero[struct {
		Metadata     metav1.ObjectMeta
		Spec, Status json.RawMessage
	}](data)
	object := &v1alpha1.DedicatedPool{ObjectMeta: stored.Metadata, Status: decodeOrZero[v1alpha1.DedicatedPoolStatus](stored.Status)}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("DedicatedPool"))
	object.ManagedFields = nil
	delete(object.Annotations, MalformedAnnotation)
	decodeSpec(object, stored.Spec)
	return object
}

func decodeSpec(into *v1alpha1.DedicatedPool, spec json.RawMessage) {
	err := json.Unmarshal(spec, &into.Spec)
	if err == nil {
		return
	}
	// Only what keeps the pool's nodes closed is rescued. Half of a member's selector would match too much.
	parts := decodeOrZero[struct{ NodeSelector, Taint, Enforcement json.RawMessage }](spec)
	into.Spec = v1alpha1.DedicatedPoolSpec{
		NodeSelector: decodeOrZero[v1alpha1.Selector](parts.NodeSelector),
		Taint:        decodeOrZero[*v1alpha1.Taint](parts.Taint),
		Enforcement:  decodeOrZero[v1alpha1.Enforcement](parts.Enforcement),
	}
	cause := "spec: " + err.Error()
	if misfit, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		cause = fmt.Sprintf("%s: wrong type: found %s", strings.TrimSuffix("spec."+misfit.Field, "."), misfit.Value)
	}
	metav1.SetMetaDataAnnotation(&into.ObjectMeta, MalformedAnnotation, cause)
}

// decodeOrZero returns all of a value or none of it.
func decodeOrZero[T any](data json.RawMessage) T {
	var value, none T
	if json.Unmarshal(data, &value) != nil {
		return none
	}
	return value
}
