// Package kubelet stands in for the kubelets of all nodes. It runs no container: it only writes
// to the API what a kubelet and the host-local address allocator would.
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
)

const (
	workers = 8
	byNode  = "node"
)

// key names a pod, or a node if it has no namespace.
type key = cache.ObjectName

type kubelet struct {
	client   coreclient.CoreV1Interface
	podIndex cache.Indexer
	pods     corelisters.PodLister
	nodes    corelisters.NodeLister
	queue    workqueue.TypedRateLimitingInterface[key]
	recorder record.EventRecorder

	mu    sync.Mutex
	books map[string]*addressBook // By node.
}

// Start runs the stand-in against any cluster until stop is called. ctx bounds only the start.
func Start(ctx context.Context, config *rest.Config) (stop func(), err error) {
	client, err := kubernetes.NewForConfig(kube.Unthrottled(config, "berth-sandbox-kubelet"))
	if err != nil {
		return nil, err
	}
	nodes := coreinformers.NewNodeInformer(client, 0, nil)
	pods := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0,
		cache.Indexers{byNode: func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Spec.NodeName}, nil }},
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })

	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	events := record.NewBroadcaster(record.WithContext(running))
	events.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: client.CoreV1().Events(metav1.NamespaceAll)})
	k := &kubelet{
		client:   client.CoreV1(),
		podIndex: pods.GetIndexer(),
		pods:     corelisters.NewPodLister(pods.GetIndexer()),
		nodes:    corelisters.NewNodeLister(nodes.GetIndexer()),
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedItemBasedRateLimiter[key]()),
		recorder: events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet"}),
		books:    map[string]*addressBook{},
	}
	var group sync.WaitGroup
	stop = func() {
		cancel()
		k.queue.ShutDown()
		group.Wait()
		events.Shutdown()
	}
	nodesSeen, nodeErr := plugin.OnEach(nodes, k.nodeChanged)
	podsSeen, podErr := plugin.OnEach(pods, k.podChanged)
	if err := errors.Join(nodeErr, podErr); err != nil {
		stop()
		return nil, err
	}
	group.Go(func() { nodes.RunWithContext(running) })
	group.Go(func() { pods.RunWithContext(running) })

	// No address is handed out until all those in use are known.
	ctx, stopWaiting := context.WithTimeout(ctx, time.Minute)
	defer stopWaiting()
	if !cache.WaitForCacheSync(ctx.Done(), nodesSeen, podsSeen) {
		stop()
		return nil, fmt.Errorf("listing nodes and pods: %w", ctx.Err())
	}
	for range workers {
		group.Go(func() { k.work(running) })
	}
	return stop, nil
}

func (k *kubelet) nodeChanged(_, node *corev1.Node) {
	if node == nil {
		return
	}
	k.queue.Add(key{Name: node.Name})
	pods, _ := k.podIndex.ByIndex(byNode, node.Name) // The index exists.
	for _, pod := range pods {
		k.queue.Add(cache.MetaObjectToName(pod.(*corev1.Pod)))
	}
}

func (k *kubelet) podChanged(before, pod *corev1.Pod) {
	// After a break in the watch, a replacement of the same name looks like an update.
	if before != nil && (pod == nil || before.UID != pod.UID) {
		k.release(before)
	}
	if pod == nil {
		return
	}
	if podutil.IsPodTerminal(pod) {
		k.release(pod)
	} else {
		k.withBook(pod, func(book *addressBook) { book.adopt(pod) })
	}
	k.queue.Add(cache.MetaObjectToName(pod))
}

func (k *kubelet) release(pod *corev1.Pod) {
	k.withBook(pod, func(book *addressBook) {
		if _, held := book.held[pod.UID]; !held {
			book.waiting.Delete(cache.MetaObjectToName(pod))
			return
		}
		delete(book.held, pod.UID)
		for waiting := range book.waiting {
			k.queue.Add(waiting)
		}
		book.waiting.Clear()
	})
}

// withBook calls use, under the lock, with the address book of the pod's node.
func (k *kubelet) withBook(pod *corev1.Pod, use func(*addressBook)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	book := k.books[pod.Spec.NodeName]
	if book == nil {
		book = newAddressBook()
		k.books[pod.Spec.NodeName] = book
	}
	use(book)
	if len(book.held)+len(book.waiting) == 0 {
		delete(k.books, pod.Spec.NodeName)
	}
}

func (k *kubelet) work(ctx context.Context) {
	for {
		next, shutDown := k.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		sync := k.syncPod
		if next.Namespace == "" {
			sync = k.syncNode
		}
		// Whatever is missing or has changed will come round again with its next event.
		if err := sync(ctx, next); err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			k.queue.Forget(next)
		} else {
			klog.FromContext(ctx).Error(err, "The kubelet stand-in will retry", "object", next)
			k.queue.AddRateLimited(next)
		}
		k.queue.Done(next)
	}
}
