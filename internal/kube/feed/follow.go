package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
)

const (
	// A resource that can't be read is asked for again after shortestPause. While the answer stays the same, that grows to longestPause.
	shortestPause, longestPause = time.Second, 5 * time.Second
	probeTimeout                = 10 * time.Second
	// An Informer counts as synced after startGrace of failures, or slowLoad of loading. Its readers then get an error.
	startGrace, slowLoad = 10 * time.Second, time.Minute
	// A server that is starting answers 403 and 404 for a while. A ready one is believed once it has refused refusalsToBelieve times
	// in a row, and any is once it has given the same answer answersToBeCertain times.
	refusalsToBelieve, answersToBeCertain = 2, 30
)

// ErrForbidden is in the error of a resource that may not be read. Any other error may pass.
var ErrForbidden = errors.New("not allowed to read")

// Source says how to read a resource.
type Source struct {
	*kube.Kind
	// Decode, if set, turns one object's JSON into a value of the example's type. It should drop what its readers don't need.
	Decode func(json.RawMessage) kube.Object
	// MustLoad is for readers that can't act on an error. The Informer then syncs only on a list, or on a refusal that is believed.
	MustLoad bool
}

// For returns the factory's Informer for the resource. If the factory has none yet, it gets one that follows the server.
func (s Source) For(factory informers.SharedInformerFactory, config *rest.Config) *Informer {
	return factory.InformerFor(s.Example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer { return s.Follow(config) }).(*Informer)
}

// Follow returns an Informer that follows the server once it is run. With no config, it stays empty.
func (s Source) Follow(config *rest.Config) *Informer {
	if config == nil {
		return NewInformer(s.Example)
	}
	f := &follower{Source: s, Informer: newInformer(s.Example)}
	f.setErr(fmt.Errorf("%s are not loaded yet", s))
	f.run = func(ctx context.Context) { f.follow(ctx, config) }
	return f.Informer
}

// follower keeps an Informer in step with a server. No single failed answer makes it drop an object, or take the resource for absent.
type follower struct {
	Source
	*Informer
	discovery *discovery.DiscoveryClient
	reflector *cache.Reflector
	// misses and refusals count the tries in a row that were answered 404 and 403.
	misses, refusals int
	// absent is set while the server is known to lack the resource, and listed once the current try has got a list.
	absent, listed bool
}

func (f *follower) follow(ctx context.Context, config *rest.Config) {
	client, err := dynamic.NewForConfig(config)
	if err == nil {
		f.discovery, err = discovery.NewDiscoveryClientForConfig(dynamic.ConfigFor(config))
	}
	if err != nil {
		f.report(ctx, fmt.Errorf("making a client for %s: %w", f.Kind, err))
		return
	}
	resource := client.Resource(f.GroupVersionResource())
	f.reflector = cache.NewNamedReflector(f.String(), listsFirst{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = f.FieldSelector
			return resource.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = f.FieldSelector
			return resource.Watch(ctx, options)
		},
	}}, &unstructured.Unstructured{}, f, 0)

	if !f.MustLoad {
		defer time.AfterFunc(slowLoad, f.release).Stop()
	}
	began := time.Now()
	Poll(ctx, shortestPause, longestPause, nil, func(ctx context.Context) bool {
		doubtful := f.try(ctx)
		if errors.Is(f.Err(), ErrForbidden) || (!f.MustLoad && time.Since(began) >= startGrace) {
			f.release()
		}
		return doubtful || !f.HasSynced()
	})
}

// listsFirst has the reflector list and then watch. A streamed list that is refused would be asked for a second time.
type listsFirst struct{ *cache.ListWatch }

func (listsFirst) IsWatchListSemanticsUnSupported() bool { return true }

