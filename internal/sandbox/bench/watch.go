package bench

import (
	"context"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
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
	pod         int
	group, node string
	seen        time.Time
}

// outcomes is what has become of a turn's pods.
type outcomes struct {
	say func(format string, args ...any)

	mu sync.Mutex
	// began is when the scheduler took its lease or, if it has none, first answered for a pod.
	began    time.Time
	bindings []binding
	// waiting holds the message of each pod that was refused, and has no room made for it.
	waiting map[string]string
	// answered is when a pod was last bound, nominated, or refused for the first time.
	answered time.Time
}

// watchOutcomes follows the measured pods until stop. None may be bound yet.
func watchOutcomes(ctx context.Context, client kubernetes.Interface, say func(string, ...any)) (o *outcomes, stop func(), err error) {
	o = &outcomes{say: say, waiting: map[string]string{}}
	informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) { options.LabelSelector = measuredLabel })
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		if before.(*v1.Pod).Spec.NodeName == "" {
			o.record(after.(*v1.Pod))
		}
	}})
	var running wait.Group
	watching, cancel := context.WithCancel(ctx)
	running.StartWithContext(watching, informer.RunWithContext)
	cache.WaitFor(ctx, "", informer.HasSyncedChecker())
	return o, func() { cancel(); running.Wait() }, err
}

func (o *outcomes) begin(at time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.began = at
}

func (o *outcomes) record(pod *v1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if o.began.IsZero() {
		o.began = now
	}
	_, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
	if _, refusedBefore := o.waiting[pod.Name]; !refusedBefore || pod.Spec.NodeName != "" {
		o.answered = now
	}
	delete(o.waiting, pod.Name)
	if pod.Spec.NodeName != "" {
		bound := binding{group: pod.Labels[measuredLabel], node: pod.Spec.NodeName, seen: now}
		_, _ = fmt.Sscanf(pod.Name, podName, &bound.pod) // That is how it was named.
		o.bindings = append(o.bindings, bound)
	} else if scheduled != nil && pod.Status.NominatedNodeName == "" {
		o.waiting[pod.Name] = scheduled.Message
	}
}

// await returns when that many pods are bound or wait for good.
func (o *outcomes) await(ctx context.Context, pods int) error {
	began, said := time.Now(), time.Now()
	err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) {
		o.mu.Lock()
		defer o.mu.Unlock()
		bound, waiting, quiet := len(o.bindings), len(o.waiting), min(time.Since(o.answered), time.Since(began))
		if quiet > stallTimeout {
			return false, fmt.Errorf("it bound %d of %d pods and refused %d, and then did nothing for %v", bound, pods, waiting, stallTimeout)
		} else if time.Since(said) > progressInterval {
			o.say("%d of %d pods are bound", bound, pods)
			said = time.Now()
		}
		return bound == pods || (bound+waiting == pods && quiet > retryGrace), nil
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
