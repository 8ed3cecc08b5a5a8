// Package controlplaneheadroom is the scheduler plugin that lends a bounded share of each control-plane node to
// unprivileged pods.
package controlplaneheadroom

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/feed"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/headroom"
)

type controlPlaneHeadroom struct {
	handle     fwk.Handle
	policy     *headroom.Policy
	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	daemonPods *plugin.DaemonPods
	requeuer   *plugin.Requeuer
	notices    *plugin.EventSender
	ledgers    plugin.Memo[types.UID, *ledger]
	// usage is nil unless the policy asks for live usage.
	usage feed.Feed[feed.Samples]
	// samplesSeen counts changes to usage, and awaitsSample is set while a pod that only a sample refused waits for one.
	samplesSeen  atomic.Int64
	awaitsSample atomic.Bool
}

var (
	_ fwk.SignPlugin        = &controlPlaneHeadroom{}
	_ fwk.PreFilterPlugin   = &controlPlaneHeadroom{}
	_ fwk.FilterPlugin      = &controlPlaneHeadroom{}
	_ fwk.PreScorePlugin    = &controlPlaneHeadroom{}
	_ fwk.ScorePlugin       = &controlPlaneHeadroom{}
	_ fwk.PostBindPlugin    = &controlPlaneHeadroom{}
	_ fwk.EnqueueExtensions = &controlPlaneHeadroom{}
)

// Name is the plugin's name in a scheduler config.
const Name = "ControlPlaneHeadroom"

const (
	reasonClosed      = "node(s) were control-plane nodes, which are closed to pods"
	reasonPressure    = "node(s) were control-plane nodes under memory, disk or PID pressure"
	reasonAnnotation  = "node(s) were control-plane nodes with a malformed headroom annotation"
	reasonSecurity    = "node(s) were control-plane nodes whose pod security level the pod didn't meet"
	reasonMemoryLimit = "node(s) were control-plane nodes, which require a memory limit"
	reasonHeadroom    = "node(s) were control-plane nodes without enough headroom"

	stateKey fwk.StateKey = "PreFilter" + Name
)

func (*controlPlaneHeadroom) Name() string { return Name }

// state is the plugin's view of one pod.
type state struct {
	policy *headroom.Policy
	// rank is the tier of every control-plane node.
	rank rules.Tier
	// guest is lazy, because most cycles never reach a control-plane node.
	guest       func() headroom.Guest
	samples     feed.Samples
	samplesSeen int64
}

func (s *state) Clone() fwk.StateData { return s }

func (s *state) Classifier() plugin.Classifier { return roles{s.policy} }

func (s *state) Tier(node *v1.Node) rules.Tier {
	if s.policy.IsControlPlane(node) {
		return s.rank
	}
	return rules.TierShared
}

func (s *state) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return s.rank != rules.TierClosed && s.policy.Lifts(node, taint)
}

type roles struct{ policy *headroom.Policy }

func (r roles) Class(node *v1.Node) string {
	if r.policy.IsControlPlane(node) {
		return "control-plane"
	}
	return ""
}

// SignPod signs Vet's verdict, which depends on the pod and the args alone.
func (pl *controlPlaneHeadroom) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	guest := pl.policy.Vet(pod)
	return []fwk.SignFragment{
		plugin.SignDaemonPod(pod),
		{Key: "berth.dev/Charge", Value: guest.Charge},
		{Key: "berth.dev/UnfitGuest", Value: len(guest.Violations) > 0 || guest.LacksMemoryLimit},
	}, nil
}

func (pl *controlPlaneHeadroom) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if pl.daemonPods.Has(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := &state{
		policy:      pl.policy,
		rank:        pl.policy.Tier(pl.policy.Use == headroom.NoWorkers && pl.hasWorkers(nodes)),
		guest:       sync.OnceValue(func() headroom.Guest { return pl.policy.Vet(pod) }),
		samplesSeen: pl.samplesSeen.Load(),
	}
	s.samples = pl.samples(ctx)
	pl.ledgers.Trim(len(nodes))
	cycleState.Write(stateKey, s)
	plugin.AddRanker(cycleState, s)
	return nil, nil
}

func (pl *controlPlaneHeadroom) hasWorkers(nodes []fwk.NodeInfo) bool {
	worker := slices.IndexFunc(nodes, func(info fwk.NodeInfo) bool { return !pl.policy.IsControlPlane(info.Node()) })
	if worker < 0 {
		return false
	}
	// The scheduler announces a node's deletion before its cache drops the node, so this retry may be too early.
	if _, err := pl.nodes.Get(nodes[worker].Node().Name); err != nil {
		pl.requeuer.Wake()
	}
	return true
}

// PreFilterExtensions is nil because Filter counts from the NodeInfo that it is given.
func (*controlPlaneHeadroom) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *controlPlaneHeadroom) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	node := info.Node()
	if !pl.policy.IsControlPlane(node) {
		return nil
	}
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if s.rank == rules.TierClosed {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonClosed)
	}

	guest := s.guest()
	account, malformed := pl.account(info, s.samples)
	var reasons []string
	if len(headroom.Pressure(node)) > 0 {
		reasons = append(reasons, reasonPressure)
	}
	if malformed != nil {
		reasons = append(reasons, reasonAnnotation)
	}
	if len(guest.Violations) > 0 {
		reasons = append(reasons, reasonSecurity)
	}
	if guest.LacksMemoryLimit {
		reasons = append(reasons, reasonMemoryLimit)
	}
	switch {
	case len(reasons) > 0:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
	case account.ControlPlane.Plus(guest.Charge).Exceeds(account.Limit):
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonHeadroom)
	case account.Shortfall(guest.Charge) != headroom.Amount{}:
		if account.Live != nil && account.Live.Plus(guest.Charge).Exceeds(account.Limit) {
			pl.awaitSample(s.samplesSeen)
		}
		return fwk.NewStatus(fwk.Unschedulable, reasonHeadroom)
	}
	return nil
}

func (*controlPlaneHeadroom) PreScore(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) *fwk.Status {
	return plugin.PreScoreTier(cycleState)
}

func (*controlPlaneHeadroom) Score(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	return plugin.ScoreTier(cycleState, info.Node()), nil
}

func (*controlPlaneHeadroom) ScoreExtensions() fwk.ScoreExtensions { return nil }

// PostBind tells the pod's owner when it has overflowed on to a control-plane node.
func (pl *controlPlaneHeadroom) PostBind(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodeName string) {
	node, err := pl.nodes.Get(nodeName)
	if err == nil && plugin.RankingOf(cycleState).RecordPlacement(pl.handle.ProfileName(), node) == rules.TierControlPlane {
		pl.notices.Send(pl.handle.EventRecorder(), pod, "PlacedOnControlPlane",
			"Placed on control-plane node "+nodeName+", because no other node could take the pod")
	}
}

// New builds the plugin. Lifting taints takes the TaintLift plugin as well.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	policy, err := parseArgs(field.NewPath("args"), raw)
	if err != nil {
		return nil, err
	}
	core := handle.SharedInformerFactory().Core().V1()
	pl := &controlPlaneHeadroom{handle: handle, policy: policy, nodes: core.Nodes().Lister(), pods: core.Pods().Lister(), notices: plugin.NewEventSender(ctx)}
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if pl.daemonPods, err = plugin.NewDaemonPods(handle, pl.requeuer); err != nil {
		return nil, err
	}
	if policy.LiveUsage && policy.Use != headroom.Never {
		if err := pl.followUsage(ctx); err != nil {
			return nil, err
		}
	}
	return pl, nil
}
