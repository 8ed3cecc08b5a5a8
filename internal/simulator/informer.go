package simulator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/internal/simulator/cluster"
)

// informer is fed by hand, and calls its handlers before it returns. So the scheduler's own handlers fill its
// caches, and have done so by the next question.
type informer struct {
	cache.SharedIndexInformer
	handlers []cache.ResourceEventHandler
}

func newInformer(example cluster.Object) *informer {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	return &informer{SharedIndexInformer: cache.NewSharedIndexInformer(&cache.ListWatch{}, example, 0, indexers)}
}

func (i *informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	i.handlers = append(i.handlers, handler)
	return synced{}, nil
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, _ cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (*informer) RunWithContext(context.Context) {}

func (*informer) HasSynced() bool { return true }

func (*informer) HasSyncedChecker() cache.DoneChecker { return synced{} }

// change replaces one object with another. Either may be nil.
func (i *informer) change(before, after cluster.Object) {
	// The indexer fails only on what has no metadata.
	switch {
	case after != nil:
		_ = i.GetIndexer().Update(after)
	case before != nil:
		_ = i.GetIndexer().Delete(before)
	}
	for _, handler := range i.handlers {
		switch {
		case before != nil && after != nil:
			handler.OnUpdate(before, after)
		case after != nil:
			handler.OnAdd(after, false)
		case before != nil:
			handler.OnDelete(before)
		}
	}
}

// checkFilled fails if a plugin has asked for an informer that is not fed, which would look empty to it.
func checkFilled(factory informers.SharedInformerFactory) error {
	// The factory reports only on informers that have started. With their context done, they stop at once.
	stopped, stop := context.WithCancel(context.Background())
	stop()
	factory.StartWithContext(stopped)
	for goType, filled := range factory.WaitForCacheSync(stopped.Done()) {
		if !filled {
			return fmt.Errorf("the scheduler reads %s objects, which kubectl berth does not load: add them to cluster.Kinds, or to the plugin's Inputs", goType.Elem().Name())
		}
	}
	return nil
}

type synced struct{}

func (synced) HasSynced() bool                       { return true }
func (s synced) HasSyncedChecker() cache.DoneChecker { return s }
func (synced) Name() string                          { return "offline" }

func (synced) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// unplugged is the transport of the scheduler's client. Whatever a plugin tries, nothing leaves the process.
type unplugged struct{}

func (unplugged) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the offline scheduler has no API server")
}

func unpluggedClient() (kubernetes.Interface, error) {
	return kubernetes.NewForConfig(&rest.Config{Host: "offline.invalid", Transport: unplugged{}})
}
