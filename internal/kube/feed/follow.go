package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/kube"
)

const (
	servedInterval = 5 * time.Second
	// A CRD that is missing or unreadable is looked at this many times as often, since pods are placed or held on the answer.
	absentFactor = 5
	probeTimeout = 10 * time.Second
	// The first pods wait out a server's failures for startGrace, and a load for slowLoad. Then they get an error.
	startGrace = 10 * time.Second
	slowLoad   = time.Minute

	// A server that is starting answers 403 and 404 for a while. A ready one is believed once it has refused
	// refusalsBeforeForbidden probes in a row, and any is once it has given the same answer to probesBeforeCertain.
	refusalsBeforeForbidden = 3
	probesBeforeCertain     = 30
)

// ErrForbidden is in the error of a resource that may not be read. Any other error may pass.
var ErrForbidden = errors.New("not allowed to read")

// follower keeps a store in step with a resource whose CRD may come and go. No single failed answer makes it drop an
// object, or take the resource for absent.
type follower[Item, Value any] struct {
	Source[Item, Value]
	store     *store[Item, Value]
	config    *rest.Config
	discovery *discovery.DiscoveryClient
	// watch is nil while the resource is absent or unreadable.
	watch *watch
	// misses and refusals count the probes in a row that were answered 404 and 403.
	misses, refusals int
	// absent is set while the server is known to lack the resource.
	absent bool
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
	from.Interval = cmp.Or(from.Interval, servedInterval)
	f := &follower[Item, Value]{Source: from, config: config, discovery: client}
	f.store = newStore(from.Collect, changed, f.notLoaded())
	go f.run(ctx)
	return f.store, nil
}

func (f *follower[Item, Value]) notLoaded() error {
	return fmt.Errorf("%s are not loaded yet", f.Kind.String())
}

func (f *follower[Item, Value]) run(ctx context.Context) {
	defer f.store.release()
	for began := time.Now(); ctx.Err() == nil; {
		f.step(ctx)
		// Probes go on during a load, which would never end if the CRD or the right to read it had just gone.
		if f.watch != nil && !f.watch.loaded && !f.catchUp(ctx) {
			continue
		}
		if err := f.store.lastErr(); err == nil || errors.Is(err, ErrForbidden) || time.Since(began) >= startGrace {
			f.store.release()
		}
		interval := f.Interval / absentFactor
		if f.watch != nil && f.misses+f.refusals == 0 {
			interval = f.Interval
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}

func (f *follower[Item, Value]) step(ctx context.Context) {
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	served, err := f.probe(probing)
	f.misses, f.refusals = streak(f.misses, !served && err == nil), streak(f.refusals, apierrors.IsForbidden(err))
	f.absent = f.absent && !served
	switch {
	case ctx.Err() != nil:
	case f.refusals >= probesBeforeCertain, f.refusals >= refusalsBeforeForbidden && f.serverReady(probing):
		// The objects stay, since a rule that rests on the last ones known is closer than one that rests on none.
		f.report(ctx, fmt.Errorf("%w %s: grant get, list and watch on it: %w", ErrForbidden, f.Kind.String(), err))
		f.stop()
	case err != nil:
		// A server that is briefly away changes nothing that is known.
		if f.watch == nil && !f.absent && !errors.Is(f.store.lastErr(), ErrForbidden) {
			f.report(ctx, fmt.Errorf("looking for %s: %w", f.Kind.String(), err))
		}
	case served:
		if f.watch == nil {
			f.load(ctx)
		}
	// Deleting a CRD deletes its objects first, so a miss while there are some is more likely the server's.
	case f.absent, f.misses >= probesBeforeCertain, f.store.size() == 0 && f.confirmAbsent(probing):
		f.stop()
		f.store.removeIf(func(string, Item) bool { return true })
		f.report(ctx, nil)
		if !f.absent {
			klog.FromContext(ctx).Info("Waiting for a CRD, with no objects until it is installed", "resource", f.Kind.String())
		}
		f.absent = true
	}
}

func streak(length int, goesOn bool) int {
	if goesOn {
		return length + 1
	}
	return 0
}

// probe reports whether the resource is served, and fails if it may not be listed.
func (f *follower[Item, Value]) probe(ctx context.Context) (bool, error) {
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

// confirmAbsent asks a ready server for a list that lacks the resource, since a proxy can answer 404 too.
func (f *follower[Item, Value]) confirmAbsent(ctx context.Context) bool {
	var groups metav1.APIGroupList
	if !f.serverReady(ctx) || f.discovery.RESTClient().Get().AbsPath("/apis").Do(ctx).Into(&groups) != nil || len(groups.Groups) == 0 {
		return false
	}
	if !slices.Contains(metav1.ExtractGroupVersions(&groups), f.Kind.APIVersion) {
		return true
	}
	resources, err := f.discovery.ServerResourcesForGroupVersionWithContext(ctx, f.Kind.APIVersion)
	return err == nil && !slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Name == f.Kind.Resource })
}

func (f *follower[Item, Value]) serverReady(ctx context.Context) bool {
	return f.discovery.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
}

// load starts a watch, and marks the store incomplete until catchUp sees the watch through.
func (f *follower[Item, Value]) load(ctx context.Context) {
	f.store.setErr(f.notLoaded())
	put := func(stored *Object) { f.store.put(stored.Name, f.Parse(stored)) }
	var err error
	if f.watch, err = startWatch(ctx, f.config, f.Kind.GroupVersionKind(), put, f.store.remove); err != nil {
		f.report(ctx, fmt.Errorf("loading %s: %w", f.Kind.String(), err))
	}
}

// catchUp waits for the watch to load, though no longer than until the next probe is due.
func (f *follower[Item, Value]) catchUp(ctx context.Context) bool {
	switch {
	case f.watch.await(ctx, f.Interval/absentFactor):
		// What an earlier watch left may have been deleted since.
		f.watch.withNames(func(live sets.Set[string]) {
			f.store.removeIf(func(name string, _ Item) bool { return !live.Has(name) })
		})
		klog.FromContext(ctx).Info("Following a custom resource", "resource", f.Kind.String(), "objects", f.store.size())
		f.report(ctx, nil)
		return true
	case time.Since(f.watch.began) >= slowLoad:
		f.report(ctx, fmt.Errorf("%s have not loaded in %s", f.Kind.String(), slowLoad))
		f.store.release()
	}
	return false
}

func (f *follower[Item, Value]) stop() {
	if f.watch != nil {
		f.watch.stop()
		f.watch = nil
	}
}

func (f *follower[Item, Value]) report(ctx context.Context, err error) {
	if f.store.setErr(err) && err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Can't read a custom resource", "resource", f.Kind.String())
	}
}
