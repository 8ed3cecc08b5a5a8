package feed

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/kube"
)

const (
	// A CRD that is missing or unreadable is looked at often, since pods are placed or held on the answer.
	absentInterval = time.Second
	servedInterval = 5 * time.Second
	probeTimeout   = 10 * time.Second
	// slowLoad is how long the first pods wait for a resource to load, before they are told that it has not.
	slowLoad = time.Minute
	// missesBeforeAbsent is how many probes in a row must miss a CRD that still had objects. Deleting a CRD deletes its
	// objects first, so a miss without that is more likely a server that is starting.
	missesBeforeAbsent = 30
)

// follower keeps a store in step with a resource whose CRD may come and go.
type follower[Item, Value any] struct {
	Source[Item, Value]
	store     *store[Item, Value]
	config    *rest.Config
	discovery *discovery.DiscoveryClient
	// watch is nil while the resource is absent or unreadable.
	watch  *watch
	misses int
	// answered is set once the server has said whether it has the resource.
	answered bool
}

var routeLogs = sync.OnceFunc(func() { ctrllog.SetLogger(klog.Background()) })

func follow[Item, Value any](ctx context.Context, config *rest.Config, changed func(), from Source[Item, Value]) (Feed[Value], error) {
	routeLogs()
	config = rest.CopyConfig(config)
	// The scheduler asks for protobuf, which custom resources don't speak.
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", from.Kind, err)
	}
	f := &follower[Item, Value]{Source: from, config: config, discovery: client}
	f.store = newStore(from.Collect, changed, f.notLoaded())
	go f.run(ctx)
	return f.store, nil
}

func (f *follower[Item, Value]) notLoaded() error {
	return fmt.Errorf("%s are not loaded yet", f.Kind.String())
}

func (f *follower[Item, Value]) run(ctx context.Context) {
	for ctx.Err() == nil {
		f.step(ctx)
		// Probes go on during a load, which would never end if the CRD or the right to read it had just gone.
		if f.watch != nil && !f.watch.loaded && !f.catchUp(ctx) {
			continue
		}
		f.store.release()
		interval := absentInterval
		if f.watch != nil && f.misses == 0 {
			interval = servedInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
	f.store.release()
}

func (f *follower[Item, Value]) step(ctx context.Context) {
	served, err := f.probe(ctx)
	switch {
	case ctx.Err() != nil:
	case apierrors.IsForbidden(err):
		f.forget(ctx, fmt.Errorf("not allowed to read %s: grant get, list and watch on it: %w", f.Kind.String(), err))
	case err != nil:
		// A server that is briefly away changes nothing that is known. But nothing is known before a first answer,
		// nor of the objects of a CRD that has just come.
		if f.watch == nil && (served || !f.answered) {
			f.report(ctx, fmt.Errorf("looking for %s: %w", f.Kind.String(), err))
		}
	case !served:
		f.misses++
		if f.store.size() == 0 || f.misses >= missesBeforeAbsent {
			f.forget(ctx, nil)
		}
	default:
		f.misses = 0
		if f.watch == nil {
			f.load(ctx)
		}
	}
	f.answered = f.answered || err == nil
}

// probe reports whether the resource is served, and fails if it may not be listed.
func (f *follower[Item, Value]) probe(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Discovery comes first, because RBAC answers 403 for a resource that does not exist as well.
	served, err := kube.Serves(ctx, f.discovery, f.Kind.GroupVersionResource())
	if !served {
		return false, err
	}
	err = f.discovery.RESTClient().Get().AbsPath("/apis", f.Kind.APIVersion, f.Kind.Resource).Param("limit", "1").Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return true, err
}

// load starts a watch, and marks the store incomplete until catchUp sees the watch through.
func (f *follower[Item, Value]) load(ctx context.Context) {
	f.store.setErr(f.notLoaded())
	put := func(stored *object) { f.store.put(stored.Name, f.Parse(stored.Name, stored.Spec)) }
	var err error
	if f.watch, err = startWatch(ctx, f.config, f.Kind.GroupVersionKind(), put, f.store.remove); err != nil {
		f.forget(ctx, fmt.Errorf("loading %s: %w", f.Kind.String(), err))
	}
}

// catchUp waits for the watch to load, though no longer than until the next probe is due.
func (f *follower[Item, Value]) catchUp(ctx context.Context) bool {
	switch {
	case f.watch.await(ctx, absentInterval):
		klog.FromContext(ctx).Info("Following a custom resource", "resource", f.Kind.String(), "objects", f.store.size())
		f.report(ctx, nil)
		return true
	case time.Since(f.watch.began) >= slowLoad:
		f.report(ctx, fmt.Errorf("%s have not loaded in %s", f.Kind.String(), slowLoad))
		f.store.release()
	}
	return false
}

// forget ends the watch and drops its objects. The error is set first, so that no cycle sees an empty, healthy store.
func (f *follower[Item, Value]) forget(ctx context.Context, err error) {
	f.report(ctx, err)
	if f.watch != nil {
		f.watch.stop()
		f.watch = nil
	}
	f.store.removeIf(func(string, Item) bool { return true })
}

func (f *follower[Item, Value]) report(ctx context.Context, err error) {
	if f.store.setErr(err) && err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Can't read a custom resource", "resource", f.Kind.String())
	}
}
