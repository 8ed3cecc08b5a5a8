package dedicatedpool

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

func (pl *dedicatedPool) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		plugin.HintFor(fwk.Node, fwk.Add|fwk.UpdateNodeLabel|fwk.UpdateNodeTaint, func(pod *v1.Pod, before, after *v1.Node) bool {
			return pl.isSchedulableAfterNodeChange(ctx, pod, before, after)
		}),
		plugin.Hint(fwk.TargetPod, fwk.Update, plugin.MembershipChanged),
	}, nil
}

func (pl *dedicatedPool) isSchedulableAfterNodeChange(ctx context.Context, pod *v1.Pod, before, after *v1.Node) bool {
	set, err := pl.poolsNow(ctx)
	if err != nil {
		return false // Loading the pools wakes every pod.
	}
	membership, err := pl.membership(set, pod)
	if err != nil {
		return false // So does seeing its namespace.
	}
	admits := func(node *v1.Node) bool { return node != nil && membership.Tier(set.PoolsOf(node)) != rules.TierClosed }
	return admits(after) && !admits(before)
}

func wakeOnNamespaceChange(namespaces cache.SharedInformer, requeuer *plugin.Requeuer) error {
	return plugin.OnChange(namespaces, func(before, after *v1.Namespace) {
		if after != nil && (before == nil || !maps.Equal(before.Labels, after.Labels)) {
			requeuer.WakeNamespace(after.Name)
		}
	})
}
