package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/controller/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// How long events of each kind are batched. A node change makes the API server recompile a policy, and pods change
// all the time.
const (
	poolDelay = 50 * time.Millisecond
	nodeDelay = 500 * time.Millisecond
	podDelay  = 2 * time.Second
)

// firstProbeDelay doubles with each pass in which a probe fails.
const firstProbeDelay = 100 * time.Millisecond

// poolReconciler writes the policies and the status of all pools in one pass, since each pool's depend on the others.
type poolReconciler struct {
	watcher  *watcher
	writer   client.Client
	settings admission.Settings
	prober   prober

	probeDelay time.Duration
	// orphans names the ownerless policies that the controller last logged as unable to update or delete.
	orphans []string
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func (r *poolReconciler) handlerFor(k *kind) handler.EventHandler {
	delay := poolDelay
	switch k {
	case nodeKind, namespaceKind:
		delay = nodeDelay
	case podKind:
		delay = podDelay
	}
	add := func(q queue) { q.AddAfter(reconcile.Request{}, delay) }
	return handler.Funcs{
		CreateFunc:  func(_ context.Context, _ event.CreateEvent, q queue) { add(q) },
		DeleteFunc:  func(_ context.Context, _ event.DeleteEvent, q queue) { add(q) },
		GenericFunc: func(_ context.Context, _ event.GenericEvent, q queue) { add(q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if !onlyVersionDiffers(e.ObjectOld, e.ObjectNew) {
				add(q)
			}
		},
	}
}

// onlyVersionDiffers is true of most updates to a trimmed node or pod.
func onlyVersionDiffers(before, after client.Object) bool {
	before = before.DeepCopyObject().(client.Object)
	before.SetResourceVersion(after.GetResourceVersion())
	return equality.Semantic.DeepEqual(before, after)
}

// Reconcile implements reconcile.Reconciler.
func (r *poolReconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	v := r.watcher.current.Load()
	// Pods take longest to load, and only status.requested needs them.
	if slices.ContainsFunc(allKinds, func(k *kind) bool { return k != podKind && v.loading(k) }) {
		return reconcile.Result{}, nil
	}
	pools, known, poolErr := v.pools(ctx)
	nodes, nodeErr := list[*v1.Node](ctx, v, nodeKind)
	namespaces, namespaceErr := list[*v1.Namespace](ctx, v, namespaceKind)
	pass, policyErr := newPolicyPass(ctx, v, r.writer)
	if err := errors.Join(poolErr, nodeErr, namespaceErr, policyErr); err != nil {
		return reconcile.Result{}, err
	}
	slices.SortFunc(nodes, func(a, b *v1.Node) int { return strings.Compare(a.Name, b.Name) })

	// The opt-in policy and the policies of deleted pools belong to no pool.
	var unowned policyState
	if v.mutating {
		pass.ensure(ctx, admission.OptIn(), v.owners, &unowned)
	}
	states := map[string]*policyState{}
	for _, pool := range pools {
		states[pool.Name] = r.enforce(ctx, pass, pool, nodes)
	}
	if known {
		pass.prune(ctx, func(pool string) *policyState {
			if state, exists := states[pool]; exists {
				return state
			}
			return &unowned
		})
	}
	r.logOrphans(ctx, &unowned)

	errs, waiting := []error{unowned.writeErr}, false
	for _, pool := range pools {
		report := newReport(v, r.settings, pool, pools, nodes)
		if state := states[pool.Name]; state != nil {
			report.policies = *state
			errs = append(errs, state.writeErr)
			waiting = waiting || state.probeErr != nil
		}
		errs = append(errs, r.writeStatus(ctx, report, namespaces))
	}
	if ctx.Err() != nil {
		return reconcile.Result{}, nil // The writes failed because the controller is stopping.
	}
	if err := errors.Join(errs...); err != nil || !waiting {
		r.probeDelay = 0
		return reconcile.Result{}, err
	}
	r.probeDelay = min(max(2*r.probeDelay, firstProbeDelay), r.watcher.period)
	return reconcile.Result{RequeueAfter: r.probeDelay}, nil
}

// enforce writes and probes a pool's policies. It returns nil if they can't be built, and so must be left as they are.
func (r *poolReconciler) enforce(ctx context.Context, pass *policyPass, pool *admission.Pool, nodes []*v1.Node) *policyState {
	state, v := &policyState{}, pass.view
	if !pool.Enforced() {
		return state
	}
	if pool.Invalid != nil || !v.synced(nodeKind) {
		return nil
	}
	owners := []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DedicatedPool", Name: pool.Name, UID: pool.Object.UID}}
	policies := r.settings.Policies(pool, pool.NodeNames(nodes), v.mutating)
	for _, policy := range policies {
		pass.ensure(ctx, policy, owners, state)
	}
	if state.written || !state.stored() {
		r.prober.forget(policies)
	}
	if state.stored() && v.allowed(patchStatus) {
		state.probeErr = r.prober.check(ctx, (*storedPool)(pool.Object), policies)
	}
	return state
}

// logOrphans logs problems with policies that have no pool, and so no condition to report them in.
func (r *poolReconciler) logOrphans(ctx context.Context, state *policyState) {
	orphans := slices.Sorted(slices.Values(slices.Concat(state.outdated, state.leftover)))
	if len(orphans) > 0 && !slices.Equal(orphans, r.orphans) {
		klog.FromContext(ctx).Info("Policies that belong to no pool are out of date, and could not be changed", "toUpdate", state.outdated, "toDelete", state.leftover)
	}
	r.orphans = orphans
}

func (r *poolReconciler) writeStatus(ctx context.Context, report *report, namespaces []*v1.Namespace) error {
	stored := (*storedPool)(report.pool.Object)
	if !report.view.allowed(patchStatus) {
		return nil
	}
	var pods []*v1.Pod
	for _, node := range report.nodes {
		onNode, err := list[*v1.Pod](ctx, report.view, podKind, client.MatchingFields{nodeNameField: node.Name})
		if err != nil {
			return err
		}
		pods = append(pods, onNode...)
	}
	updated := stored.clone()
	report.fill(&updated.Status, namespaces, pods)
	if equality.Semantic.DeepEqual(stored.Status, updated.Status) {
		return nil
	}
	err := r.writer.Status().Patch(ctx, updated, client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil // The newer pool is on its way through the watch.
	} else if err != nil {
		return fmt.Errorf("writing the status of pool %s: %w", stored.Name, err)
	}
	for _, now := range updated.Status.Conditions {
		before := meta.FindStatusCondition(stored.Status.Conditions, now.Type)
		if before == nil && now.Status == metav1.ConditionTrue || before != nil && before.Reason != now.Reason {
			klog.FromContext(ctx).Info("A pool's condition changed", "pool", stored.Name, "type", now.Type, "status", now.Status, "reason", now.Reason, "message", now.Message)
		}
	}
	return nil
}
