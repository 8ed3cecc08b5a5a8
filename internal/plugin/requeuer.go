package plugin

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

const (
	waitingIndex = "berth.dev/waiting"
	// pause gathers a burst of changes into one retry.
	pause = 250 * time.Millisecond
)

// Requeuer retries a profile's waiting pods after a change that raises no scheduler event.
type Requeuer struct {
	handle fwk.Handle
	pods   cache.Indexer
	due    chan struct{}

	mu         sync.Mutex
	namespaces sets.Set[string]
}

// NewRequeuer returns a Requeuer that works until ctx ends.
func NewRequeuer(ctx context.Context, handle fwk.Handle) (*Requeuer, error) {
	informer := handle.SharedInformerFactory().Core().V1().Pods().Informer()
	if _, indexed := informer.GetIndexer().GetIndexers()[waitingIndex]; !indexed {
		if err := informer.AddIndexers(cache.Indexers{waitingIndex: byWaitingFor}); err != nil {
			return nil, fmt.Errorf("indexing waiting pods: %w", err)
		}
	}
	requeuer := &Requeuer{handle: handle, pods: informer.GetIndexer(), due: make(chan struct{}, 1), namespaces: sets.New[string]()}
	go requeuer.run(ctx)
	return requeuer, nil
}

func byWaitingFor(obj any) ([]string, error) {
	if pod, ok := obj.(*v1.Pod); ok && pod.Spec.NodeName == "" {
		return []string{pod.Spec.SchedulerName}, nil
	}
	return nil, nil
}

// Wake retries every waiting pod shortly. It never blocks.
func (w *Requeuer) Wake() {
	w.WakeNamespace(v1.NamespaceAll)
}

// WakeNamespace is Wake for the pods of one namespace.
func (w *Requeuer) WakeNamespace(namespace string) {
	w.mu.Lock()
	w.namespaces.Insert(namespace)
	w.mu.Unlock()
	select {
	case w.due <- struct{}{}:
	default:
	}
}

func (w *Requeuer) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.due:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			w.activate(klog.FromContext(ctx))
		}
	}
}

func (w *Requeuer) activate(logger klog.Logger) {
	w.mu.Lock()
	namespaces := w.namespaces
	w.namespaces = sets.New[string]()
	w.mu.Unlock()

	waiting, err := w.pods.ByIndex(waitingIndex, w.handle.ProfileName())
	if err != nil {
		logger.Error(err, "Could not list the waiting pods")
		return
	}
	chosen := map[string]*v1.Pod{}
	for _, obj := range waiting {
		if pod, ok := obj.(*v1.Pod); ok && namespaces.HasAny(v1.NamespaceAll, pod.Namespace) {
			chosen[string(pod.UID)] = pod
		}
	}
	// The handle has no queue until the scheduler is built, and the informer has no pods until after that.
	if len(chosen) > 0 {
		w.handle.Activate(logger, chosen)
	}
}
