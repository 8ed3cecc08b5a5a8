package feed

import (
	"maps"
	"sync"

	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/internal/kube"
)

// Feed is a value that is made from all of an Informer's objects, and kept up to date.
type Feed[Value any] struct {
	// Changed gets a signal after each change to the objects or to the error. Signals that have not been taken merge.
	Changed  chan struct{}
	informer *Informer
	collect  func() Value

	mu    sync.Mutex
	value Value
	fresh bool
}

// Of returns a Feed that parses each cluster-scoped object once, and collects the results when they are asked for.
func Of[Object kube.Object, Item, Value any](informer *Informer, parse func(Object) Item, collect func(byName map[string]Item) Value) *Feed[Value] {
	items := map[string]Item{}
	f := &Feed[Value]{Changed: make(chan struct{}, 1), informer: informer, collect: func() Value { return collect(maps.Clone(items)) }}
	edit := func(object Object, deleted bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if delete(items, object.GetName()); !deleted {
			items[object.GetName()] = parse(object)
		}
		f.fresh = false
		f.Signal()
	}
	informer.onStatus = append(informer.onStatus, f.Signal)
	informer.handlers = append(informer.handlers, cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { edit(object.(Object), false) },
		UpdateFunc: func(_, object any) { edit(object.(Object), false) },
		DeleteFunc: func(object any) { edit(object.(Object), true) },
	})
	return f
}

// Signal sends on Changed, and never blocks.
func (f *Feed[Value]) Signal() {
	select {
	case f.Changed <- struct{}{}:
	default:
	}
}

// Current returns the latest value, which the caller must not change. With an error, the value may be incomplete.
func (f *Feed[Value]) Current() (Value, error) {
	err := f.informer.Err() // The error ends only after the objects have come, so it is read first.
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.fresh {
		f.value, f.fresh = f.collect(), true
	}
	return f.value, err
}
