// Package taintlift is the scheduler plugin that takes the place of TaintToleration's Filter. It lets a pod past
// the taints that ControlPlaneHeadroom and DedicatedPool vouch for, and is the stock rule for all others.
package taintlift

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"

	"berth.dev/berth/internal/plugin"
)

type taintLift struct {
	comparisonOperators bool
}

var (
	_ fwk.SignPlugin        = &taintLift{}
	_ fwk.FilterPlugin      = &taintLift{}
	_ fwk.EnqueueExtensions = &taintLift{}
)

// Name is the plugin's name in a scheduler config.
const Name = "TaintLift"

// reason is the stock plugin's, which people search for.
const reason = "node(s) had untolerated taint(s)"

func (*taintLift) Name() string { return Name }

// SignPod leaves what decides the lifting to the plugins that decide it.
func (*taintLift) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{{Key: fwk.TolerationsSignerName, Value: fwk.TolerationsSigner(pod)}}, nil
}

func (pl *taintLift) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	logger := klog.FromContext(ctx)
	return []fwk.ClusterEventWithHint{
		plugin.HintFor(fwk.Node, fwk.Add|fwk.UpdateNodeTaint|fwk.UpdateNodeLabel, func(pod *v1.Pod, before, after *v1.Node) bool {
			return pl.isSchedulableAfterNodeChange(logger, pod, before, after)
		}),
		plugin.Hint(fwk.TargetPod, fwk.Update, plugin.MembershipChanged),
	}, nil
}

// isSchedulableAfterNodeChange has no cycle in which to ask what is lifted. So it retries unless the node was never
// in the pod's way, or still has a taint that nothing can lift.
func (pl *taintLift) isSchedulableAfterNodeChange(logger klog.Logger, pod *v1.Pod, before, after *v1.Node) bool {
	if after == nil || (before != nil && len(pl.untolerated(logger, pod, before)) == 0) {
		return false
	}
	return !slices.ContainsFunc(pl.untolerated(logger, pod, after), func(taint v1.Taint) bool { return taint.Effect == v1.TaintEffectNoExecute })
}

func (pl *taintLift) Filter(ctx context.Context, state fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	if len(pl.BlockingTaints(ctx, state, pod, info.Node())) > 0 {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	return nil
}

// BlockingTaints returns the node's taints that are neither tolerated nor lifted.
func (pl *taintLift) BlockingTaints(ctx context.Context, state fwk.CycleState, pod *v1.Pod, node *v1.Node) []v1.Taint {
	if len(node.Spec.Taints) == 0 {
		return nil
	}
	ranking := plugin.RankingOf(state)
	return slices.DeleteFunc(pl.untolerated(klog.FromContext(ctx), pod, node), func(taint v1.Taint) bool { return ranking.Lifts(node, &taint) })
}

func (pl *taintLift) untolerated(logger klog.Logger, pod *v1.Pod, node *v1.Node) []v1.Taint {
	var found []v1.Taint
	forbids := helper.DoNotScheduleTaintsFilterFunc()
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if forbids(taint) && !corev1helpers.TolerationsTolerateTaint(logger, pod.Spec.Tolerations, taint, pl.comparisonOperators) {
			found = append(found, *taint)
		}
	}
	return found
}

// ValidateArgs checks that the plugin is given no args. path is where they would stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.DecodeArgs(path, raw, &struct{}{}).ToAggregate()
}

// New builds the plugin. Disable TaintToleration at the filter extension point, or it will still refuse the pod.
func New(_ context.Context, raw runtime.Object, _ fwk.Handle) (fwk.Plugin, error) {
	if err := ValidateArgs(field.NewPath("args"), raw); err != nil {
		return nil, err
	}
	return &taintLift{comparisonOperators: utilfeature.DefaultFeatureGate.Enabled(features.TaintTolerationComparisonOperators)}, nil
}
