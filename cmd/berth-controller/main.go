// Command berth-controller reports the status of dedicated pools, and holds every scheduler to them.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/controller"
	"berth.dev/berth/internal/version"
)

const namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

func main() {
	err := newCommand().ExecuteContext(signals.SetupSignalHandler())
	klog.Flush()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	opts := controller.DefaultOptions(ownNamespace())
	command := &cobra.Command{
		Use: "berth-controller",
		Long: `berth-controller reports each DedicatedPool's status. For a pool with enforcement Warn or Deny it keeps the
pool's taint on its nodes, and writes the admission policies that hold every scheduler's pods to the pool. With
--rebalance-interval it carries out the plan of kubectl berth rebalance.

It does whatever it has the rights for, and a pool's conditions name those that it lacks. Scheduling never
depends on it.`,
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := opts.Validate(); err != nil {
				return err
			}
			log.SetLogger(klog.Background())
			restConfig, err := config.GetConfig()
			if err != nil {
				return fmt.Errorf("finding the cluster (see --kubeconfig): %w", err)
			}
			klog.InfoS("Starting berth-controller", "version", version.String(), "exemptNamespaces", opts.ExemptNamespaces)
			return controller.Run(command.Context(), restConfig, opts)
		},
	}
	command.SetVersionTemplate("{{.Version}}\n")

	flags, library := command.Flags(), flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(library)
	config.RegisterFlags(library)
	flags.AddGoFlag(library.Lookup("v"))
	flags.AddGoFlag(library.Lookup(config.KubeconfigFlagName))
	opts.AddFlags(flags)
	flags.BoolVar(&opts.LeaderElect, "leader-elect", opts.LeaderElect, "Act only while holding the lease berth-controller, so that several replicas can run.")
	flags.StringVar(&opts.LeaseNamespace, "leader-elect-resource-namespace", opts.LeaseNamespace, "The namespace of the lease, and of the ConfigMap berth-rebalance.")
	flags.StringVar(&opts.HealthAddress, "health-probe-bind-address", opts.HealthAddress, "Where to serve /healthz and /readyz, such as :8081. 0 is nowhere.")
	flags.StringVar(&opts.MetricsAddress, "metrics-bind-address", opts.MetricsAddress, "Where to serve /metrics over plain HTTP, such as :8080. 0 is nowhere.")
	flags.StringVar(&opts.OwnerRole, "owner-cluster-role", opts.OwnerRole, "A ClusterRole to own the namespace opt-in policy, so that uninstalling Berth removes it.")
	flags.DurationVar(&opts.Rebalance.Interval, "rebalance-interval", opts.Rebalance.Interval, "How often to carry out the plan of kubectl berth rebalance, such as 5m. 0 is never.")
	flags.DurationVar(&opts.Rebalance.MinAge, "rebalance-min-age", opts.Rebalance.MinAge, "How old a pod must be to be moved.")
	flags.BoolVar(&opts.Rebalance.DeleteLocalData, "rebalance-delete-local-data", false, "Also move pods with a disk-backed emptyDir, a hostPath or an ephemeral volume, whose data does not follow them.")
	flags.BoolVar(&opts.Rebalance.TiersOnly, "rebalance-tiers-only", false, "Only move pods off control-plane nodes, off taints that they don't tolerate and back to their pools. Leave crowded replicas and hot nodes alone.")
	flags.DurationVar(&opts.Rebalance.Timeout, "rebalance-timeout", opts.Rebalance.Timeout, "How long to wait for a moved pod's replacement to be Ready.")
	flags.StringVar(&opts.Rebalance.SchedulerConfig, "scheduler-config", "", "The scheduler's KubeSchedulerConfiguration file, to plan moves with. The default is that of the installed berth-scheduler.")
	return command
}

// ownNamespace is the pod's namespace, or outside a cluster the one that Berth installs to.
func ownNamespace() string {
	if data, err := os.ReadFile(namespaceFile); err == nil {
		return strings.TrimSpace(string(data))
	}
	return admission.DefaultNamespace
}
