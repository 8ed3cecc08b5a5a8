package controller

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/controller/admission"
)

// taintReconciler gives one node at a time the taints of its enforced pools, and removes those that no pool needs any more.
type taintReconciler struct {
	watcher  *watcher
	writer   client.Writer
	settings admission.Settings
}

func (r *taintReconciler) handlerFor(k *kind) handler.EventHandler {
	switch k {
	case nodeKind:
		return &handler.EnqueueRequestForObject{}
	case poolKind:
		return handler.EnqueueRequestsFromMapFunc(r.staleNodes)
	default:
		return nil
	}
}

// staleNodes looks at every node, and so also finds the taints of pools that were deleted while nothing watched.
func (r *taintReconciler) staleNodes(ctx context.Context, _ client.Object) []reconcile.Request {
	v := r.watcher.current.Load()
	pools, known, poolErr := v.pools(ctx)
	nodes, nodeErr := list[*v1.Node](ctx, v, nodeKind)
	if err := errors.Join(poolErr, nodeErr); err != nil {
		klog.FromContext(ctx).Error(err, "Could not look for nodes with the wrong taints; the next refresh will")
	}
	var requests []reconcile.Request
	for _, node := range nodes {
		if known && v.allowed(patchNodes) && r.settings.Retaint(node, pools) != node {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(node)})
		}
	}
	return requests
}

// Reconcile implements reconcile.Reconciler.
func (r *taintReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	v := r.watcher.current.Load()
	if !v.synced(nodeKind) || !v.allowed(patchNodes) {
		return reconcile.Result{}, nil
	}
	pools, known, err := v.pools(ctx)
	if !known {
		return reconcile.Result{}, err
	}
	node := &v1.Node{}
	if err := v.reader.Get(ctx, request.NamespacedName, node); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	wanted := r.settings.Retaint(node, pools)
	if wanted == node {
		return reconcile.Result{}, nil
	}
	// The patch replaces the whole list, so without the lock it could undo another writer's taint.
	err = r.writer.Patch(ctx, wanted, client.MergeFromWithOptions(node, client.MergeFromWithOptimisticLock{}))
	switch logger := klog.FromContext(ctx); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		// The newer node is on its way through the watch.
	case err != nil:
		return reconcile.Result{}, fmt.Errorf("setting the taints of node %s: %w", node.Name, err)
	case r.settings.Retaint(wanted, pools) != wanted:
		// A policy acts for a second after it is deleted. The write then changes nothing, so no event will follow.
		logger.V(1).Info("Admission undid a change to the node's taints, as an outdated policy of Berth's would")
		// If only an administrator can delete the policy, that may take days, so leave the retry to the next refresh.
		if v.allowed(right{verb: "delete", kind: mutatingKinds[0]}) {
			return reconcile.Result{RequeueAfter: retryPeriod}, nil
		}
	default:
		logger.Info("Set the node's taints", "addedByBerth", wanted.Annotations[admission.RecordAnnotation])
	}
	return reconcile.Result{}, nil
}
