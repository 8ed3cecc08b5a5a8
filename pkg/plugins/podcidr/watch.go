package podcidr

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
)

const (
	// holdAfterPod is how long a node stays closed after a pod has left it without an address. A leak outlasts the
	// pod that found it, and the next pod is the test of whether it has been cleared.
	holdAfterPod = 5 * time.Minute
	// loadTimeout bounds the first cycle's wait for the events.
	loadTimeout = 10 * time.Second
)

var sandboxEvents = &kube.Kind{
	Example: &v1.Event{}, APIVersion: "v1", Name: "Event", Resource: "events", Namespaced: true,
	FieldSelector: "reason=" + reasonNoSandbox, Loss: "a CNI that has leaked its addresses goes unnoticed",
}

// watch feeds f from the server until ctx ends. The informer is not the scheduler's, which would never become ready
// without the right to read events. The function returned waits, once, until f has the events and pods, or can't.
func (f *failures) watch(ctx context.Context, client kubernetes.Interface, podsSynced cache.InformerSynced) (await func(), err error) {
	f.abandoned = func(ref podRef) { go f.hold(ctx, client, ref) }
	informer := coreinformers.NewFilteredEventInformer(client, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = sandboxEvents.FieldSelector
	})
	err = informer.SetTransform(func(obj any) (any, error) {
		if event, ok := obj.(*v1.Event); ok {
			trimEvent(event)
		}
		return obj, nil
	})
	if err != nil {
		return nil, err
	}
	var refusals atomic.Int64
	err = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
			return
		}
		if count := refusals.Add(1); count == plugin.RefusalsToBelieve {
			klog.FromContext(ctx).Info("Not allowed to list and watch events, so leaked pod IPs will go unnoticed", "err", err)
		}
	})
	if err != nil {
		return nil, err
	}
	eventsSynced, err := plugin.OnEach(informer, func(before, after *v1.Event) {
		switch {
		case after == nil:
			f.observeEvent(before, true)
		case before == nil || before.ResourceVersion != after.ResourceVersion:
			f.observeEvent(after, false)
		}
	})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	return sync.OnceFunc(func() {
		// Past the timeout pods are placed by count, as they are without the right.
		_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, loadTimeout, true, func(context.Context) (bool, error) {
			return podsSynced() && (eventsSynced() || refusals.Load() >= plugin.RefusalsToBelieve), nil
		})
	}), nil
}

// hold keeps a node closed for a while after a stuck pod has gone.
func (f *failures) hold(ctx context.Context, client kubernetes.Interface, ref podRef) {
	defer f.release(ref)
	ctx, cancel := context.WithTimeout(ctx, holdAfterPod)
	defer cancel()
	// The scheduler is not shown the update in which a pod ends. A short job may have got its IP in that one.
	pod, err := client.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil || pod.UID != ref.uid || (!hasIP(pod) && pod.Status.Phase != v1.PodSucceeded) {
		<-ctx.Done()
	}
}