// try follows the resource for as long as its watch lasts, which costs no further request. It reports whether to try again soon.
func (f *follower) try(ctx context.Context) bool {
	// Discovery comes first, because RBAC answers 403 for a resource that does not exist as well.
	probing, cancel := context.WithTimeout(ctx, probeTimeout)
	served, err := kube.Serves(probing, f.discovery, f.GroupVersionResource())
	cancel()
	if f.listed = false; served {
		if f.absent {
			f.absent = false
			f.setErr(fmt.Errorf("%s are not loaded yet", f.Kind))
		}
		if err = f.reflector.ListAndWatchWithContext(ctx); apierrors.IsNotFound(err) {
			served, err = false, nil
		}
	}
	f.misses, f.refusals = streak(f.misses, !served && err == nil), streak(f.refusals, !f.listed && apierrors.IsForbidden(err))
	probing, cancel = context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	switch forbidden := errors.Is(f.Err(), ErrForbidden); {
	case f.listed:
		return !apierrors.IsForbidden(err) // With the right to list and not to watch, this polls.
	case ctx.Err() != nil, f.refusals > 0 && forbidden, f.misses > 0 && f.absent:
		return false
	case f.refusals >= answersToBeCertain, f.refusals >= refusalsToBelieve && f.serverReady(probing):
		// The objects stay, since a rule that rests on the last ones known is closer than one that rests on none.
		f.report(ctx, fmt.Errorf("%w %s, so %s: grant get, list and watch on it: %w", ErrForbidden, f.Kind, f.Loss, err))
	case err != nil && f.Err() != nil && !forbidden:
		// An error matters only before the first list. A server that is briefly away changes nothing that is known.
		f.report(ctx, fmt.Errorf("looking for %s: %w", f.Kind, err))
	// Deleting a CRD deletes its objects first, so a miss while there are some is more likely the server's.
	case f.misses >= answersToBeCertain, f.misses > 0 && len(f.GetStore().ListKeys()) == 0 && f.confirmAbsent(probing):
		klog.FromContext(ctx).Info("Waiting for a CRD, with no objects until it is installed", "resource", f.String())
		f.absent = f.Replace(nil, "") == nil
	}
	return f.misses+f.refusals > 0
}

func streak(length int, goesOn bool) int {
	if goesOn {
		return length + 1
	}
	return 0
}

// confirmAbsent asks a ready server for a list that lacks the resource, since a proxy can answer 404 too.
func (f *follower) confirmAbsent(ctx context.Context) bool {
	var groups metav1.APIGroupList
	if !f.serverReady(ctx) || f.discovery.RESTClient().Get().AbsPath("/apis").Do(ctx).Into(&groups) != nil || len(groups.Groups) == 0 {
		return false
	}
	if f.GroupVersionKind().Group != "" && !slices.Contains(metav1.ExtractGroupVersions(&groups), f.APIVersion) {
		return true
	}
	resources, err := f.discovery.ServerResourcesForGroupVersionWithContext(ctx, f.APIVersion)
	return err == nil && !slices.ContainsFunc(resources.APIResources, func(r metav1.APIResource) bool { return r.Name == f.Resource })
}

func (f *follower) serverReady(ctx context.Context) bool {
	return f.discovery.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
}

func (f *follower) report(ctx context.Context, err error) {
	if f.setErr(err) {
		klog.FromContext(ctx).Error(err, "Can't read a resource", "resource", f.String())
	}
}

// decode reads each object by itself, so that a malformed one hides no other.
func (f *follower) decode(stored any) kube.Object {
	data, _ := json.Marshal(stored) // It came from JSON.
	if f.Decode != nil {
		return f.Decode(data)
	}
	object := f.Example.DeepCopyObject().(kube.Object)
	_ = json.Unmarshal(data, object) // A field that can't be read stays empty.
	return object
}

// The rest implements cache.ReflectorStore.

func (f *follower) Add(stored any) error {
	f.Put(f.decode(stored))
	return nil
}

func (f *follower) Update(stored any) error { return f.Add(stored) }
func (f *follower) Resync() error           { return nil }

func (f *follower) Delete(stored any) error {
	known, found, err := f.GetStore().Get(stored)
	if found {
		f.Change(known.(kube.Object), nil)
	}
	return err
}

func (f *follower) Replace(list []any, _ string) error {
	live := sets.New[cache.ObjectName]()
	for _, stored := range list {
		object := f.decode(stored)
		live.Insert(cache.MetaObjectToName(object))
		f.Put(object)
	}
	for _, known := range f.GetStore().List() {
		if object := known.(kube.Object); !live.Has(cache.MetaObjectToName(object)) {
			f.Change(object, nil)
		}
	}
	f.listed = true
	f.setErr(nil)
	f.release()
	return nil
}

// Poll calls check until ctx ends. The pause is shortest after a check that reports a change or a doubt, and otherwise grows fourfold
// up to longest. A signal on wake, which may be nil, makes the pause under way the shortest.
func Poll(ctx context.Context, shortest, longest time.Duration, wake <-chan struct{}, check func(context.Context) (changed bool)) {
	for pause := shortest; ctx.Err() == nil; pause = min(4*pause, longest) {
		if check(ctx) {
			pause = shortest
		}
		soon, due := time.After(shortest), time.After(pause)
		select {
		case <-ctx.Done():
		case <-due:
		case <-wake:
			select {
			case <-ctx.Done():
			case <-soon:
			}
		}
	}
}

// Allowed asks whether the client has a right. A review finds that out before the right is needed, and puts no refusal in the audit log.
func Allowed(ctx context.Context, client kubernetes.Interface, right authorizationv1.ResourceAttributes) (bool, error) {
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking for the right to %s %s: %w", right.Verb, right.Resource, err)
	}
	return review.Status.Allowed, nil
}
