// Package controller is berth-controller: it reports each pool's status, keeps the taints of enforced pools on
// their nodes, writes the admission policies, and moves pods back to better nodes. It does whichever of these it has
// the rights for.
package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	// name is the controller's lease and field manager.
	name = "berth-controller"
	// taintWorkers is how many nodes are patched at once. With no mutating policy, this is the race with the scheduler.
	taintWorkers = 8
)

// Options configures the controller.
type Options struct {
	admission.Settings
	// LeaderElect makes the controller act only while it holds its lease in LeaseNamespace.
	LeaderElect    bool
	LeaseNamespace string
	// HealthAddress and MetricsAddress are where to serve. "0" serves nothing.
	HealthAddress, MetricsAddress string
	// OwnerRole, if set, names the ClusterRole that owns the policy that belongs to no pool.
	OwnerRole string
	// RefreshPeriod is the least time between checks of the server's resources and of the controller's rights.
	RefreshPeriod time.Duration
	Rebalance     RebalanceOptions
}

// Validate names the flag of each option that is wrong.
func (o Options) Validate() error {
	return errors.Join(o.Settings.Validate(), o.Rebalance.validate())
}

// DefaultOptions returns the options of a controller that is installed in the namespace.
func DefaultOptions(namespace string) Options {
	return Options{
		Settings:       admission.DefaultSettings(namespace),
		LeaseNamespace: namespace,
		HealthAddress:  "0",
		MetricsAddress: "0",
		RefreshPeriod:  10 * time.Second,
		Rebalance:      RebalanceOptions{MinAge: 5 * time.Minute, Timeout: 5 * time.Minute},
	}
}

// Run runs the controller until ctx ends or it loses its lease.
func Run(ctx context.Context, restConfig *rest.Config, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	restConfig = rest.CopyConfig(restConfig)
	restConfig.WarningHandlerWithContext = warningHandler{}
	clientset, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return err
	}
	mgr, err := newManager(ctx, restConfig, opts)
	if err != nil {
		return fmt.Errorf("connecting to %s: %w", restConfig.Host, err)
	}
	writer := client.WithFieldOwner(mgr.GetClient(), name)
	watches := newWatcher(restConfig, clientset, mgr.GetCache(), opts)
	taints := &taintReconciler{watcher: watches, writer: writer, settings: opts.Settings}
	taintLoop, taintErr := controller.New("taints", mgr, controller.Options{Reconciler: taints, MaxConcurrentReconciles: taintWorkers, RateLimiter: retryLimiter(opts)})
	pools := &poolReconciler{watcher: watches, writer: writer, settings: opts.Settings, prober: prober{writer: writer, passedAt: map[string]time.Time{}}}
	poolLoop, poolErr := controller.New("pools", mgr, controller.Options{
		Reconciler:  pools,
		RateLimiter: retryLimiter(opts),
		// Its single request covers every pool, so it has no name to log.
		LogConstructor: func(*reconcile.Request) klog.Logger { return mgr.GetLogger().WithValues("controller", "pools") },
	})
	if err := errors.Join(taintErr, poolErr); err != nil {
		return err
	}
	errs := []error{
		mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping),
		watches.subscribe(taintLoop, taints.handlerFor), watches.subscribe(poolLoop, pools.handlerFor), mgr.Add(watches),
	}
	if opts.Rebalance.Interval > 0 {
		errs = append(errs, mgr.Add(&rebalancer{
			RebalanceOptions: opts.Rebalance, watcher: watches, restConfig: restConfig, clientset: clientset,
			recorder: mgr.GetEventRecorder(name), namespace: opts.LeaseNamespace,
		}))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// retryLimiter retries a failed write at least once a period. The default would wait for up to 17 minutes.
func retryLimiter(opts Options) workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](poolDelay, opts.RefreshPeriod)
}

func newManager(ctx context.Context, restConfig *rest.Config, opts Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	runningPods := fields.AndSelectors(
		fields.OneTermNotEqualSelector(nodeNameField, ""),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)),
	)
	return manager.New(restConfig, manager.Options{
		Scheme:      scheme,
		Logger:      klog.FromContext(ctx),
		BaseContext: func() context.Context { return context.WithoutCancel(ctx) },
		Cache: cache.Options{
			// Only the watcher starts informers: one that RBAC forbids would block its reader forever.
			ReaderFailOnMissingInformer:  true,
			DefaultUnsafeDisableDeepCopy: new(true),
			DefaultTransform:             cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&v1.Pod{}:           {Field: runningPods, Transform: trimPod},
				&v1.Node{}:          {Transform: trimNode},
				&appsv1.DaemonSet{}: {Transform: trimDaemonSet},
			},
		},
		// Names must otherwise be unique in the process, and Run could be called only once.
		Controller:                    config.Controller{SkipNameValidation: new(true)},
		LeaderElection:                opts.LeaderElect,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       opts.LeaseNamespace,
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        opts.HealthAddress,
		Metrics:                       metricsserver.Options{BindAddress: opts.MetricsAddress},
	})
}
