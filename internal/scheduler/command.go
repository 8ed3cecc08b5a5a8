// Package scheduler is the berth-scheduler command: kube-scheduler's flags and run loop around Berth's engine.
package scheduler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	basecompatibility "k8s.io/component-base/compatibility"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/term"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
	"berth.dev/berth/internal/version"
)

// NewCommand returns the berth-scheduler command.
func NewCommand() *cobra.Command {
	opts := options.NewOptions()
	opts.LeaderElection.ResourceName = schedconfig.LeaseName
	opts.Flags.FlagSet("leader election").Lookup("leader-elect-resource-name").DefValue = schedconfig.LeaseName

	asDefault := opts.Flags.FlagSet("misc").Bool("as-default-scheduler", filepath.Base(os.Args[0]) == "kube-scheduler",
		"Take kube-scheduler's place: serve default-scheduler as well as berth, under the lease kube-scheduler. "+
			"It is on by default when the program is run under the name kube-scheduler.")

	cmd := &cobra.Command{
		Use: "berth-scheduler",
		Long: `Berth is a second Kubernetes scheduler, for pods with "schedulerName: berth". It steers them to
their dedicated node pools, lends them a bounded share of control-plane nodes, and keeps them
off nodes that are out of pod IPs.

It takes every flag of kube-scheduler, and a KubeSchedulerConfiguration with --config. It
adapts to API servers from ` + oldestServer.String() + ` on by itself.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wanted := cmd.Flags().Lookup("version").Value.String(); wanted != "false" {
				_, err := fmt.Fprintln(cmd.OutOrStdout(), version.String())
				return err
			}
			var running atomic.Pointer[engine.Assembly]
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			context.AfterFunc(server.SetupSignalContext(), func() {
				running.Load().Flush(ctx)
				cancel()
			})
			if err := run(ctx, opts, cmd.Flags(), *asDefault, &running); ctx.Err() == nil {
				return err
			}
			return nil
		},
	}

	global := opts.Flags.FlagSet("global")
	verflag.AddFlags(global)
	globalflag.AddGlobalFlags(global, cmd.Name(), logs.SkipLoggingConfigurationFlags())
	for _, flags := range opts.Flags.FlagSets {
		cmd.Flags().AddFlagSet(flags)
	}
	columns, _, _ := term.TerminalSize(cmd.OutOrStdout()) // Off a terminal it is 0, which means no wrapping.
	cliflag.SetUsageAndHelpFunc(cmd, *opts.Flags, columns)
	return cmd
}

func run(ctx context.Context, opts *options.Options, flags *pflag.FlagSet, asDefault bool, running *atomic.Pointer[engine.Assembly]) error {
	draft, err := schedconfig.Read(opts.ConfigFile)
	if err != nil {
		return err
	}
	if asDefault {
		draft = draft.AsDefaultScheduler()
	}
	// The server's version decides the feature gates, and they decide the rest, the log format included.
	server := newestServer
	if opts.WriteConfigTo == "" {
		server, err = awaitServer(ctx, opts.Master, kubeconfigOf(opts, draft))
		if err != nil {
			return err
		}
	}
	sawVersion := onUpgrade(server, flags.Changed(emulationFlag), func(now *utilversion.Version) {
		running.Load().Flush(ctx)
		restart(klog.FromContext(ctx), now)
	})
	globals := opts.ComponentGlobalsRegistry
	if err := errors.Join(forgetGateQueries(), emulate(server, flags), globals.Set()); err != nil {
		return err
	}
	gates := globals.FeatureGateFor(basecompatibility.DefaultKubeComponent)
	if err := logsapi.ValidateAndApply(opts.Logs, gates); err != nil {
		return err
	}
	cliflag.PrintFlags(flags)
	logVersions(klog.FromContext(ctx), server, globals.EffectiveVersionFor(basecompatibility.DefaultKubeComponent).EmulationVersion())

	opts.InformerName, err = cache.NewInformerName(component)
	if err != nil {
		return err
	}
	completed, sched, err := setup(ctx, opts, draft, running)
	if err != nil {
		return err
	}
	utilfeature.DefaultMutableFeatureGate.AddMetrics()
	globals.AddMetrics()
	legacyregistry.CustomMustRegister(engine.Collector(sched))

	access, err := watchAccess(ctx, completed, sawVersion)
	if err != nil {
		return err
	}
	if err := serve(ctx, completed, sched, access); err != nil {
		return err
	}
	return app.Run(ctx, completed, sched)
}
