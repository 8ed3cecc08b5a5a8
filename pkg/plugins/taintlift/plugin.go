// Package taintlift is the scheduler plugin that takes the place of TaintToleration's Filter. It lets a pod past
// the taints that ControlPlaneHeadroom and DedicatedPool vouch for, and is the stock rule for all others. Once the pod
// is bound, it adds the toleration that a descheduler looks for.
package taintlift

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	appslisters "k8s.io/client-go/listers/apps/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"

	"berth.dev/berth/internal/plugin"
)

type taintLift struct {
	*tolerator
	handle     fwk.Handle
	stock      *tainttoleration.TaintToleration
	daemonSets appslisters.DaemonSetLister
	// rankings holds what was lifted for each pod when it was last refused, since a hint has no cycle to ask.
	rankings *plugin.PodMap[*plugin.Ranking]
}

var (
	_ fwk.SignPlugin        = &taintLift{}
	_ fwk.FilterPlugin      = &taintLift{}
	_ fwk.ReservePlugin     = &taintLift{}
	_ fwk.EnqueueExtensions = &taintLift{}

	_ plugin.Explainer = &taintLift{}
	_ plugin.Auditor   = &taintLift{}
	_ plugin.Leader    = &taintLift{}
)

// Name is the plugin's name in a scheduler config.
const Name = "TaintLift"

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{Name: Name, New: New, Args: plugin.NoArgs, Enable: enable, Inputs: []plugin.Input{plugin.DaemonSets}}

// enable puts the plugin in the place of TaintToleration's Filter, where a rule has taints to lift.
func enable(profile *plugin.Profile) {
	plugins, lift := profile.Plugins, config.Plugin{Name: Name}
	wanted := profile.LiftsTaints && profile.RunsAt(plugins.Filter, names.TaintToleration) &&
		!plugin.Disables(plugins.MultiPoint, Name) && !plugin.Disables(plugins.Filter, Name)
	switch {
	case wanted && plugin.IndexOf(plugins.Filter.Enabled, names.TaintToleration) >= 0:
		plugin.Insert(&plugins.Filter, lift, names.TaintToleration)
	case wanted && plugin.Disables(plugins.MultiPoint, "*"):
		plugin.Insert(&plugins.MultiPoint, lift, "")
	case wanted, plugin.IndexOf(plugins.MultiPoint.Enabled, Name) >= 0:
		profile.AddDefault(lift, names.NodePorts)
	}
	if profile.RunsAt(plugins.Filter, Name) {
		plugin.TurnOff(&plugins.Filter, names.TaintToleration)
	}
}

func (*taintLift) Name() string { return Name }

// SignPod leaves what decides the lifting to the plugins that decide it.
func (pl *taintLift) SignPod(ctx context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return pl.stock.SignPod(ctx, pod)
}

func (pl *taintLift) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		plugin.HintFor(fwk.Node, fwk.Add|fwk.UpdateNodeTaint|fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
			return pl.isSchedulableAfterNodeChange(ctx, pod, before, after)
		}),
		plugin.Hint(fwk.TargetPod, fwk.Update, plugin.MembershipChanged),
	}, nil
}

func (pl *taintLift) isSchedulableAfterNodeChange(ctx context.Context, pod *v1.Pod, before, after *v1.Node) bool {
	ranking, known := pl.rankings.Get(pod)
	if !known {
		return true
	}
	passes := func(node *v1.Node) bool {
		return node != nil && pl.check(ctx, pod, node, ranking.Unlifted(node)).IsSuccess()
	}
	return passes(after) && !passes(before)
}

func (pl *taintLift) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	if len(info.Node().Spec.Taints) == 0 || plugin.IsDeferredResize(pod) {
		return nil
	}
	ranking := plugin.RankingOf(state)
	status := pl.check(ctx, pod, info.Node(), ranking.Unlifted(info.Node()))
	if !status.IsSuccess() {
		pl.rankings.Set(pod, ranking)
	}
	return status
}

func (pl *taintLift) Explain(ctx context.Context, _ plugin.Cluster, state fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	var refusals []plugin.Refusal
	for _, taint := range plugin.RankingOf(state).Unlifted(info.Node()) {
		if status := pl.check(ctx, pod, info.Node(), []v1.Taint{taint}); !status.IsSuccess() {
			refusals = append(refusals, plugin.Refusal{Reason: status.Message(), Taint: &taint})
		}
	}
	return refusals
}

// check runs the stock filter on the node as if it had only these taints. That filter reads nothing but the Node.
func (pl *taintLift) check(ctx context.Context, pod *v1.Pod, node *v1.Node, taints []v1.Taint) *fwk.Status {
	if len(taints) == 0 {
		return nil
	}
	return pl.stock.Filter(ctx, nil, pod, plugin.WithNode(nil, &v1.Node{ObjectMeta: node.ObjectMeta, Spec: v1.NodeSpec{Taints: taints}}))
}

// ValidateArgs checks that the plugin is given no args. path is where they would stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, plugin.NoArgs())
}

// New builds the plugin. Disable TaintToleration at the filter extension point, or it will still refuse the pod.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := ValidateArgs(field.NewPath("args"), raw); err != nil {
		return nil, err
	}
	stock, err := tainttoleration.New(ctx, nil, handle, feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	return &taintLift{
		tolerator: newTolerator(ctx, handle), handle: handle, stock: stock.(*tainttoleration.TaintToleration), rankings: plugin.NewPodMap[*plugin.Ranking](handle),
		daemonSets: handle.SharedInformerFactory().Apps().V1().DaemonSets().Lister(),
	}, nil
}
