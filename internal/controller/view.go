package controller

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/controller/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// view is what the controller could read and write at the last refresh. It is immutable.
type view struct {
	// mutating is set where MutatingAdmissionPolicy is served as v1.
	mutating bool
	// noCRD is set once the CRD has been absent for long enough to conclude that there are no pools.
	noCRD   bool
	missing rights
	// owners own the namespace opt-in policy.
	owners []metav1.OwnerReference

	// reader shares its objects with the cache: copy one before changing it.
	reader    client.Reader
	informers map[*kind]cache.Informer
}

func (v *view) allowed(r right) bool {
	return !slices.Contains(v.missing, r)
}

// policyKinds returns the kinds of policy and binding that the server has.
func (v *view) policyKinds() []*kind {
	if v.mutating {
		return policyKinds
	}
	return validatingKinds
}

// synced reports whether the cache holds every object of the kind.
func (v *view) synced(k *kind) bool {
	return v.informers[k] != nil && v.informers[k].HasSynced()
}

// loading reports whether the cache is still filling with the kind.
func (v *view) loading(k *kind) bool {
	return v.informers[k] != nil && !v.informers[k].HasSynced()
}

// pools returns every pool. If known is false the list may be incomplete, so callers must not remove anything.
func (v *view) pools(ctx context.Context) (all []*admission.Pool, known bool, err error) {
	if !v.synced(poolKind) {
		return nil, v.noCRD, nil
	}
	stored, err := list[*storedPool](ctx, v, poolKind)
	objects := make([]*v1alpha1.DedicatedPool, len(stored))
	for i, pool := range stored {
		objects[i] = pool.typed()
	}
	return admission.Compile(objects), err == nil, err
}

// list returns the objects of a kind, or none if its informer has not synced.
func list[T client.Object](ctx context.Context, v *view, k *kind, opts ...client.ListOption) ([]T, error) {
	if !v.synced(k) {
		return nil, nil
	}
	into := k.list.DeepCopyObject().(client.ObjectList)
	if err := v.reader.List(ctx, into, opts...); err != nil {
		return nil, err
	}
	var objects []T
	err := meta.EachListItem(into, func(object runtime.Object) error {
		objects = append(objects, object.(T))
		return nil
	})
	return objects, err
}
