package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
)

const (
	// writers is as many requests as Berth keeps in flight.
	writers = 32
	// eventFlushDelay is how long no event must have come for the last to have landed.
	eventFlushDelay = time.Second
	// arrivalSeconds is how long pods keep arriving, unless the workload runs out first.
	arrivalSeconds = 10
	churnInterval  = 50 * time.Millisecond
)

func inParallel(ctx context.Context, count int, write func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return write(ctx, i) })
	}
	return group.Wait()
}

func (r *race) createPod(ctx context.Context, i int, s *Scheduler) error {
	pod := r.pod(i, s)
	_, err := r.cluster.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return r.groups[r.order[i]].blame(err)
}

// backlog has a scheduler place pods that exist before it starts, so the API server's cost of creating them stays out of the race.
func (r *race) backlog(ctx context.Context, s *Scheduler) (Measurement, error) {
	// The CPU of a start with no pods is taken off.
	_, idle, err := r.turn(ctx, s, 0, func(context.Context, *outcomes) error { time.Sleep(eventFlushDelay); return nil })
	if err != nil {
		return Measurement{}, err
	}
	var lastEvent time.Time
	seen, cost, err := r.turn(ctx, s, len(r.order), func(ctx context.Context, seen *outcomes) (err error) {
		if s == binder {
			return errors.Join(r.onlyBind(ctx, seen), seen.await(ctx, len(r.order)))
		}
		if err = seen.await(ctx, len(r.order)); err == nil {
			lastEvent, err = r.awaitEvents(ctx)
		}
		return err
	})
	if err != nil {
		return Measurement{}, err
	}
	cost.cpu -= idle.cpu
	measured := measure(r.zoneOf, seen, cost)
	measured.LastEventSeconds = max(lastEvent.Sub(seen.began).Seconds(), 0)
	return measured, nil
}

// arrivals creates pods at a fixed rate, and returns how long they took to be bound. A pod is timed from when it was
// due, so a server that falls behind can't hide a delay. The first pod shows that the scheduler is ready, and is not timed.
func (r *race) arrivals(ctx context.Context, s *Scheduler, rate float64) (p50, p99 float64, err error) {
	pods := int(min(float64(len(r.order)), 1+rate*arrivalSeconds))
	var first time.Time
	due := func(i int) time.Time { return first.Add(time.Duration(float64(i) / rate * float64(time.Second))) }
	seen, _, err := r.turn(ctx, s, 1, func(ctx context.Context, seen *outcomes) error {
		if err := seen.await(ctx, 1); err != nil {
			return err
		}
		first = time.Now()
		err := inParallel(ctx, pods-1, func(ctx context.Context, i int) error {
			time.Sleep(time.Until(due(i + 1)))
			return r.createPod(ctx, i+1, s)
		})
		if err != nil {
			return err
		}
		return seen.await(ctx, pods)
	})
	if err != nil {
		return 0, 0, err
	}
	bindings := slices.DeleteFunc(seen.bindings, func(b binding) bool { return b.pod == 0 })
	p50, p99, _ = latencies(bindings, due)
	return p50, p99, nil
}

