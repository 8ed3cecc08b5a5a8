package plugin

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/client-go/informers"
	fwk "k8s.io/kube-scheduler/framework"
)

// The informer factory is the one thing that the framework gives to every profile of a scheduler.
type sharedKey struct {
	factory informers.SharedInformerFactory
	goType  reflect.Type
}

var shared sync.Map

// Shared returns the scheduler's one T, for all its plugins and profiles. It is kept until ctx ends.
func Shared[T any](ctx context.Context, handle fwk.Handle, build func() T) T {
	key := sharedKey{handle.SharedInformerFactory(), reflect.TypeFor[T]()}
	get, found := shared.LoadOrStore(key, sync.OnceValue(build))
	if !found {
		context.AfterFunc(ctx, func() { shared.Delete(key) })
	}
	return get.(func() T)()
}

func sharedNow[T any](handle fwk.Handle) (value T, found bool) {
	get, found := shared.Load(sharedKey{handle.SharedInformerFactory(), reflect.TypeFor[T]()})
	if found {
		value = get.(func() T)()
	}
	return value, found
}
