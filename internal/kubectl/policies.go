package kubectl

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	mutatingFlag        = "mutating-policies"
	poolsResource       = "dedicatedpools.berth.dev"
	deploymentsResource = "deployments.apps"
)

type policiesOptions struct {
	*Env
	flags    *pflag.FlagSet
	settings admission.Settings
	mutating bool
}

func newPolicies(env *Env) *cobra.Command {
	o := &policiesOptions{Env: env, settings: admission.DefaultSettings(admission.DefaultNamespace)}
	cmd := &cobra.Command{
		Use:   "policies",
		Short: "Print the admission policies that hold every scheduler to the pools",
		Long: `Prints the policies and bindings that berth-controller would write, for you to review and apply. It changes nothing.

A pool's policies name its nodes, so apply them again when a pool or its nodes change. Settings that no flag gives
are those of the installed berth-controller. A pool that is not valid is named and left out, with exit code 1.`,
		Example: `  # Apply them
  kubectl berth policies | kubectl apply --server-side -f -

  # Build them from files, for a cluster older than Kubernetes 1.36
  kubectl berth policies -f pools.yaml -f nodes.yaml --mutating-policies=false`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	o.flags = cmd.Flags()
	o.format.addFlag(cmd, "json", "yaml")
	o.settings.AddFlags(o.flags)
	o.flags.BoolVar(&o.mutating, mutatingFlag, true, "Include the mutating policies. Unless it is given, this follows the cluster")
	return cmd
}

func (o *policiesOptions) run(ctx context.Context) error {
	state, err := o.Load(ctx, "nodes", poolsResource, deploymentsResource)
	if err != nil {
		return err
	}
	// An output that lacks every pool would pass for a cluster with nothing to enforce.
	if state.Hides(poolsResource) {
		return fmt.Errorf("no policy can be built without the right to list %s", poolsResource)
	}
	o.Warn(state.Notes...)
	if err := o.completeSettings(state); err != nil {
		return err
	}
	if err := o.completeMutating(ctx, state); err != nil {
		return err
	}
	objects, complete := o.build(state)
	if err := o.printObjects(objects); err != nil || complete {
		return err
	}
	return errFindings
}

// completeSettings follows the installed controller, which takes policies built from other settings to be out of date.
func (o *policiesOptions) completeSettings(state *cluster.State) error {
	installed, err := state.PolicySettings()
	if err != nil {
		return err
	}
	if state.Hides(deploymentsResource) {
		o.Warn("you may not look for berth-controller's Deployment, so its settings are taken to be the defaults")
	}
	if !o.flags.Changed(admission.ExemptNamespacesFlag) {
		o.settings.ExemptNamespaces = installed.ExemptNamespaces
	}
	if !o.flags.Changed(admission.ControlPlaneLabelsFlag) {
		o.settings.ControlPlaneLabels = installed.ControlPlaneLabels
	}
	return o.settings.Validate()
}

func (o *policiesOptions) completeMutating(ctx context.Context, state *cluster.State) error {
	switch {
	case o.flags.Changed(mutatingFlag):
		return nil
	case len(o.Files) == 0:
		config, err := o.RESTConfig()
		if err != nil {
			return err
		}
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err == nil {
			o.mutating, err = kube.Serves(ctx, client, admissionv1.SchemeGroupVersion.WithResource("mutatingadmissionpolicies"))
		}
		if err != nil {
			return err
		}
	default:
		// A snapshot has its server's version. Plain files have none.
		if server, err := version.ParseGeneric(state.ServerVersion); err == nil {
			o.mutating = server.AtLeast(admission.MutatingSince)
		}
	}
	if !o.mutating {
		o.Warn("this cluster has no MutatingAdmissionPolicy v1, so these policies taint no node, add no toleration and opt no namespace in")
	}
	return nil
}

// build reports whether every pool could be read.
func (o *policiesOptions) build(state *cluster.State) (objects []admission.Object, complete bool) {
	nodes, enforced := cluster.All[*v1.Node](state), false
	complete = true
	if o.mutating {
		objects = admission.OptIn().Objects()
	}
	for _, pool := range admission.Compile(cluster.All[*v1alpha1.DedicatedPool](state)) {
		// In a snapshot, an enforcement that could not be read defaults to None.
		if !pool.Enforced() && !pool.Malformed() {
			continue
		}
		enforced = true
		if pool.Invalid != nil {
			o.Say(fmt.Sprintf("error: pool %q is left out: %v", pool.Name, pool.Invalid))
			complete = false
			continue
		}
		names := pool.NodeNames(nodes)
		if len(names) == 0 {
			o.Warn(fmt.Sprintf("pool %s selects no node, so its policy has none to keep spec.nodeName from naming", pool.Name))
		}
		if state.Observed && o.settings.CoversAllWorkers(pool, nodes) {
			o.Warn(fmt.Sprintf("pool %s selects every worker, so its taint will leave none for other pods", pool.Name))
		}
		for _, policy := range o.settings.Policies(pool, names, o.mutating) {
			objects = append(objects, policy.Objects()...)
		}
	}
	if !enforced {
		o.Warn("no pool has enforcement Warn or Deny")
	}
	return objects, complete
}

// print writes YAML as separate documents, which diff well, and JSON as one List.
func (o *policiesOptions) printObjects(objects []admission.Object) error {
	if o.format == JSON {
		list := metav1.List{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []runtime.RawExtension{}}
		for _, object := range objects {
			list.Items = append(list.Items, runtime.RawExtension{Object: object})
		}
		return o.format.Encode(o.Out, list)
	}
	return writeObjects(o.Out, o.format, slices.Values(objects))
}
