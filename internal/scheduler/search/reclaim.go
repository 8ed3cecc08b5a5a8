package search

import (
	"context"
	"slices"

	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// tryReclaim follows a first tier that has no room. It returns fitErr if the pod will make room there, so that no
// other tier is tried.
func (a *podSearch) tryReclaim(ctx context.Context, own []int32, fitErr *framework.FitError) (scheduler.ScheduleResult, error) {
	reclaimer := plugin.RankingOf(a.state).Reclaimer
	if reclaimer == nil {
		return scheduler.ScheduleResult{}, nil
	}
	result, err := a.confirmTier(ctx, own)
	if err != nil || result.SuggestedHost != "" {
		return result, err
	}
	var full []fwk.NodeInfo
	for _, position := range own {
		if a.scratch.statuses[position].Code() == fwk.Unschedulable {
			full = append(full, a.nodes[position])
		}
	}
	plan := plugin.PlanReclaim(ctx, a.state, reclaimer, full)
	untried := fwk.NewStatus(fwk.UnschedulableAndUnresolvable, plan.Reason).WithPlugin(plan.Plugin)
	// Plan or no plan, the plugin's hints know of changes that could free the pod.
	fitErr.Diagnosis.AddPluginStatus(untried)
	if plan.Node == "" {
		return scheduler.ScheduleResult{}, nil
	}
	fitErr.Diagnosis.NodeToStatus.SetAbsentNodesStatus(untried)
	a.diagnose(&fitErr.Diagnosis)
	return scheduler.ScheduleResult{}, fitErr
}

// markIfSpilled gives the pod a deletion cost if a better tier than its node's has nodes.
func (a *podSearch) markIfSpilled(sorted tiers, host string) {
	placed := plugin.RankingOf(a.state).Tier(a.nodes[a.named(host)[0]].Node())
	if slices.ContainsFunc(sorted[rules.TierOwnPool:placed], func(positions []int32) bool { return len(positions) > 0 }) {
		plugin.SetDeletionCost(a.state, a.pod, placed)
	}
}
