package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

const (
	// writers is as many requests as Berth keeps in flight.
	writers = 32
	// eventFlushDelay is how long no event must have come for the last to have landed.
	eventFlushDelay = time.Second
)

func inParallel(ctx context.Context, count int, write func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return write(ctx, i) })
	}
	return group.Wait()
}

func (t *track) createPod(ctx context.Context, pod *v1.Pod) error {
	_, err := t.cluster.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

// idle measures a start with no pods to schedule, which is taken off each turn's CPU.
func (t *track) idle(ctx context.Context, c *contender) (usage, error) {
	scheduler, err := c.start(ctx, t.cluster.Kubeconfig, nil)
	if err != nil {
		return usage{}, err
	}
	defer scheduler.stop()
	if _, err := t.awaitLease(ctx, scheduler); err != nil {
		return usage{}, err
	}
	time.Sleep(eventFlushDelay)
	return scheduler.stop(), nil
}

func (t *track) awaitLease(ctx context.Context, scheduler *process) (acquired time.Time, err error) {
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, stallTimeout, true, func(ctx context.Context) (bool, error) {
		lease, err := t.cluster.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, scheduler.lease, metav1.GetOptions{})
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

// turn has one contender clear a backlog. The pods exist before it starts, so the cost of creating them, which is the
// API server's, stays out of the race.
func (r *race) turn(ctx context.Context, c *contender) (Measurement, error) {
	err := inParallel(ctx, len(r.order), func(ctx context.Context, i int) error {
		group := r.order[i]
		return r.plan.groups[group].blame(r.createPod(ctx, r.plan.pod(i, group, r.owners[group], c)))
	})
	if err != nil {
		return Measurement{}, fmt.Errorf("creating the pods: %w", err)
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	seen, err := watchOutcomes(watching, r.cluster.Client)
	if err != nil {
		return Measurement{}, err
	}
	runtime.GC() // The API server is in this process, and every turn should find its heap alike.

	var lastEvent time.Time
	run := r.schedule
	if c == binder {
		run = r.onlyBind
	}
	began, cost, err := run(ctx, c, func(ctx context.Context) error {
		defer stopWatching()
		err := seen.await(ctx, len(r.order), func(bound int) { r.say("%s has bound %d of %d", c.name, bound, len(r.order)) })
		if err == nil && c != binder {
			lastEvent, err = r.awaitEvents(ctx)
		}
		return err
	})
	if err != nil {
		return Measurement{}, err
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	measured := measure(r.zoneOf, began, seen.bindings, slices.Collect(maps.Values(seen.waiting)), cost)
	measured.LastEventSeconds = max(lastEvent.Sub(began).Seconds(), 0)
	return measured, r.deletePods(ctx)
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

// schedule runs a scheduler until await returns.
func (r *race) schedule(ctx context.Context, c *contender, await func(context.Context) error) (began time.Time, cost usage, err error) {
	scheduler, err := c.start(ctx, r.cluster.Kubeconfig, r.flagsFor(c))
	if err != nil {
		return began, cost, err
	}
	defer scheduler.stop()
	began, err = r.awaitLease(ctx, scheduler)
	if err != nil {
		return began, cost, err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(scheduler.exited, func() { stop(errors.New("it exited")) })()
	if err := await(running); ctx.Err() != nil {
		return began, cost, ctx.Err()
	} else if err != nil {
		return began, cost, scheduler.failure(err.Error())
	}
	cost = scheduler.stop()
	cost.cpu -= r.idleCost[c].cpu
	return began, cost, nil
}

// onlyBind deals the pods out to the nodes with no thought and no events, which is as fast as the API server allows.
func (r *race) onlyBind(ctx context.Context, _ *contender, await func(context.Context) error) (began time.Time, cost usage, err error) {
	nodes := slices.Sorted(maps.Keys(r.zoneOf))
	began = time.Now()
	err = inParallel(ctx, len(r.order), func(ctx context.Context, i int) error {
		return r.cluster.Client.CoreV1().Pods(r.plan.groups[r.order[i]].namespace).Bind(ctx, &v1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: podName(i)}, Target: v1.ObjectReference{Kind: "Node", Name: nodes[i%len(nodes)]},
		}, metav1.CreateOptions{})
	})
	if err == nil {
		err = await(ctx)
	}
	return began, cost, err
}

func (r *race) deletePods(ctx context.Context) error {
	for namespace := range r.plan.namespaces() {
		err := r.cluster.Client.CoreV1().Pods(namespace).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{LabelSelector: measuredLabel})
		if err != nil {
			return fmt.Errorf("deleting the pods: %w", err)
		}
	}
	return nil
}

func (p plan) namespaces() sets.Set[string] {
	namespaces := sets.New[string]()
	for _, g := range p.groups {
		namespaces.Insert(g.namespace)
	}
	return namespaces
}
