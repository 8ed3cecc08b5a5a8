package controller

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/text"
)

// view is what the controller could read and write at the last refresh. It is immutable.
type view struct {
	// mutating is set where MutatingAdmissionPolicy is served as v1.
	mutating bool
	missing  rights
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

// equal reports whether a loop would act the same on both views.
func (v *view) equal(other *view) bool {
	return v.mutating == other.mutating && slices.Equal(v.missing, other.missing) &&
		slices.Equal(v.owners, other.owners) && maps.Equal(v.informers, other.informers) && v.reader == other.reader
}

// lacksSomeOf reports whether the other view has an API, a right or an owner that this one does not.
func (v *view) lacksSomeOf(other *view) bool {
	return other.mutating && !v.mutating || slices.ContainsFunc(v.missing, other.allowed) || other.owners != nil && v.owners == nil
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
	objects, err := meta.ExtractList(into)
	return text.Map(objects, func(object runtime.Object) T { return object.(T) }), err
}
