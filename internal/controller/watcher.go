package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/klog/v2"
	nodeutil "k8s.io/kubernetes/pkg/util/node"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	nodeNameField = "spec.nodeName"
	// retryPeriod is how soon a loop looks again after a write whose outcome it must check.
	retryPeriod = time.Second
	// A refresh is repeated checksPerPeriod times a period while it fails or has just found something missing. While nothing changes,
	// the pause grows to idlePeriods.
	checksPerPeriod, idlePeriods = 10, 30
	// lossesToConfirm is how many more checks must agree before a right or an API counts as lost.
	lossesToConfirm = 3
	refreshTimeout  = 30 * time.Second
	syncPoll        = 50 * time.Millisecond
)

// watcher runs an informer for each kind that the server serves and RBAC lets the controller read. Both can change
// at any time, and a controller that declared its watches up front would fail to start without one of them.
type watcher struct {
	clientset kubernetes.Interface
	cache     cache.Cache
	ownerRole string
	period    time.Duration

	current      atomic.Pointer[view]
	subscribers  []subscriber
	poolInformer *feed.Informer
	poolFeed     *feed.Feed[[]*v1alpha1.DedicatedPool]

	// Only Start's goroutine uses the rest.
	informers map[*kind]cache.Informer
	checked   bool
	// losses counts the checks in a row that found a right or an API gone. doubted is the last of them, and a further loss starts the count again.
	losses  int
	doubted *view
}

type subscriber struct {
	loop controller.Controller
	// handlerFor returns nil for a kind that the loop has no use for.
	handlerFor func(*kind) handler.EventHandler
	wake       chan event.GenericEvent
}

func newWatcher(config *rest.Config, clientset kubernetes.Interface, informers cache.Cache, opts Options) *watcher {
	w := &watcher{clientset: clientset, cache: informers, ownerRole: opts.OwnerRole, period: opts.RefreshPeriod, informers: map[*kind]cache.Informer{}}
	w.current.Store(&view{})
	w.poolInformer = feed.Source{Kind: kube.PoolKind, Decode: func(data json.RawMessage) kube.Object { return pools.Decode(data) }}.Follow(config)
	w.poolFeed = feed.Of(w.poolInformer, (*v1alpha1.DedicatedPool).DeepCopy, func(byName map[string]*v1alpha1.DedicatedPool) []*v1alpha1.DedicatedPool {
		return slices.SortedFunc(maps.Values(byName), kube.ByName)
	})
	return w
}

// subscribe sends a loop the events of every watched kind. A change of the pools or of the view is sent as a
// pool event, which makes the loop check everything.
func (w *watcher) subscribe(loop controller.Controller, handlerFor func(*kind) handler.EventHandler) error {
	wake := make(chan event.GenericEvent, 1)
	w.subscribers = append(w.subscribers, subscriber{loop, handlerFor, wake})
	return loop.Watch(source.Channel(wake, handlerFor(poolKind)))
}

func (w *watcher) wake() {
	for _, s := range w.subscribers {
		select {
		case s.wake <- event.GenericEvent{Object: poolKind.object}:
		default:
		}
	}
}

// pools returns every pool. Unless they are known the list may be incomplete, so callers must not remove anything.
func (w *watcher) pools() (all []*v1alpha1.DedicatedPool, known bool) {
	all, err := w.poolFeed.Current()
	return all, err == nil
}

// Start implements manager.Runnable.
func (w *watcher) Start(ctx context.Context) error {
	go w.poolInformer.RunWithContext(ctx)
	// An edit to a pool often comes with the rights that the pool needs, so those are checked again.
	recheck := make(chan struct{}, 1)
	go func() {
		for generations := int64(0); ; {
			select {
			case <-ctx.Done():
				return
			case <-w.poolFeed.Changed:
			}
			w.wake()
			all, _ := w.pools()
			last := generations
			generations = 0
			for _, pool := range all {
				generations += pool.Generation
			}
			if generations != last && len(recheck) == 0 {
				recheck <- struct{}{}
			}
		}
	}()
	feed.Poll(ctx, w.period, idlePeriods*w.period, recheck, func(ctx context.Context) (changed bool) {
		last := w.current.Load()
		_ = wait.PollUntilContextCancel(ctx, w.period/checksPerPeriod, true, func(ctx context.Context) (bool, error) { // It fails only when ctx ends.
			err := w.refresh(ctx)
			if err != nil && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Could not check the API server's resources and rights; trying again")
			}
			return err == nil && w.losses == 0, nil
		})
		return w.current.Load() != last
	})
	return nil
}

