package feed

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	pluginutil "sigs.k8s.io/scheduler-plugins/pkg/util"
)

// watch is an informer on one custom resource.
type watch struct {
	began  time.Time
	synced toolscache.InformerSynced
	// loaded is set once await has seen every object delivered.
	loaded bool

	// mu keeps a handler that is still running from writing after stop has returned.
	mu     sync.Mutex
	cancel context.CancelFunc
	names  sets.Set[string]
}

// startWatch hands each object to put, and the name of each deleted one to remove, until the watch is stopped.
func startWatch(ctx context.Context, config *rest.Config, kind schema.GroupVersionKind, put func(*Object), remove func(name string)) (_ *watch, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	w := &watch{began: time.Now(), cancel: cancel, names: sets.New[string]()}
	handle := func(obj any, deleted bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
			obj = tombstone.Obj
		}
		switch stored, ok := obj.(*Object); {
		case !ok || ctx.Err() != nil:
		case deleted:
			w.names.Delete(stored.Name)
			remove(stored.Name)
		default:
			w.names.Insert(stored.Name)
			put(stored)
		}
	}

	_, reader, err := pluginutil.NewClientWithCachedReader(ctx, config, schemeFor(kind))
	if err != nil {
		return nil, err
	}
	informer, err := reader.GetInformer(ctx, &Object{}, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { handle(obj, false) },
		UpdateFunc: func(_, obj any) { handle(obj, false) },
		DeleteFunc: func(obj any) { handle(obj, true) },
	})
	if err != nil {
		return nil, err
	}
	w.synced = registration.HasSynced
	return w, nil
}

// await reports whether every object has been delivered, and waits up to limit for that.
func (w *watch) await(ctx context.Context, limit time.Duration) bool {
	waiting, done := context.WithTimeout(ctx, limit)
	defer done()
	// The handlers of a watch that was cancelled drop what they are given.
	w.loaded = toolscache.WaitForCacheSync(waiting.Done(), w.synced) && ctx.Err() == nil
	return w.loaded
}

// withNames calls use with the names of the objects that exist, and delivers nothing meanwhile.
func (w *watch) withNames(use func(sets.Set[string])) {
	w.mu.Lock()
	defer w.mu.Unlock()
	use(w.names)
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel()
}
