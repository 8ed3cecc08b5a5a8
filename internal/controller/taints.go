package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/controller/admission"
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
	// compiled is nil if the pools have changed since they were last compiled.
	compiled *poolSet
}

func (r *taintReconciler) handlerFor(k *kind) handler.EventHandler {
	switch k {
	case nodeKind:
		return &handler.EnqueueRequestForObject{}
	case poolKind:
		return onChange(sameGeneration, func(q queue) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.compiled = nil
			q.AddAfter(allNodes, poolDelay)
		})
	default:
		return nil
	}
}

// sameGeneration is true of an update to a pool's status. After a missed deletion, an update can be another pool.
func sameGeneration(before, after client.Object) bool {
	return before.GetUID() == after.GetUID() && before.GetGeneration() == after.GetGeneration()
}

// pools returns nil if the pools are not known.
func (r *taintReconciler) pools(ctx context.Context) (*poolSet, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.compiled == nil {
		pools, known, err := r.watcher.current.Load().pools(ctx)
		if !known {
			return nil, err
		}
		r.compiled = pools
	}
	return r.compiled, nil
}

// Reconcile implements reconcile.Reconciler.
func (r *taintReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	v := r.watcher.current.Load()
	if !v.synced(nodeKind) || !v.allowed(patchNodes) {
		return reconcile.Result{}, nil
	}
	if request != allNodes {
		node := &v1.Node{}
		if err := v.reader.Get(ctx, request.NamespacedName, node); err != nil {
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}
		retry, err := r.retaint(ctx, v, node)
		return reconcile.Result{RequeueAfter: retry}, err
	}
	nodes, err := list[*v1.Node](ctx, v, nodeKind)
	retries, errs := make([]time.Duration, len(nodes)+1), make([]error, len(nodes))
	workqueue.ParallelizeUntil(ctx, taintWorkers, len(nodes), func(i int) { retries[i], errs[i] = r.retaint(ctx, v, nodes[i]) })
	if err := errors.Join(append(errs, err)...); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: slices.Max(retries)}, nil
}

// retaint returns how soon to check the node again, or zero if it is up to date.
func (r *taintReconciler) retaint(ctx context.Context, v *view, node *v1.Node) (time.Duration, error) {
	pools, err := r.pools(ctx)
	if pools == nil {
		return 0, err
	}
	wanted := pools.retaint(r.settings, node)
	if wanted == node {
		return 0, nil
	}
	// The patch replaces the whole list, so without the lock it could undo another writer's taint.
	err = r.writer.Patch(ctx, wanted, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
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
