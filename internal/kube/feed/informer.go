// Package feed reads what a program can do without: a resource whose CRD may come and go, or that it may have no right to. It is
// the one place that decides whether an API or a right is missing.
package feed

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/internal/kube"
)

// Informer is an informer whose objects are handed to it, and which calls its handlers before Change returns. On a live cluster a
// follower hands them over, and in a simulation the simulator does. Add every handler before it starts.
type Informer struct {
	// SharedIndexInformer lends its indexer, and never runs.
	cache.SharedIndexInformer
	run      func(context.Context)
	handlers []cache.ResourceEventHandler
	// onStatus is called when Err changes.
	onStatus []func()
	err      atomic.Pointer[error]
	// answered is closed by release, once there is a first answer, good or bad.
	answered chan struct{}
	release  func()
}

// NewInformer returns an Informer that is empty, and counts as synced.
func NewInformer(example kube.Object) *Informer {
	i := newInformer(example)
	i.release()
	return i
}

func newInformer(example kube.Object) *Informer {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	i := &Informer{SharedIndexInformer: cache.NewSharedIndexInformer(&cache.ListWatch{}, example, 0, indexers), run: func(context.Context) {}, answered: make(chan struct{})}
	i.release = sync.OnceFunc(func() { close(i.answered) })
	i.err.Store(new(error))
	return i
}

// Register returns the factory's informer for the example's type. If it has none yet, that is a new Informer which only calls run,
// if run is set.
func Register(factory informers.SharedInformerFactory, example kube.Object, run func(context.Context)) *Informer {
	return factory.InformerFor(example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		i := NewInformer(example)
		if run != nil {
			i.run = run
		}
		return i
	}).(*Informer)
}

// Err says why the objects may be incomplete, or returns nil. They are then the last that were known.
func (i *Informer) Err() error { return *i.err.Load() }

// setErr reports whether the error is news.
func (i *Informer) setErr(err error) bool {
	last := *i.err.Swap(&err)
	if (last == nil) == (err == nil) && (err == nil || err.Error() == last.Error()) {
		return false
	}
	for _, changed := range i.onStatus {
		changed()
	}
	return true
}

// Change replaces one object with another. Either may be nil.
func (i *Informer) Change(before, after kube.Object) {
	// The indexer fails only on what has no metadata.
	if after != nil {
		_ = i.GetIndexer().Update(after)
	} else {
		_ = i.GetIndexer().Delete(before)
	}
	for _, handler := range i.handlers {
		switch {
		case after == nil:
			handler.OnDelete(before)
		case before == nil:
			handler.OnAdd(after, false)
		default:
			handler.OnUpdate(before, after)
		}
	}
}

// Put is Change from the object of the same name, if there is one. An object that is unchanged calls no handler.
func (i *Informer) Put(object kube.Object) {
	stored, _, _ := i.GetIndexer().Get(object)
	if before, _ := stored.(kube.Object); !reflect.DeepEqual(before, object) {
		i.Change(before, object)
	}
}

// The rest implements cache.SharedIndexInformer. The Informer is its handlers' registration too, since they are never behind it.

func (i *Informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handlers = append(i.handlers, handler)
	return i, nil
}

func (i *Informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *Informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *Informer) RunWithContext(ctx context.Context)  { i.run(ctx) }
func (i *Informer) HasSynced() bool                     { return cache.IsDone(i) }
func (i *Informer) HasSyncedChecker() cache.DoneChecker { return i }
func (i *Informer) Done() <-chan struct{}               { return i.answered }
func (i *Informer) Name() string                        { return "feed" }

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