// turn creates that many pods, runs the scheduler until drive returns, and puts the cluster back as it was.
func (r *race) turn(ctx context.Context, s *Scheduler, pods int, drive func(context.Context, *outcomes) error) (seen *outcomes, cost usage, err error) {
	if err := inParallel(ctx, pods, func(ctx context.Context, i int) error { return r.createPod(ctx, i, s) }); err != nil {
		return nil, cost, fmt.Errorf("creating the pods: %w", err)
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	seen, stopWatching, err := watchOutcomes(running, r.cluster.Client, r.say)
	if err != nil {
		return nil, cost, err
	}
	runtime.GC() // The API server is in this process, and every turn should find its heap alike.

	var churning wait.Group
	churning.Start(func() { stop(r.keepChurning(running)) })
	if s == binder {
		err = drive(running, seen)
	} else {
		cost, err = r.whileRunning(running, s, seen, drive)
	}
	stopWatching()
	stop(nil)
	churning.Wait()
	if err != nil {
		return nil, cost, err
	}
	return seen, cost, r.restore(ctx)
}

func (r *race) whileRunning(ctx context.Context, s *Scheduler, seen *outcomes, drive func(context.Context, *outcomes) error) (usage, error) {
	scheduler, err := s.start(ctx, r.cluster.Kubeconfig, r.flagsFor(s))
	if err != nil {
		return usage{}, err
	}
	defer scheduler.stop()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(scheduler.exited, func() { stop(errors.New("it exited")) })()
	if scheduler.lease != "" {
		err = wait.PollUntilContextTimeout(running, 100*time.Millisecond, stallTimeout, true, func(ctx context.Context) (bool, error) {
			lease, err := r.cluster.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, scheduler.lease, metav1.GetOptions{})
			if err == nil && lease.Spec.AcquireTime != nil {
				seen.begin(lease.Spec.AcquireTime.Time)
			}
			return err == nil, nil
		})
		if err != nil && ctx.Err() == nil {
			return usage{}, scheduler.failure("it did not start")
		}
	}
	if err := drive(running, seen); ctx.Err() != nil {
		return usage{}, context.Cause(ctx)
	} else if err != nil {
		return usage{}, scheduler.failure(err.Error())
	}
	return scheduler.stop(), nil
}

// keepChurning creates the churning objects one by one, deletes them one by one, and starts again, until ctx ends.
func (r *race) keepChurning(ctx context.Context) error {
	for i := 0; len(r.churn) > 0 && ctx.Err() == nil; i++ {
		object, change := r.churn[i%len(r.churn)].Value, r.cluster.Apply
		if i/len(r.churn)%2 == 1 {
			change = r.cluster.Delete
		}
		if err := change(ctx, object); err != nil {
			return err
		}
		time.Sleep(churnInterval)
	}
	<-ctx.Done()
	return nil
}

// awaitEvents returns when events have stopped coming, so that their cost is counted, and says when the last one came.
func (r *race) awaitEvents(ctx context.Context) (last time.Time, err error) {
	count := int64(-1)
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 10*stallTimeout, true, func(ctx context.Context) (bool, error) {
		page, err := r.cluster.Client.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return false, err
		}
		if now := ptr.Deref(page.RemainingItemCount, 0); now != count {
			count, last = now, time.Now()
		}
		return time.Since(last) > eventFlushDelay, nil
	})
	return last, err
}

// onlyBind deals the pods out to the nodes with no thought and no events, which is as fast as the API server allows.
func (r *race) onlyBind(ctx context.Context, seen *outcomes) error {
	nodes := slices.Sorted(maps.Keys(r.zoneOf))
	seen.begin(time.Now())
	return inParallel(ctx, len(r.order), func(ctx context.Context, i int) error {
		return r.cluster.Client.CoreV1().Pods(sandbox.NamespaceOf(r.groups[r.order[i]].source.Value)).Bind(ctx, &v1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf(podName, i)}, Target: v1.ObjectReference{Kind: "Node", Name: nodes[i%len(nodes)]},
		}, metav1.CreateOptions{})
	})
}

// restore deletes a turn's pods, and brings back the running pods that they preempted.
func (r *race) restore(ctx context.Context) error {
	core := r.cluster.Client.CoreV1()
	for namespace := range r.namespaces {
		if err := core.Pods(namespace).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{LabelSelector: measuredLabel}); err != nil {
			return fmt.Errorf("deleting the pods: %w", err)
		}
	}
	pods, err := core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	left := sets.New[string]()
	for _, pod := range pods.Items {
		left.Insert(pod.Namespace + "/" + pod.Name)
	}
	return r.cluster.ApplyDecoded(ctx, slices.DeleteFunc(slices.Clone(r.plan.cluster), func(object objectfile.Object) bool {
		pod, isPod := object.Value.(*v1.Pod)
		return !isPod || left.Has(sandbox.NamespaceOf(pod)+"/"+pod.Name)
	}))
}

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
	// waiting holds the message of each pod that was refused, and is not bound yet.
	waiting map[string]string
	// answered is when a pod was last bound, or refused for the first time.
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
	} else if scheduled != nil {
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
