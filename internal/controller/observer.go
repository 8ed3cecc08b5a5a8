package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"berth.dev/berth/internal/kube"
)

const (
	nodeNameField = "spec.nodeName"
	// retryPeriod is how soon a survey is repeated if it failed, or found no CRD.
	retryPeriod   = time.Second
	surveyTimeout = 30 * time.Second
	syncPoll      = 50 * time.Millisecond
)

// observer surveys the server again and again, and watches each kind for as long as it is served and may be read.
// A controller that declared its watches up front would fail to start without one of them.
type observer struct {
	clientset kubernetes.Interface
	cache     cache.Cache
	ownerRole string
	period    time.Duration

	current     atomic.Pointer[view]
	subscribers []subscriber

	// The rest belongs to Start.
	informers map[*kind]cache.Informer
	// asked is when the rights were last asked for, and absent is when the CRD was first missed.
	asked, absent time.Time
}

type subscriber struct {
	loop controller.Controller
	// handlerFor returns nil for a kind that the loop has no use for.
	handlerFor func(*kind) handler.EventHandler
	wake       chan event.GenericEvent
}

func newObserver(clientset kubernetes.Interface, informers cache.Cache, opts Options) *observer {
	o := &observer{clientset: clientset, cache: informers, ownerRole: opts.OwnerRole, period: opts.SurveyPeriod, informers: map[*kind]cache.Informer{}}
	o.current.Store(&view{})
	return o
}

// subscribe sends a loop the events of each kind that comes to be watched. A new view may change anything, as a
// pool may, so it goes to the handler for pools.
func (o *observer) subscribe(loop controller.Controller, handlerFor func(*kind) handler.EventHandler) error {
	wake := make(chan event.GenericEvent, 1)
	o.subscribers = append(o.subscribers, subscriber{loop, handlerFor, wake})
	return loop.Watch(source.Channel(wake, handlerFor(poolKind)))
}

func (o *observer) wake() {
	for _, s := range o.subscribers {
		select {
		case s.wake <- event.GenericEvent{Object: poolKind.object}:
		default:
		}
	}
}

// Start implements manager.Runnable.
func (o *observer) Start(ctx context.Context) error {
	for {
		err := o.survey(ctx)
		if err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not survey the API server; trying again")
		}
		pause := o.period
		if err != nil || !o.absent.IsZero() {
			pause = min(pause, retryPeriod)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func (o *observer) survey(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	next := *o.current.Load()
	if err := o.findCRD(bounded, &next); err != nil {
		return err
	}
	asked := o.asked
	if time.Since(asked) >= o.period {
		if err := o.findRights(bounded, &next); err != nil {
			return err
		}
		asked = time.Now()
	}
	for _, k := range allKinds {
		wanted := len(next.missing.among(toRead(k)...)) == 0
		switch {
		case k == poolKind:
			wanted = wanted && !next.noCRD && (o.absent.IsZero() || o.informers[k] != nil)
		case slices.Contains(mutatingKinds, k):
			wanted = wanted && next.mutating
		}
		// The view is withheld on an error: one that neither sees a kind nor lacks a right to it would mislead.
		if err := o.setWatched(ctx, k, wanted); err != nil {
			return fmt.Errorf("watching %s: %w", k.Resource, err)
		}
	}
	o.asked, next.reader, next.informers = asked, o.cache, maps.Clone(o.informers)
	o.current.Store(&next)
	o.wake()
	return nil
}

func (o *observer) findCRD(ctx context.Context, next *view) error {
	served, err := kube.Serves(ctx, o.clientset.Discovery(), poolKind.GroupVersionResource)
	switch logger := klog.FromContext(ctx); {
	case err != nil:
		return err
	case !served && o.absent.IsZero():
		logger.Info("Waiting for the DedicatedPool CRD to be installed", "crd", poolKind.GroupResource().String())
		o.absent = time.Now()
	case served && !o.absent.IsZero():
		logger.Info("The DedicatedPool CRD is installed")
		o.absent = time.Time{}
	}
	// One answer from an API server that is starting must not strip every pool's taint.
	next.noCRD = !served && time.Since(o.absent) >= o.period
	return nil
}

func (o *observer) findRights(ctx context.Context, next *view) (err error) {
	logger, first, last := klog.FromContext(ctx), o.asked.IsZero(), *next
	if next.mutating, err = kube.Serves(ctx, o.clientset.Discovery(), mutatingKinds[0].GroupVersionResource); err != nil {
		return err
	}
	if !next.mutating && (first || last.mutating) {
		logger.Info("MutatingAdmissionPolicy v1 is not served: nodes are tainted after they register, and no pod is given a toleration or a schedulerName")
	}
	if next.missing, err = missingRights(ctx, o.clientset, next.policyKinds()); err != nil {
		return err
	}
	if first || !slices.Equal(last.missing, next.missing) {
		if len(next.missing) > 0 {
			logger.Info("Running without some rights, and leaving undone what needs them", "missing", next.missing.String())
		} else {
			logger.Info("Running with every right")
		}
	}
	if o.ownerRole == "" {
		return nil
	}
	switch role, err := o.clientset.RbacV1().ClusterRoles().Get(ctx, o.ownerRole, metav1.GetOptions{}); {
	case err == nil:
		next.owners = []metav1.OwnerReference{{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: role.Name, UID: role.UID}}
	case !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err):
		return err
	case first || next.owners != nil:
		logger.Error(err, "The opt-in policy gets no owner, so uninstalling will not remove it", "clusterRole", o.ownerRole)
		next.owners = nil
	}
	return nil
}

func (o *observer) setWatched(ctx context.Context, k *kind, wanted bool) error {
	if wanted == (o.informers[k] != nil) {
		return nil
	}
	if !wanted {
		delete(o.informers, k)
		return o.cache.RemoveInformer(ctx, k.object)
	}
	informer, err := o.cache.GetInformer(ctx, k.object, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	if k == podKind {
		byNode := func(pod client.Object) []string { return []string{pod.(*v1.Pod).Spec.NodeName} }
		if err := o.cache.IndexField(ctx, k.object, nodeNameField, byNode); err != nil {
			return err
		}
	}
	for _, s := range o.subscribers {
		if events := s.handlerFor(k); events != nil {
			if err := s.loop.Watch(&source.Informer{Informer: informer, Handler: events}); err != nil {
				return err
			}
		}
	}
	o.informers[k] = informer
	// The loops do nothing while a kind loads, and an empty kind sends no event when it is done.
	go func() {
		settled := func(context.Context) (bool, error) { return informer.HasSynced() || informer.IsStopped(), nil }
		if wait.PollUntilContextCancel(ctx, syncPoll, false, settled) == nil {
			o.wake()
		}
	}()
	return nil
}
