package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// allNodes is the request to check every node. That also finds the taints of pools that were deleted while the
// controller was down.
var allNodes = reconcile.Request{}

// taintReconciler gives each node the taints of its enforced pools, and removes those that no pool needs any more.
type taintReconciler struct {
	watcher  *watcher
	writer   client.Writer
	settings admission.Settings

	mu sync.Mutex
	// compiled is made from objects and held.
	objects  []*v1alpha1.DedicatedPool
	held     holds
	compiled *poolSet
	swept    atomic.Pointer[sweep]
}

// sweep is what every node was last checked against. A pool's new status does not change it.
type sweep struct {
	pools *poolSet
	view  *view
}

func (r *taintReconciler) handlerFor(k *kind) handler.EventHandler {
	switch k {
	case nodeKind:
		return &handler.EnqueueRequestForObject{}
	case poolKind:
		return onChange(nil, func(q queue) { q.AddAfter(allNodes, poolDelay) })
	case daemonSetKind:
		return onChange(onlyVersionDiffers, func(q queue) { q.AddAfter(allNodes, poolDelay) })
	default:
		return nil
	}
}

// sameGeneration is true of an update to a pool's status. After a missed deletion, an update can be another pool.
func sameGeneration(before, after *v1alpha1.DedicatedPool) bool {
	return before.GetUID() == after.GetUID() && before.GetGeneration() == after.GetGeneration()
}

// pools returns nil if the pools, the nodes or the DaemonSets are not known. Unless review is set, it takes the holds to stand.
func (r *taintReconciler) pools(ctx context.Context, v *view, review bool) *poolSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	objects, known := r.watcher.pools()
	if !known || !v.synced(nodeKind) || v.loading(daemonSetKind) {
		return nil
	}
	changed := r.compiled == nil || !slices.EqualFunc(r.objects, objects, sameGeneration)
	if !changed && !review {
		return r.compiled
	}
	asked := newPoolSet(objects)
	held, err := holdsOf(ctx, v, r.settings, asked)
	if err != nil {
		return nil // The cache has stopped.
	}
	if changed || !maps.Equal(held, r.held) {
		r.objects, r.held, r.compiled = objects, held, asked.without(held)
	}
	return r.compiled
}

// Reconcile implements reconcile.Reconciler.
func (r *taintReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	v := r.watcher.current.Load()
	pools := r.pools(ctx, v, request == allNodes)
	if pools == nil || !v.allowed(patchNodes) {
		r.swept.Store(nil)
		return reconcile.Result{}, nil
	}
	if request != allNodes {
		node := &v1.Node{}
		if err := v.reader.Get(ctx, request.NamespacedName, node); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		retry, err := r.retaint(ctx, v, pools, node)
		return reconcile.Result{RequeueAfter: retry}, err
	}
	if last := r.swept.Load(); last != nil && *last == (sweep{pools, v}) {
		return reconcile.Result{}, nil
	}
	nodes, err := list[*v1.Node](ctx, v, nodeKind)
	retries, errs := make([]time.Duration, len(nodes)+1), make([]error, len(nodes))
	workqueue.ParallelizeUntil(ctx, taintWorkers, len(nodes), func(i int) { retries[i], errs[i] = r.retaint(ctx, v, pools, nodes[i]) })
	if err := errors.Join(append(errs, err)...); err != nil {
		return reconcile.Result{}, err
	}
	if slices.Max(retries) == 0 {
		r.swept.Store(&sweep{pools, v})
	}
	return reconcile.Result{RequeueAfter: slices.Max(retries)}, nil
}

// retaint returns how soon to check the node again, or zero if it is up to date.
func (r *taintReconciler) retaint(ctx context.Context, v *view, pools *poolSet, node *v1.Node) (time.Duration, error) {
	wanted := pools.retaint(r.settings, node)
	if wanted == node {
		return 0, nil
	}
	// The patch replaces the whole list, so without the lock it could undo another writer's taint.
	err := r.writer.Patch(ctx, wanted, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
	switch logger := klog.FromContext(ctx); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		// A newer node should be on its way through the watch, but a wrong answer must not leave this one open.
		return retryPeriod, nil
	case err != nil:
		return 0, fmt.Errorf("setting the taints of node %s: %w", node.Name, err)
	case pools.retaint(r.settings, wanted) != wanted:
		// A policy acts for a second after it is deleted. The write then changes nothing, so no event will follow.
		logger.V(1).Info("Admission undid a change to the node's taints, as an outdated policy of Berth's would", "node", node.Name)
		if !v.allowed(right{verb: "delete", kind: mutatingKinds[0]}) {
			return r.watcher.period, nil // An administrator may take days to delete it.
		}
		return retryPeriod, nil
	default:
		logger.Info("Set the node's taints", "node", node.Name, "addedByBerth", wanted.Annotations[admission.RecordAnnotation])
		return 0, nil
	}
}
