package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

const (
	// stallTimeout is how long a scheduler may go without starting, or without an answer for another pod.
	stallTimeout = time.Minute
	// retryGrace is how long pods that were refused may take to be retried and placed after all.
	retryGrace       = 2 * time.Second
	progressInterval = 10 * time.Second
)

// binding is a pod's placement, as a watcher saw it.
type binding struct {
	group, node string
	seen        time.Time
}

// outcomes is what has become of a run's pods.
type outcomes struct {
	mu sync.Mutex
	// bindings is in the order that they were seen.
	bindings []binding
	// waiting holds each refused pod's message.
	waiting map[string]string
	// answered is when a pod was last bound, or refused for the first time.
	answered time.Time
}

// watchOutcomes follows the measured pods until ctx ends. None may be bound yet.
func watchOutcomes(ctx context.Context, client kubernetes.Interface) (*outcomes, error) {
	o := &outcomes{waiting: map[string]string{}}
	informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) { options.LabelSelector = measuredLabel })
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		if before.(*v1.Pod).Spec.NodeName == "" {
			o.record(after.(*v1.Pod))
		}
	}})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return o, ctx.Err()
}

func (o *outcomes) record(pod *v1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	switch _, refusedBefore := o.waiting[pod.Name]; {
	case pod.Spec.NodeName != "":
		o.answered = time.Now()
		o.bindings = append(o.bindings, binding{group: pod.Labels[measuredLabel], node: pod.Spec.NodeName, seen: o.answered})
		delete(o.waiting, pod.Name)
	case scheduled != nil:
		o.waiting[pod.Name] = scheduled.Message
		if !refusedBefore {
			o.answered = time.Now()
		}
	}
}

// await returns when every pod is bound or waits for good.
func (o *outcomes) await(ctx context.Context, pods int, say func(bound int)) error {
	began, poll, progress := time.Now(), time.NewTicker(50*time.Millisecond), time.NewTicker(progressInterval)
	defer poll.Stop()
	defer progress.Stop()
	for {
		o.mu.Lock()
		bound, waiting, quiet := len(o.bindings), len(o.waiting), min(time.Since(o.answered), time.Since(began))
		o.mu.Unlock()
		if bound == pods || (bound+waiting == pods && quiet > retryGrace) {
			return nil
		}
		if quiet > stallTimeout {
			return fmt.Errorf("it bound %d of %d pods and refused %d, and then did nothing for %v", bound, pods, waiting, stallTimeout)
		}
		select {
		case <-poll.C:
		case <-progress.C:
			say(bound)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
