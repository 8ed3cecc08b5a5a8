package plugin

import (
	"context"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// RefusalsToBelieve is how many requests in a row must be forbidden before a right is taken to be missing. A server
// that is starting may refuse what RBAC allows.
const RefusalsToBelieve = 2

// optionalDaemonSets is an informer that counts as loaded, and empty, where DaemonSets may not be listed. It goes on
// asking, so that the right takes effect when it is granted.
type optionalDaemonSets struct {
	cache.SharedIndexInformer
	client   kubernetes.Interface
	refusals atomic.Int64
}

// MakeDaemonSetsOptional lets the scheduler start without the right to list DaemonSets. Call it before building plugins.
func MakeDaemonSetsOptional(factory informers.SharedInformerFactory) error {
	informer := factory.InformerFor(&appsv1.DaemonSet{}, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		sets := &optionalDaemonSets{client: client}
		source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: sets.list, WatchFuncWithContext: sets.watch}, client)
		sets.SharedIndexInformer = cache.NewSharedIndexInformer(source, &appsv1.DaemonSet{}, resync, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		return sets
	})
	return informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	})
}

func (s *optionalDaemonSets) forbidden() bool { return s.refusals.Load() >= RefusalsToBelieve }

func (s *optionalDaemonSets) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := s.client.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, options)
	if err == nil {
		s.refusals.Store(0)
	}
	if !apierrors.IsForbidden(err) {
		return list, err
	}
	if count := s.refusals.Add(1); count == RefusalsToBelieve {
		klog.FromContext(ctx).Info("Not allowed to list DaemonSets, so a pod's owner reference is believed", "err", err)
	}
	// Those that were loaded before the right went still gate their nodes.
	if s.forbidden() && !s.HasSynced() {
		return &appsv1.DaemonSetList{}, nil
	}
	return nil, err
}

func (s *optionalDaemonSets) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := s.client.AppsV1().DaemonSets(metav1.NamespaceAll).Watch(ctx, options)
	if err == nil {
		s.refusals.Store(0)
	}
	return w, err
}
