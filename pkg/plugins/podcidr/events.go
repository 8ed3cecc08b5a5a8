package podcidr

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
)

func (pl *podCIDR) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		// Changes to a node go through the requeuer, since a new podCIDR or condition reason raises no event.
		plugin.Hint(fwk.Node, fwk.Add, func(_, node *v1.Node) bool { return pl.isSchedulableAfterNodeAdd(node) }),
		plugin.Hint(fwk.AssignedPod, fwk.Add|fwk.Update|fwk.Delete, pl.isSchedulableAfterAssignedPodChange),
	}, nil
}

func (pl *podCIDR) isSchedulableAfterNodeAdd(node *v1.Node) bool {
	// Its pods can be known before it is, and their IPs may lift its limit.
	ps := pl.plansNow(node)
	return ps[0].addresses > 0 || (len(pl.latest.on(node.Name)) > 0 && ps.mayAdmit())
}

func (pl *podCIDR) isSchedulableAfterAssignedPodChange(before, after *v1.Pod) bool {
	if before != nil && holdsAddress(before) && (after == nil || !holdsAddress(after)) {
		return pl.awaitsAddress(plugin.NodeOf(before))
	}
	if after == nil || !hasIP(after) || (before != nil && !gotIP(before, after)) || !pl.awaitsAddress(after.Spec.NodeName) {
		return false
	}
	node, err := pl.nodes.Get(after.Spec.NodeName)
	if err != nil {
		return false
	}
	shown := evidence{live: appendIPs(nil, after)}
	return slices.ContainsFunc(pl.plansNow(node), func(p plan) bool { return p.contradictedBy(shown) })
}

// awaitsAddress reports whether one more address on the node could help a waiting pod.
func (pl *podCIDR) awaitsAddress(node string) bool {
	_, refused := pl.refusedOn.Load(node)
	return refused && len(pl.failures.on(node)) == 0
}

func (pl *podCIDR) onPodChange(before, after *v1.Pod) {
	if before != nil && after != nil && before.UID != after.UID {
		// The informer missed a deletion.
		pl.onPodChange(before, nil)
		before = nil
	}
	pl.latest.observe(before, after)
	if after != nil {
		pl.failures.observePod(after, false)
		return
	}
	pl.failures.observePod(before, true)
	if _, err := pl.nodes.Get(before.Spec.NodeName); err != nil {
		pl.latest.forget(before.Spec.NodeName)
	}
}

func (pl *podCIDR) onNodeChange(before, after *v1.Node) {
	if isFlannelWithRange(before) {
		pl.flannelNodes.Add(-1)
	}
	if isFlannelWithRange(after) {
		pl.flannelNodes.Add(1)
	}
	switch {
	case before == nil:
	case after == nil:
		pl.latest.forget(before.Name)
		pl.failures.forget(before.Name)
		pl.refusedOn.Delete(before.Name)
	default:
		_, was := nodeRanges(before)
		_, is := nodeRanges(after)
		if before.UID != after.UID || !slices.Equal(was, is) {
			pl.latest.forget(after.Name)
		}
		if before.UID != after.UID {
			pl.failures.forget(after.Name)
		}
		if pl.plansNow(after).mayAdmitMore(pl.plansNow(before)) {
			pl.requeuer.WakeRefused("a node may have more addresses", nil)
		}
	}
}

func isFlannelWithRange(node *v1.Node) bool {
	return node != nil && hasFlannelMarks(node) && len(specRanges(node)) > 0
}

// followCilium works out which CiliumNodes have changed after each signal, until ctx ends.
func (pl *podCIDR) followCilium(ctx context.Context) {
	before := ciliumView{incomplete: true}
	for {
		select {
		case <-ctx.Done():
			return
		case <-pl.cilium.Changed:
		}
		after := pl.ciliumView()
		names := sets.KeySet(before.nodes).Union(sets.KeySet(after.nodes))
		if before.incomplete != after.incomplete {
			pl.refusedOn.Range(func(name, _ any) bool {
				names.Insert(name.(string))
				return true
			})
		}
		for name := range names {
			pl.onCiliumNodeChange(name, before.of(name), after.of(name))
		}
		before = after
	}
}

func (pl *podCIDR) onCiliumNodeChange(name string, before, after *ciliumNode) {
	if before == after {
		return
	}
	if !slices.Equal(before.ranges(), after.ranges()) {
		pl.latest.forget(name)
	}
	if node, err := pl.nodes.Get(name); err == nil && pl.args.plans(node, after).mayAdmitMore(pl.args.plans(node, before)) {
		pl.requeuer.WakeRefused("a CiliumNode may have more addresses", nil)
	}
}
