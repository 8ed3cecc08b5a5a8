package scheduler

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	configv1 "k8s.io/kube-scheduler/config/v1"
	appconfig "k8s.io/kubernetes/cmd/kube-scheduler/app/config"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"

	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

// kubeconfigOf follows kube-scheduler, where a config file overrides the flag, except that the flag still serves
// when the file names no kubeconfig.
func kubeconfigOf(opts *options.Options, draft *schedconfig.Draft) string {
	return cmp.Or(draft.Kubeconfig(), opts.Deprecated.Kubeconfig)
}

// setup does the work of app.Setup, which can't be given a config with other defaults, or a snapshot to share.
func setup(ctx context.Context, opts *options.Options, draft *schedconfig.Draft, running *atomic.Pointer[engine.Assembly]) (*appconfig.CompletedConfig, *scheduler.Scheduler, error) {
	cfg, err := draft.Complete()
	if err != nil {
		return nil, nil, err
	}
	// Berth's search signs and batches pods itself, so the queue would sign each one for nothing.
	if schedconfig.UsesBerth(cfg) && utilfeature.DefaultFeatureGate.Enabled(features.OpportunisticBatching) {
		if err := utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{string(features.OpportunisticBatching): false}); err != nil {
			return nil, nil, err
		}
	}
	opts.ComponentConfig = cfg
	opts.ComponentConfig.ClientConnection.Kubeconfig = kubeconfigOf(opts, draft)
	if opts.ConfigFile != "" {
		// The options would read the file again. Without it they would apply the flags that a file overrides.
		opts.ConfigFile = ""
		opts.Flags.FlagSet("deprecated").VisitAll(func(flag *pflag.Flag) { flag.Changed = false })
	}
	opts.ApplyLeaderElectionTo(cfg)
	defaultServing(opts, cfg.ClientConnection.Kubeconfig)
	if err := utilerrors.NewAggregate(append(opts.Validate(), checkElection(cfg))); err != nil {
		return nil, nil, err
	}
	incomplete, err := opts.Config(ctx)
	if err != nil {
		return nil, nil, err
	}
	completed := incomplete.Complete()
	if draft.IsDefaultScheduler() {
		if err := standInForKubeScheduler(&completed, draft); err != nil {
			return nil, nil, err
		}
	}
	var lease *lease
	if completed.LeaderElection != nil {
		// The election's metrics would otherwise go by kube-scheduler's name.
		completed.LeaderElection.Name = completed.ComponentConfig.LeaderElection.ResourceName
		lease, err = fenceWrites(&completed)
		if err != nil {
			return nil, nil, err
		}
	}

	var profiles []config.KubeSchedulerProfile
	assembly := engine.Assemble(&completed.ComponentConfig)
	// Events have a rate limit of their own, as in kube-scheduler.
	if assembly.Events, err = eventsclient.NewForConfig(completed.KubeConfig); err != nil {
		return nil, nil, err
	}
	sched, err := scheduler.New(ctx, completed.Client, completed.InformerFactory, completed.DynInformerFactory,
		completed.EventBroadcaster.NewRecorder, append(assembly.Options(),
			scheduler.WithKubeConfig(completed.KubeConfig),
			scheduler.WithPodMaxInUnschedulablePodsDuration(completed.PodMaxInUnschedulablePodsDuration),
			scheduler.WithBuildFrameworkCapturer(func(profile config.KubeSchedulerProfile) { profiles = append(profiles, profile) }),
		)...)
	if err != nil {
		return nil, nil, err
	}
	// Before Install, so that the lease is checked after any wait for the pacer.
	if lease != nil {
		lease.fenceScheduler(ctx, sched)
	}
	assembly.Install(ctx, sched)
	running.Store(assembly)
	if err := options.LogOrWriteConfig(klog.FromContext(ctx), opts.WriteConfigTo, &completed.ComponentConfig, profiles); err != nil {
		return nil, nil, err
	}
	return &completed, sched, nil
}

// defaultServing fills in the options about which kube-scheduler complains when they are left out.
func defaultServing(opts *options.Options, kubeconfig string) {
	// In a pod, the secure port checks tokens with the scheduler's own account. Elsewhere it can do the same.
	_, notInCluster := rest.InClusterConfig()
	if notInCluster != nil && kubeconfig != "" && opts.Master == "" &&
		opts.Authentication.RemoteKubeConfigFile == "" && opts.Authorization.RemoteKubeConfigFile == "" {
		opts.Authentication.RemoteKubeConfigFile, opts.Authorization.RemoteKubeConfigFile = kubeconfig, kubeconfig
		opts.Authentication.SkipInClusterLookup = true
	}
	// component-base logs an error unless some metric's labels are limited. No metric has this name.
	if opts.Metrics.AllowListMapping == nil && opts.Metrics.AllowListMappingManifest == "" {
		opts.Metrics.AllowListMapping = map[string]string{"none,none": "none"}
	}
}

// checkElection refuses coordinated election, in which app.Run always stands as a candidate for the lease kube-scheduler.
func checkElection(cfg *config.KubeSchedulerConfiguration) error {
	if cfg.LeaderElection.LeaderElect && cfg.LeaderElection.ResourceName != configv1.SchedulerDefaultLockObjectName &&
		utilfeature.DefaultFeatureGate.Enabled(features.CoordinatedLeaderElection) {
		return errors.New("the feature gate CoordinatedLeaderElection works only with the lease kube-scheduler: turn it off")
	}
	return nil
}
