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
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/feed"
)

type podCIDR struct {
	handle   fwk.Handle
	args     *args
	nodes    corelisters.NodeLister
	requeuer *plugin.Requeuer
	plans    plugin.Memo[planInput, plan]
	// cilium is nil unless ipam is Auto.
	cilium feed.Feed[ciliumNodes]
}

var (
	_ fwk.SignPlugin        = &podCIDR{}
	_ fwk.PreFilterPlugin   = &podCIDR{}
	_ fwk.FilterPlugin      = &podCIDR{}
	_ fwk.EnqueueExtensions = &podCIDR{}

	_ plugin.Explainer      = &podCIDR{}
	_ plugin.AddressChecker = &podCIDR{}
	_ plugin.NodeReader     = &podCIDR{}
	_ plugin.ClusterReader  = &podCIDR{}
	_ plugin.Auditor        = &podCIDR{}
)

// Name is the plugin's name in a scheduler config.
const Name = "PodCIDR"

const (
	reasonFull       = "node(s) had no free pod IP"
	reasonAnnotation = "node(s) had a malformed pod IP annotation"

	stateKey fwk.StateKey = "PreFilter" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return defaultArgs() }, Enable: plugin.Rule(Name, names.VolumeRestrictions),
	Inputs:      []plugin.Input{{Kind: ciliumSource.Kind, Verbs: []string{"get", "list", "watch"}, Redact: plugin.Edit(redactCiliumNode)}},
	Annotations: []string{"k8s.ovn.org/node-subnets", "kube-router.io/pod-cidr"},
	Marks:       []string{"flannel.alpha.coreos.com/", "projectcalico.org/"},
	Gauges:      []*plugin.Gauge{fullNodes},
}

func (*podCIDR) Name() string { return Name }

type state struct {
	cilium ciliumNodes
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
		// Changes to a node go through the requeuer, since a new podCIDR or condition reason raises no event.
		plugin.Hint(fwk.Node, fwk.Add, func(_, node *v1.Node) bool { return pl.planNow(ctx, node).addresses > 0 }),
		plugin.Hint(fwk.AssignedPod, fwk.Add|fwk.Update|fwk.Delete, func(before, after *v1.Pod) bool {
			return pl.isSchedulableAfterAssignedPodChange(ctx, before, after)
		}),
	}, nil
}

func (pl *podCIDR) isSchedulableAfterAssignedPodChange(ctx context.Context, before, after *v1.Pod) bool {
	if before != nil && holdsAddress(before) && (after == nil || !holdsAddress(after)) {
		return true
	}
	if after == nil || after.Status.PodIP == "" || (before != nil && slices.Equal(before.Status.PodIPs, after.Status.PodIPs) && before.Status.PodIP == after.Status.PodIP) {
		return false
	}
	node, err := pl.nodes.Get(after.Spec.NodeName)
	return err == nil && pl.planNow(ctx, node).disprovedBy(after)
}

// check returns why the node has no address for the pod, or "".
func (pl *podCIDR) check(s *state, info fwk.NodeInfo) (string, account) {
	current := pl.plan(info.Node(), s.cilium)
	if len(info.GetPods()) < current.addresses {
		return "", account{}
	}
	switch a := accountOf(current, info, plugin.SnapshotNode(pl.handle, info)); {
	case !a.full():
		return "", a
	case a.malformed != nil:
		return reasonAnnotation, a
	default:
		return reasonFull, a
	}
}

func (pl *podCIDR) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	reason, a := pl.check(s, info)
	if reason == "" {
		return nil
	}
	// The requeuer may have fired before the scheduler's cache took in the node's change.
	node := info.Node()
	if latest, err := pl.nodes.Get(node.Name); err == nil && latest != node && !pl.args.plan(latest, s.cilium[node.Name]).equal(a.plan) {
		pl.requeuer.Wake()
	}
	if a.addresses == 0 {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	return fwk.NewStatus(fwk.Unschedulable, reason)
}

// accountOf counts a node's addresses. Preemption's dry run strips pods from info, but what their addresses showed
// of the CNI stays true, so that is read from whole.
func accountOf(p plan, info, whole fwk.NodeInfo) account {
	a := account{plan: p}
	for _, pod := range info.GetPods() {
		if holdsAddress(pod.GetPod()) {
			a.held++
		}
	}
	a.disproved = slices.ContainsFunc(whole.GetPods(), func(pod fwk.PodInfo) bool { return p.disprovedBy(pod.GetPod()) })
	return a
}

type planInput struct {
	node   *v1.Node
	cilium *ciliumNode
}

func (pl *podCIDR) plan(node *v1.Node, cilium ciliumNodes) plan {
	return pl.plans.Get(node.Name, planInput{node, cilium[node.Name]}, func(in planInput) plan {
		return pl.args.plan(in.node, in.cilium)
	})
}

// planNow is plan for callers outside a cycle. It does not wait for Cilium's objects to load.
func (pl *podCIDR) planNow(ctx context.Context, node *v1.Node) plan {
	return pl.args.plan(node, pl.ciliumNodes(feed.NoWait(ctx))[node.Name])
}

func (pl *podCIDR) ciliumNodes(ctx context.Context) ciliumNodes {
	if pl.cilium == nil {
		return nil
	}
	// The feed logs an error. Cilium's nodes then have no limit, as where its objects don't exist.
	nodes, _ := pl.cilium.Current(ctx)
	return nodes
}

// New builds the plugin.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	a := defaultArgs()
	err := plugin.ParseArgs(field.NewPath("args"), raw, a)
	if err != nil {
		return nil, err
	}
	nodes := handle.SharedInformerFactory().Core().V1().Nodes()
	pl := &podCIDR{handle: handle, args: a, nodes: nodes.Lister()}
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if a.IPAM == ipamAuto {
		if pl.cilium, err = feed.Follow(ctx, handle.KubeConfig(), pl.requeuer.Wake, ciliumSource); err != nil {
			return nil, err
		}
	}
	err = plugin.OnChange(nodes.Informer(), func(before, after *v1.Node) {
		if before != nil && after != nil && !pl.planNow(ctx, before).equal(pl.planNow(ctx, after)) {
			pl.requeuer.Wake()
		}
	})
	if err != nil {
		return nil, err
	}
	return pl, nil
}
