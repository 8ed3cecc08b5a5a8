// Package engine assembles a running scheduler: kube-scheduler's machinery, Berth's plugins and the search by tier.
package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/scheduler/search"
)

// Assembly is what Berth adds to one scheduler: pass Options to scheduler.New, then call Install on the result.
type Assembly struct {
	// NoShortcuts is passed on to the search.
	NoShortcuts bool
	// Events, if set, is the client by which a burst's events are sent after its bindings.
	Events eventsclient.EventsV1Interface

	config   *config.KubeSchedulerConfiguration
	snapshot *cache.Snapshot
	events   *heldEvents
}

// Assemble prepares a scheduler with this config.
func Assemble(cfg *config.KubeSchedulerConfiguration) *Assembly {
	return &Assembly{config: cfg, snapshot: cache.NewEmptySnapshot()}
}

// Options returns the config, and Berth's plugins, as scheduler.New takes them.
func (a *Assembly) Options() []scheduler.Option {
	return []scheduler.Option{
		scheduler.WithComponentConfigVersion(a.config.APIVersion),
		scheduler.WithProfiles(a.config.Profiles...),
		scheduler.WithPercentageOfNodesToScore(a.config.PercentageOfNodesToScore),
		scheduler.WithPodInitialBackoffSeconds(a.config.PodInitialBackoffSeconds),
		scheduler.WithPodMaxBackoffSeconds(a.config.PodMaxBackoffSeconds),
		scheduler.WithExtenders(a.config.Extenders...),
		scheduler.WithParallelism(a.config.Parallelism),
		scheduler.WithFrameworkOutOfTreeRegistry(schedconfig.Registry()),
		scheduler.WithNodeInfoSnapshot(a.snapshot),
	}
}

// Install adds what a plugin can't: the search by tier, the limit on a pod group's preemption, paced and confirmed bindings, and a
// loop that waits for no write. Call it before the scheduler's informers start. A config with none of Berth's plugins is left stock.
func (a *Assembly) Install(ctx context.Context, sched *scheduler.Scheduler) {
	if !schedconfig.UsesBerth(a.config) {
		return
	}
	byTier := search.New(ctx, a.snapshot, a.config)
	byTier.NoShortcuts = a.NoShortcuts
	sched.SchedulePod = holdGroups(byTier.SchedulePod)
	pace := make(pacer, bindingsInFlight)
	writeFailuresAside(ctx, sched, pace)
	sched.SchedulingQueue = quieten(ctx, sched)
	if a.Events != nil {
		a.events = holdEvents(ctx, a.Events, pace, a.config.ClientConnection.QPS)
	}
	next := sched.NextEntity
	// Only the leader asks its queue for pods.
	lead := sync.OnceFunc(func() {
		for _, profile := range sched.Profiles {
			for _, leader := range plugin.All[plugin.Leader](profile) {
				leader.Lead()
			}
		}
	})
	sched.NextEntity = func(logger klog.Logger) (framework.QueuedEntityInfo, error) {
		lead()
		pace.enter(ctx)()
		if a.events != nil {
			a.events.idleSince.Store(new(time.Now()))
			defer a.events.idleSince.Store(nil)
		}
		return next(logger)
	}
	for name, profile := range sched.Profiles {
		plugin.RegisterMetrics(name)
		sched.Profiles[name] = newBinder(adaptPreemption(profile, sched.SchedulingQueue), pace, a.events)
	}
	// The profiles share the slice, and keep the plain extenders.
	sched.Extenders = slices.Clone(sched.Extenders)
	for i, extender := range sched.Extenders {
		sched.Extenders[i] = extenderBinder{extender, ctx, sched.Cache, pace}
	}
}

// Flush sends the events that are being held. A nil Assembly has none.
func (a *Assembly) Flush(ctx context.Context) {
	if a != nil && a.events != nil {
		a.events.flush(ctx)
	}
}

// Run schedules pods until ctx ends, with no leader election and no HTTP server.
func Run(ctx context.Context, restConfig *rest.Config, cfg *config.KubeSchedulerConfiguration) error {
	client, err := kubernetes.NewForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("making the scheduler's client: %w", err)
	}
	dynamicClient, err := dynamic.NewForConfig(restConfig)
	if err != nil {
		return fmt.Errorf("making the scheduler's client: %w", err)
	}
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client.EventsV1()})
	defer broadcaster.Shutdown()

	informers := scheduler.NewInformerFactory(client, 0, nil)
	dynamicInformers := dynamicinformer.NewDynamicSharedInformerFactory(dynamicClient, 0)
	assembly := Assemble(cfg)
	assembly.Events = client.EventsV1()
	sched, err := scheduler.New(ctx, client, informers, dynamicInformers, profile.NewRecorderFactory(broadcaster),
		append(assembly.Options(), scheduler.WithKubeConfig(restConfig))...)
	if err != nil {
		return fmt.Errorf("building the scheduler: %w", err)
	}
	assembly.Install(ctx, sched)

	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		return fmt.Errorf("recording events: %w", err)
	}
	informers.Start(ctx.Done())
	dynamicInformers.Start(ctx.Done())
	informers.WaitForCacheSync(ctx.Done())
	dynamicInformers.WaitForCacheSync(ctx.Done())
	if err := sched.WaitForHandlersSync(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("loading the cluster: %w", err)
	}
	sched.Run(ctx)
	return nil
}

const reasonGroup = "the pod is in a pod group, and Berth runs without the feature gate GenericWorkload, so it would bind a gang's pods one by one"

type schedulePod = func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (scheduler.ScheduleResult, error)

// holdGroups keeps the members of a pod group Pending, where the server has pod groups and Berth's feature gates do not.
func holdGroups(next schedulePod) schedulePod {
	if utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		return next
	}
	return func(ctx context.Context, profile framework.Framework, state fwk.CycleState, queued *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		if queued.Pod.Spec.SchedulingGroup == nil {
			return next(ctx, profile, state, queued)
		}
		return scheduler.ScheduleResult{}, &framework.FitError{Pod: queued.Pod, Diagnosis: framework.Diagnosis{
			NodeToStatus: framework.NewDefaultNodeToStatus(), UnschedulablePlugins: sets.New(names.GangScheduling), PreFilterMsg: reasonGroup,
		}}
	}
}