// refresh checks the server, and wakes the loops if the view has changed. It leaves a loss out of the view until it is confirmed.
func (w *watcher) refresh(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	last := w.current.Load()
	next := *last
	if err := w.checkRights(bounded, &next); err != nil {
		return err
	}
	// An API server that is starting denies rights and hides APIs for a moment.
	if w.losses > 0 && next.lacksSomeOf(w.doubted) {
		w.losses = 0
	}
	if w.checked && next.lacksSomeOf(last) && w.losses < lossesToConfirm {
		w.losses, w.doubted = w.losses+1, &next
		return nil
	}
	w.losses = 0
	w.logRights(ctx, last, &next)
	for _, k := range allKinds {
		wanted := len(next.missing.intersect(readRights(k)...)) == 0 && (next.mutating || !slices.Contains(mutatingKinds, k))
		// On an error the old view stays, since the new one would lack this kind with no missing right to explain it.
		if err := w.setWatched(ctx, k, wanted); err != nil {
			return fmt.Errorf("watching %s: %w", k.Resource, err)
		}
	}
	w.checked, next.reader, next.informers = true, w.cache, maps.Clone(w.informers)
	if !next.equal(last) {
		w.current.Store(&next)
		w.wake()
	}
	return nil
}

func (w *watcher) checkRights(ctx context.Context, next *view) (err error) {
	next.mutating, err = kube.Serves(ctx, w.clientset.Discovery(), mutatingKinds[0].GroupVersionResource)
	if err != nil {
		return err
	}
	next.missing, err = missingRights(ctx, w.clientset, next.policyKinds())
	if err != nil || w.ownerRole == "" {
		return err
	}
	switch role, err := w.clientset.RbacV1().ClusterRoles().Get(ctx, w.ownerRole, metav1.GetOptions{}); {
	case err == nil:
		next.owners = []metav1.OwnerReference{{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: role.Name, UID: role.UID}}
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
		next.owners = nil
	default:
		return err
	}
	return nil
}

func (w *watcher) logRights(ctx context.Context, last, next *view) {
	logger, first := klog.FromContext(ctx), !w.checked
	if !next.mutating && (first || last.mutating) {
		logger.Info("MutatingAdmissionPolicy v1 is not served: nodes are tainted after they register, and no pod is given a toleration or a schedulerName")
	}
	if first || !slices.Equal(last.missing, next.missing) {
		logger.Info("Checked rights; work that needs a missing one is skipped", "missing", next.missing.String())
	}
	if w.ownerRole != "" && next.owners == nil && (first || last.owners != nil) {
		logger.Error(nil, "The owner of the opt-in policy is missing or may not be read, so uninstalling will not remove the policy", "clusterRole", w.ownerRole)
	}
}

func (w *watcher) setWatched(ctx context.Context, k *kind, wanted bool) error {
	if wanted == (w.informers[k] != nil) {
		return nil
	}
	if !wanted {
		delete(w.informers, k)
		return w.cache.RemoveInformer(ctx, k.object)
	}
	informer, err := w.cache.GetInformer(ctx, k.object, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	if k == podKind {
		byNode := func(pod client.Object) []string { return []string{pod.(*v1.Pod).Spec.NodeName} }
		if err := w.cache.IndexField(ctx, k.object, nodeNameField, byNode); err != nil {
			return err
		}
	}
	for _, s := range w.subscribers {
		if events := s.handlerFor(k); events != nil {
			if err := s.loop.Watch(&source.Informer{Informer: informer, Handler: events}); err != nil {
				return err
			}
		}
	}
	w.informers[k] = informer
	// The loops do nothing while a kind loads, and an empty kind sends no event when it is done.
	go func() {
		done := func(context.Context) (bool, error) { return informer.HasSynced() || informer.IsStopped(), nil }
		if wait.PollUntilContextCancel(ctx, syncPoll, false, done) == nil {
			w.wake()
		}
	}()
	return nil
}

// nodeAgentMark is the annotation of a trimmed pod that rules.IsNodeAgent accepted.
const nodeAgentMark = "node-agent"

// trimPod keeps a pod's node, and its total request as that of one nameless container. Pods are most of the cache.
func trimPod(object any) (any, error) {
	pod, ok := object.(*v1.Pod)
	if !ok || len(pod.Spec.Containers) == 1 && pod.Spec.Containers[0].Name == "" { // Trimmed already.
		return object, nil
	}
	requests := resourcehelper.PodRequests(kube.ClampPod(pod), resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true})
	trimmed := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Spec:       v1.PodSpec{NodeName: pod.Spec.NodeName, Containers: []v1.Container{{Resources: v1.ResourceRequirements{Requests: requests}}}},
	}
	if rules.IsNodeAgent(pod) {
		trimmed.Labels, trimmed.Annotations = pod.Labels, map[string]string{nodeAgentMark: ""}
	}
	return trimmed, nil
}

// trimDaemonSet drops the status, so that only a change of the spec wakes a loop.
func trimDaemonSet(object any) (any, error) {
	if set, ok := object.(*appsv1.DaemonSet); ok {
		set.Status, set.ManagedFields, set.Annotations = appsv1.DaemonSetStatus{}, nil, nil
	}
	return object, nil
}

// trimNode keeps, of a node's status, only what it offers and whether it is Ready. A heartbeat then changes nothing.
func trimNode(object any) (any, error) {
	node, ok := object.(*v1.Node)
	if !ok {
		return object, nil
	}
	status := v1.NodeStatus{Allocatable: node.Status.Allocatable}
	if nodeutil.IsNodeReady(node) {
		status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	}
	node.Status, node.ManagedFields = status, nil
	kube.ClampQuantities(node)
	return node, nil
}
