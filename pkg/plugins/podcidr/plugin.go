// Package podcidr is the scheduler plugin that keeps pods off nodes that have no pod IP left.
package podcidr

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/feed"
	"berth.dev/berth/internal/rules/podips"
)

type podCIDR struct {
	handle   fwk.Handle
	policy   podips.Policy
	nodes    corelisters.NodeLister
	requeuer *plugin.Requeuer
	plans    plugin.Memo[planInput, podips.Plan]
	// cilium is nil unless the policy detects CNIs.
	cilium feed.Feed[feed.CiliumNodes]
}

var (
	_ fwk.SignPlugin        = &podCIDR{}
	_ fwk.PreFilterPlugin   = &podCIDR{}
	_ fwk.FilterPlugin      = &podCIDR{}
	_ fwk.EnqueueExtensions = &podCIDR{}
)

// Name is the plugin's name in a scheduler config.
const Name = "PodCIDR"

const (
	reasonFull       = "node(s) had no free pod IP"
	reasonAnnotation = "node(s) had a malformed pod IP annotation"

	stateKey fwk.StateKey = "PreFilter" + Name
)

func (*podCIDR) Name() string { return Name }

type state struct {
	cilium feed.CiliumNodes
}

func (s *state) Clone() fwk.StateData { return s }

func (*podCIDR) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{{Key: "v1.Pod.Spec.HostNetwork", Value: pod.Spec.HostNetwork}}, nil
}

func (pl *podCIDR) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if pod.Spec.HostNetwork {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	pl.plans.Trim(len(nodes))
	cycleState.Write(stateKey, &state{cilium: pl.ciliumNodes(ctx)})
	return nil, nil
}

// PreFilterExtensions is nil because Filter counts from the NodeInfo that it is given.
func (*podCIDR) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *podCIDR) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	return []fwk.ClusterEventWithHint{
		// Changes to a node go through the waker, since a new podCIDR or condition reason raises no event.
		plugin.Hint(fwk.Node, fwk.Add, func(_, node *v1.Node) bool { return pl.planNow(ctx, node).Addresses > 0 }),
		plugin.Hint(fwk.AssignedPod, fwk.Add|fwk.Update|fwk.Delete, func(before, after *v1.Pod) bool {
			return pl.isSchedulableAfterAssignedPodChange(ctx, before, after)
		}),
	}, nil
}

func (pl *podCIDR) isSchedulableAfterAssignedPodChange(ctx context.Context, before, after *v1.Pod) bool {
	if before != nil && podips.Holds(before) && (after == nil || !podips.Holds(after)) {
		return true
	}
	if after == nil || after.Status.PodIP == "" || (before != nil && slices.Equal(before.Status.PodIPs, after.Status.PodIPs) && before.Status.PodIP == after.Status.PodIP) {
		return false
	}
	node, err := pl.nodes.Get(after.Spec.NodeName)
	return err == nil && pl.planNow(ctx, node).DisprovedBy(after)
}

func (pl *podCIDR) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	node := info.Node()
	plan := pl.plan(node, s.cilium)
	if len(info.GetPods()) < plan.Addresses {
		return nil
	}
	// Preemption's dry run strips pods from info, but what their addresses showed of the CNI stays true.
	whole := plugin.SnapshotNode(pl.handle, info)
	if !account(plan, info, whole).Full() {
		return nil
	}

	// The waker may have fired before the scheduler's cache took in the node's change.
	if latest, err := pl.nodes.Get(node.Name); err == nil && latest != node && !pl.policy.Plan(latest, s.cilium[node.Name]).Equal(plan) {
		pl.requeuer.Wake()
	}
	switch {
	case plan.Malformed != nil:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonAnnotation)
	case plan.Addresses == 0:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonFull)
	default:
		return fwk.NewStatus(fwk.Unschedulable, reasonFull)
	}
}

// AddressAccount returns a node's figures, for reports. It is safe outside a scheduling cycle.
func (pl *podCIDR) AddressAccount(ctx context.Context, info fwk.NodeInfo) podips.Account {
	return account(pl.planNow(ctx, info.Node()), info, info)
}

func account(plan podips.Plan, holders, witnesses fwk.NodeInfo) podips.Account {
	counted := podips.Account{Plan: plan}
	for _, pod := range holders.GetPods() {
		if podips.Holds(pod.GetPod()) {
			counted.Held++
		}
	}
	counted.Disproved = slices.ContainsFunc(witnesses.GetPods(), func(pod fwk.PodInfo) bool { return plan.DisprovedBy(pod.GetPod()) })
	return counted
}

type planInput struct {
	node   *v1.Node
	cilium *podips.CiliumNode
}

func (pl *podCIDR) plan(node *v1.Node, cilium feed.CiliumNodes) podips.Plan {
	return pl.plans.Get(node.Name, planInput{node, cilium[node.Name]}, func(in planInput) podips.Plan {
		return pl.policy.Plan(in.node, in.cilium)
	})
}

// planNow is plan for callers outside a cycle. It does not wait for Cilium's objects to load.
func (pl *podCIDR) planNow(ctx context.Context, node *v1.Node) podips.Plan {
	return pl.policy.Plan(node, pl.ciliumNodes(feed.NoWait(ctx))[node.Name])
}

func (pl *podCIDR) ciliumNodes(ctx context.Context) feed.CiliumNodes {
	if pl.cilium == nil {
		return nil
	}
	// The feed logs a fault. Cilium's nodes then have no limit, as where its objects don't exist.
	nodes, _ := pl.cilium.Current(ctx)
	return nodes
}

// New builds the plugin.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	policy, err := parseArgs(field.NewPath("args"), raw)
	if err != nil {
		return nil, err
	}
	nodes := handle.SharedInformerFactory().Core().V1().Nodes()
	pl := &podCIDR{handle: handle, policy: policy, nodes: nodes.Lister()}
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if policy.IPAM == podips.Auto {
		if pl.cilium, err = feed.Cilium(ctx, handle.KubeConfig(), pl.requeuer.Wake); err != nil {
			return nil, err
		}
	}
	err = plugin.OnChange(nodes.Informer(), func(before, after *v1.Node) {
		if before != nil && after != nil && !pl.planNow(ctx, before).Equal(pl.planNow(ctx, after)) {
			pl.requeuer.Wake()
		}
	})
	if err != nil {
		return nil, err
	}
	return pl, nil
}
