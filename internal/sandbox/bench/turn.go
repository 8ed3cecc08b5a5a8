package bench

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
)

const (
	writers = 8
	// stallTimeout is how long a scheduler may go without starting, or without binding a pod.
	stallTimeout = time.Minute
	// eventFlushDelay lets a scheduler send the events of its last pods, so that their cost is counted.
	eventFlushDelay  = time.Second
	progressInterval = 10 * time.Second
)

func inParallel(ctx context.Context, count int, write func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return write(ctx, i) })
	}
	return group.Wait()
}

func (r *race) createPod(ctx context.Context, pod *v1.Pod) error {
	_, err := r.cluster.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

// load creates all that stays from turn to turn.
func (r *race) load(ctx context.Context) error {
	client := r.cluster.Client
	for group := range r.plan.groups {
		if r.plan.pooled {
			if err := r.cluster.Apply(ctx, pool(group)...); err != nil {
				return err
			}
		}
		if !r.plan.bare {
			owner, err := client.AppsV1().ReplicaSets(r.plan.namespace(group)).Create(ctx, r.plan.replicaSet(group), metav1.CreateOptions{})
			if err != nil {
				return err
			}
			r.owners = append(r.owners, owner)
		}
	}
	return inParallel(ctx, r.plan.nodes, func(ctx context.Context, i int) error {
		_, err := client.CoreV1().Nodes().Create(ctx, r.plan.node(i), metav1.CreateOptions{})
		if err == nil && r.plan.full && i >= r.plan.masters() {
			err = r.createPod(ctx, filler(i))
		}
		return err
	})
}

// idle measures a start with no pods to schedule, which is taken off each turn's CPU.
func (r *race) idle(ctx context.Context, c *contender) (usage, error) {
	scheduler, err := c.start(ctx, r.cluster.Kubeconfig)
	if err != nil {
		return usage{}, err
	}
	defer scheduler.stop()
	if _, err := r.awaitLease(ctx, scheduler); err != nil {
		return usage{}, err
	}
	time.Sleep(eventFlushDelay)
	return scheduler.stop(), nil
}

func (r *race) awaitLease(ctx context.Context, scheduler *process) (acquired time.Time, err error) {
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, stallTimeout, true, func(ctx context.Context) (bool, error) {
		lease, err := r.cluster.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, scheduler.lease, metav1.GetOptions{})
		if err == nil && lease.Spec.AcquireTime != nil {
			acquired = lease.Spec.AcquireTime.Time
		}
		return !acquired.IsZero(), scheduler.exited.Err()
	})
	if err != nil && ctx.Err() == nil {
		err = scheduler.failure("it did not start")
	}
	return acquired, err
}

// binding is a pod's placement, as a watcher saw it.
type binding struct {
	group, node string
	seen        time.Time
}

// turn has one scheduler clear a backlog. The pods exist before it starts, so the cost of creating them, which is the
// API server's, stays out of the race.
func (r *race) turn(ctx context.Context, c *contender, idle usage) (Measurement, error) {
	err := inParallel(ctx, r.plan.pods, func(ctx context.Context, i int) error { return r.createPod(ctx, r.plan.pod(i, c, r.owners)) })
	if err != nil {
		return Measurement{}, err
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	seen, err := r.watchBindings(watching)
	if err != nil {
		return Measurement{}, err
	}
	runtime.GC() // The API server is in this process, and both turns should find its heap alike.

	scheduler, err := c.start(ctx, r.cluster.Kubeconfig)
	if err != nil {
		return Measurement{}, err
	}
	defer scheduler.stop()
	began, err := r.awaitLease(ctx, scheduler)
	if err != nil {
		return Measurement{}, err
	}
	bindings, err := r.collect(ctx, c, scheduler, seen)
	if err != nil {
		return Measurement{}, err
	}
	stopWatching()
	time.Sleep(eventFlushDelay)
	cost := scheduler.stop()
	cost.cpu -= idle.cpu
	return measure(r.plan, began, bindings, cost), r.deletePods(ctx)
}

func (r *race) watchBindings(ctx context.Context) (<-chan binding, error) {
	seen := make(chan binding, r.plan.pods)
	informer := coreinformers.NewFilteredPodInformer(r.cluster.Client, metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) {
		options.LabelSelector, options.FieldSelector = measuredLabel, "spec.nodeName!="
	})
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
		if pod, ok := obj.(*v1.Pod); ok {
			seen <- binding{group: pod.Labels[groupLabel], node: pod.Spec.NodeName, seen: time.Now()}
		}
	}})
	if err != nil {
		return nil, err
	}
	go informer.RunWithContext(ctx)
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return seen, ctx.Err()
}

func (r *race) collect(ctx context.Context, c *contender, scheduler *process, seen <-chan binding) ([]binding, error) {
	progress, stalled := time.NewTicker(progressInterval), time.NewTimer(stallTimeout)
	defer progress.Stop()
	var bindings []binding
	for len(bindings) < r.plan.pods {
		select {
		case bound := <-seen:
			bindings = append(bindings, bound)
			stalled.Reset(stallTimeout)
		case <-progress.C:
			r.say("%s has bound %d of %d", c.name, len(bindings), r.plan.pods)
		case <-stalled.C:
			return nil, scheduler.failure(fmt.Sprintf("it bound %d of %d pods, and then none for %v", len(bindings), r.plan.pods, stallTimeout))
		case <-scheduler.exited.Done():
			return nil, scheduler.failure("it exited")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return bindings, nil
}

func (r *race) deletePods(ctx context.Context) error {
	for group := range r.plan.groups {
		if group > 0 && !r.plan.pooled {
			break
		}
		err := r.cluster.Client.CoreV1().Pods(r.plan.namespace(group)).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: measuredLabel})
		if err != nil {
			return fmt.Errorf("deleting the pods: %w", err)
		}
	}
	return nil
}
