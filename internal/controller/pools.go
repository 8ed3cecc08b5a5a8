package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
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
	// exported names the pools that have a gauge.
	exported sets.Set[string]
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
	return onChange(onlyVersionDiffers, func(q queue) { q.AddAfter(reconcile.Request{}, delay) })
}

// onChange calls add for every event but the updates that ignore accepts.
func onChange(ignore func(before, after client.Object) bool, add func(queue)) handler.EventHandler {
	return handler.Funcs{
		CreateFunc:  func(_ context.Context, _ event.CreateEvent, q queue) { add(q) },
		DeleteFunc:  func(_ context.Context, _ event.DeleteEvent, q queue) { add(q) },
		GenericFunc: func(_ context.Context, _ event.GenericEvent, q queue) { add(q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if !ignore(e.ObjectOld, e.ObjectNew) {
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
	if v.reader == nil || slices.ContainsFunc(allKinds, func(k *kind) bool { return k != podKind && v.loading(k) }) {
		return reconcile.Result{}, nil
	}
	stored, known := r.watcher.pools()
	pools := newPoolSet(stored)
	nodes, nodeErr := list[*v1.Node](ctx, v, nodeKind)
	namespaces, namespaceErr := list[*v1.Namespace](ctx, v, namespaceKind)
	pass, policyErr := newPolicyPass(ctx, v, r.writer)
	held, heldErr := holdsOf(ctx, v, r.settings, pools)
	if err := errors.Join(nodeErr, namespaceErr, policyErr, heldErr); err != nil {
		return reconcile.Result{}, err
	}
	pools = pools.without(held)
	slices.SortFunc(nodes, kube.ByName)

	// The opt-in policy and the policies of deleted pools belong to no pool.
	var unowned policyState
	if v.mutating {
		pass.ensure(ctx, admission.OptIn(), v.owners, &unowned)
	}
	reports, states := newReports(v, r.settings, pools, nodes, namespaces), map[string]*policyState{}
	enforced := len(slices.DeleteFunc(slices.Clone(pools.all), func(pool *admission.Pool) bool { return !pool.Enforced() }))
	// Each probe is a request that the server matches against every policy, so many pools are probed less often.
	probeTTL := max(minProbeTTL, time.Duration(enforced)*time.Second)
	maps.DeleteFunc(r.prober.passedAt, func(_ string, at time.Time) bool { return time.Since(at) >= probeTTL })
	for _, report := range reports {
		report.hold = held[report.pool.Name]
		states[report.pool.Name] = r.enforce(ctx, pass, report)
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

	r.exportMetrics(reports, known)

	errs, written, probing := []error{unowned.writeErr}, unowned.written, false
	for _, report := range reports {
		statusWritten, err := r.writeStatus(ctx, report)
		errs = append(errs, report.policies.writeErr, err)
		written = written || statusWritten || report.policies.written
		probing = probing || report.policies.probeErr != nil
	}
	if ctx.Err() != nil {
		return reconcile.Result{}, nil // The writes failed because the controller is stopping.
	}
	if !probing {
		r.probeDelay = 0
	}
	switch err := errors.Join(errs...); {
	case err != nil:
		return reconcile.Result{}, err
	case probing:
		r.probeDelay = min(max(2*r.probeDelay, firstProbeDelay), r.watcher.period)
		return reconcile.Result{RequeueAfter: r.probeDelay}, nil
	case written:
		// Conflict, NotFound and AlreadyExists count as written, so only the next pass shows that a write held.
		return reconcile.Result{RequeueAfter: retryPeriod}, nil
	case enforced > 0:
		return reconcile.Result{RequeueAfter: probeTTL}, nil
	default:
		return reconcile.Result{}, nil
	}
}

// enforce writes and probes a pool's policies. It returns nil if they can't be built, and so must be left as they are.
func (r *poolReconciler) enforce(ctx context.Context, pass *policyPass, report *report) *policyState {
	pool, state, v := report.pool, &report.policies, pass.view
	if !pool.Enforced() {
		return state
	}
	if pool.Invalid != nil || !v.synced(nodeKind) {
		return nil
	}
	owners := []metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "DedicatedPool", Name: pool.Name, UID: pool.Object.UID}}
	policies := r.settings.Policies(pool, pool.NodeNames(report.nodes), v.mutating)
	for _, policy := range policies {
		pass.ensure(ctx, policy, owners, state)
	}
	if state.written || !state.stored() {
		for _, policy := range policies {
			delete(r.prober.passedAt, policy.Probe.String())
		}
	}
	if state.stored() && v.allowed(patchStatus) {
		state.probeErr = r.prober.check(ctx, pool.Object, policies)
	}
	return state
}

// exportMetrics leaves the gauges of pools as they are while the pools are not known.
func (r *poolReconciler) exportMetrics(reports []*report, known bool) {
	if !known {
		poolsReadable.WithLabelValues().Set(0)
		return
	}
	poolsReadable.WithLabelValues().Set(1)
	exported := sets.New[string]()
	for _, report := range reports {
		if !report.pool.Enforced() && report.hold.Reason == "" {
			continue
		}
		exported.Insert(report.pool.Name)
		value := 0.0
		// Without the right to write status there is no probe, and so no proof.
		if report.enforced().Status == metav1.ConditionTrue && report.view.allowed(patchStatus) {
			value = 1
		}
		poolEnforced.WithLabelValues(report.pool.Name).Set(value)
	}
	for pool := range r.exported.Difference(exported) {
		poolEnforced.DeleteLabelValues(pool)
	}
	r.exported = exported
}

// logOrphans logs problems with policies that have no pool, and so no condition to report them in.
func (r *poolReconciler) logOrphans(ctx context.Context, state *policyState) {
	orphans := slices.Sorted(slices.Values(slices.Concat(state.outdated, state.leftover)))
	if len(orphans) > 0 && !slices.Equal(orphans, r.orphans) {
		klog.FromContext(ctx).Info("Policies that belong to no pool are out of date, and could not be changed", "toUpdate", state.outdated, "toDelete", state.leftover)
	}
	r.orphans = orphans
}

func (r *poolReconciler) writeStatus(ctx context.Context, report *report) (written bool, err error) {
	stored := report.pool.Object
	if !report.view.allowed(patchStatus) {
		return false, nil
	}
	var pods []*v1.Pod
	for _, node := range report.nodes {
		onNode, err := list[*v1.Pod](ctx, report.view, podKind, client.MatchingFields{nodeNameField: node.Name})
		if err != nil {
			return false, err
		}
		pods = append(pods, onNode...)
	}
	report.findAgents(ctx, r.settings, pods)
	updated := stored.DeepCopy()
	report.fill(&updated.Status, pods)
	if equality.Semantic.DeepEqual(stored.Status, updated.Status) {
		return false, nil
	}
	patch, err := client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{}).Data(updated)
	if err != nil {
		return false, err
	}
	// Only the metadata of the answer is read, since a malformed spec would not decode.
	target := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: kube.PoolKind.APIVersion, Kind: kube.PoolKind.Name}, ObjectMeta: metav1.ObjectMeta{Name: stored.Name}}
	err = r.writer.Status().Patch(ctx, target, client.RawPatch(types.MergePatchType, patch))
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return true, nil
	} else if err != nil {
		return false, fmt.Errorf("writing the status of pool %s: %w", stored.Name, err)
	}
	for _, now := range updated.Status.Conditions {
		before := meta.FindStatusCondition(stored.Status.Conditions, now.Type)
		if before == nil && now.Status == metav1.ConditionTrue || before != nil && before.Reason != now.Reason {
			klog.FromContext(ctx).Info("A pool's condition changed", "pool", stored.Name, "type", now.Type, "status", now.Status, "reason", now.Reason, "message", now.Message)
		}
	}
	return true, nil
}
