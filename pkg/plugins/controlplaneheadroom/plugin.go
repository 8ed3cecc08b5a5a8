// Package controlplaneheadroom is the scheduler plugin that lends a bounded share of each control-plane node to
// unprivileged pods.
package controlplaneheadroom

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

type controlPlaneHeadroom struct {
	handle     fwk.Handle
	policy     *policy
	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	daemonPods *plugin.DaemonPods
	requeuer   *plugin.Requeuer
	notices    *plugin.EventSender
	charges    plugin.Memo[types.UID, *chargeCache]
	// usage is nil unless the policy asks for live usage.
	usage *usagePoller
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

	_ plugin.Explainer         = &controlPlaneHeadroom{}
	_ plugin.NodeReader        = &controlPlaneHeadroom{}
	_ plugin.Auditor           = &controlPlaneHeadroom{}
	_ plugin.ControlPlaneOwner = &controlPlaneHeadroom{}
)

// Name is the plugin's name in a scheduler config.
const Name = "ControlPlaneHeadroom"

const stateKey fwk.StateKey = "PreFilter" + Name

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return defaultArgs() }, Enable: plugin.RankingRule(Name, names.NodePorts),
	Inputs: []plugin.Input{plugin.DaemonSets, {Kind: nodeMetricsKind, Verbs: []string{"get"}}},
	// The Pod Security Standards still judge these.
	Annotations: []string{v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix, "seccomp.security.alpha.kubernetes.io/", "container.seccomp.security.alpha.kubernetes.io/"},
	Gauges:      []*plugin.Gauge{cpuLeft, memoryLeft, cpuLent, memoryLent, liveUsage},
}

func (*controlPlaneHeadroom) Name() string { return Name }

func (pl *controlPlaneHeadroom) ControlPlane() rules.ControlPlane { return pl.policy.controlPlane }

// state is the plugin's view of one pod.
type state struct {
	policy *policy
	// tier is that of every control-plane node.
	tier rules.Tier
	// guest is lazy, because most cycles never reach a control-plane node.
	guest       func() guest
	samples     samples
	samplesSeen int64
}

func (s *state) Clone() fwk.StateData { return s }

func (s *state) Classifier() plugin.Classifier { return s.policy }

func (s *state) Tier(node *v1.Node) rules.Tier {
	if s.policy.controlPlane.Has(node) {
		return s.tier
	}
	return rules.TierShared
}

func (s *state) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return s.tier != rules.TierClosed && s.policy.controlPlane.Lifts(node, taint)
}

// SignPod signs the facts about a guest, which depend on the pod and the args alone.
func (pl *controlPlaneHeadroom) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	guest := pl.policy.guestOf(pod)
	return []fwk.SignFragment{
		plugin.SignDaemonPod(pod),
		{Key: "berth.dev/Charge", Value: guest.charge},
		{Key: "berth.dev/UnfitGuest", Value: len(guest.violations) > 0 || guest.lacksMemoryLimit},
	}, nil
}

func (pl *controlPlaneHeadroom) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if pl.daemonPods.Has(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := &state{
		policy:      pl.policy,
		tier:        pl.policy.tier(pl.policy.Use == useNoWorkers && pl.hasWorkers(nodes)),
		guest:       sync.OnceValue(func() guest { return pl.policy.guestOf(pod) }),
		samplesSeen: pl.samplesSeen.Load(),
	}
	s.samples = pl.usage.await(ctx)
	pl.charges.Trim(len(nodes))
	cycleState.Write(stateKey, s)
	plugin.AddRanker(cycleState, s)
	return nil, nil
}

func (pl *controlPlaneHeadroom) isWorker(info fwk.NodeInfo) bool {
	return !pl.policy.controlPlane.Has(info.Node())
}

func (pl *controlPlaneHeadroom) hasWorkers(nodes []fwk.NodeInfo) bool {
	worker := slices.IndexFunc(nodes, pl.isWorker)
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
	a := defaultArgs()
	err := plugin.ParseArgs(field.NewPath("args"), raw, a)
	if err != nil {
		return nil, err
	}
	policy := newPolicy(a)
	core := handle.SharedInformerFactory().Core().V1()
	pl := &controlPlaneHeadroom{handle: handle, policy: policy, nodes: core.Nodes().Lister(), pods: core.Pods().Lister(), notices: plugin.NewEventSender(ctx)}
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if pl.daemonPods, err = plugin.NewDaemonPods(handle, pl.requeuer); err != nil {
		return nil, err
	}
	if policy.LiveUsage && policy.Use != useNever {
		if err := pl.followUsage(ctx); err != nil {
			return nil, err
		}
	}
	return pl, nil
}

func (pl *controlPlaneHeadroom) followUsage(ctx context.Context) (err error) {
	synced := pl.handle.SharedInformerFactory().Core().V1().Nodes().Informer().HasSynced
	controlPlane := func() []string {
		cache.WaitForCacheSync(ctx.Done(), synced)
		nodes, _ := pl.nodes.List(labels.Everything()) // A lister's List can't fail.
		return kube.Names(slices.DeleteFunc(nodes, func(node *v1.Node) bool { return !pl.policy.controlPlane.Has(node) }))
	}
	pl.usage, err = pollUsage(ctx, pl.handle.KubeConfig(), controlPlane, func() {
		pl.samplesSeen.Add(1)
		if pl.awaitsSample.Swap(false) {
			pl.requeuer.Wake()
		}
	})
	return err
}
