// Package controlplaneheadroom is the scheduler plugin that lends a bounded share of each control-plane node to
// unprivileged pods.
package controlplaneheadroom

import (
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

type controlPlaneHeadroom struct {
	// PodWorker announces and grows caps.
	*plugin.PodWorker
	handle     fwk.Handle
	policy     *policy
	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	namespaces corelisters.NamespaceLister
	claims     corelisters.PersistentVolumeClaimLister
	classes    storagelisters.StorageClassLister
	daemonPods *plugin.DaemonPods
	notices    *plugin.EventSender
	// sampleRequeuer has the pods that only a usage sample refused.
	requeuer, sampleRequeuer *plugin.Requeuer

	sizes       plugin.Memo[types.UID, *sizeCache]
	roles       rolesCache
	lastGuest   plugin.Memo[*v1.Pod, guest]
	resizeRight *resizeRight
	refusedCaps *plugin.PodMap[error]
	ledger      *ledger
	// static is nil unless the plugin runs offline.
	static *feed.Static
	// usage is nil unless the policy asks for live usage.
	usage *usage.Poller
	// podUsage is filled only for reports.
	podUsage podUsage
}

var (
	_ fwk.SignPlugin        = &controlPlaneHeadroom{}
	_ fwk.PreFilterPlugin   = &controlPlaneHeadroom{}
	_ fwk.FilterPlugin      = &controlPlaneHeadroom{}
	_ fwk.PreScorePlugin    = &controlPlaneHeadroom{}
	_ fwk.ScorePlugin       = &controlPlaneHeadroom{}
	_ fwk.ReservePlugin     = &controlPlaneHeadroom{}
	_ fwk.PreBindPlugin     = &controlPlaneHeadroom{}
	_ fwk.PostBindPlugin    = &controlPlaneHeadroom{}
	_ fwk.EnqueueExtensions = &controlPlaneHeadroom{}

	_ plugin.Explainer     = &controlPlaneHeadroom{}
	_ plugin.NodeReader    = &controlPlaneHeadroom{}
	_ plugin.ClusterReader = &controlPlaneHeadroom{}
	_ plugin.Auditor       = &controlPlaneHeadroom{}
	_ plugin.Leader        = &controlPlaneHeadroom{}
)

// Name is the plugin's name in a scheduler config.
const Name = "ControlPlaneHeadroom"

const stateKey fwk.StateKey = "PreFilter" + Name

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return defaultArgs() }, Enable: enable,
	Inputs: []plugin.Input{plugin.DaemonSets, usage.Input, {Kind: podMetricsKind, Redact: plugin.Edit(redactPodMetrics)}},
	Writes: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/resize"}, Verbs: []string{"patch"}}},
	Annotations: []string{
		// The Pod Security Standards still judge these.
		v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix, "seccomp.security.alpha.kubernetes.io/", "container.seccomp.security.alpha.kubernetes.io/",
	},
	Gauges: []*plugin.Gauge{cpuLeft, memoryLeft, cpuLent, memoryLent, liveUsage, overflowPods, mayResizePods},
}

// enable keeps the cap on wherever the filter is, since the filter admits pods on that understanding.
func enable(profile *plugin.Profile) {
	plugin.RankingRule(Name, names.NodePorts)(profile)
	plugins := profile.Plugins
	for _, set := range []*config.PluginSet{&plugins.Reserve, &plugins.PreBind} {
		if profile.RunsAt(plugins.Filter, Name) && !profile.RunsAt(*set, Name) {
			plugin.Insert(set, config.Plugin{Name: Name}, "")
		}
	}
}

func (*controlPlaneHeadroom) Name() string { return Name }

// state is the plugin's view of one pod. Most cycles never reach a control-plane node, so much of it is lazy.
type state struct {
	policy *policy
	// tier is that of every control-plane node. Where they are closed to the pod, closed is the reason.
	tier   rules.Tier
	closed string

	cycle, sampleCycle *plugin.Cycle
	terms              func() terms
	samples            func() usage.Samples
	tryCap             func() error
	// growths is the ledger's count as the cycle began.
	growths int64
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
	guest := pl.guestOf(pod)
	return []fwk.SignFragment{
		plugin.SignDaemonPod(pod),
		{Key: "v1.Pod.Namespace", Value: pod.Namespace},
		{Key: "berth.dev/Size", Value: guest.size},
		{Key: "berth.dev/UnfitGuest", Value: len(guest.violations) > 0 || guest.lacksMemoryLimit || optsOut(pod.Labels)},
		{Key: "berth.dev/Terms", Value: []bool{guest.trusted, guest.essential, guest.unlimited, guest.bestEffort, guest.whyNoCap != ""}},
	}, nil
}

func (pl *controlPlaneHeadroom) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if plugin.IsDeferredResize(pod) || pl.daemonPods.Exempt(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := &state{policy: pl.policy, cycle: pl.requeuer.Begin(pod), sampleCycle: pl.sampleRequeuer.Begin(pod), growths: pl.ledger.growths.Load()}
	roles := sync.OnceValue(func() roles { return pl.rolesFor(s.cycle) })
	s.terms = sync.OnceValue(func() terms { return pl.termsOf(pod, roles()) })
	s.samples = sync.OnceValue(func() usage.Samples { return pl.usage.Latest(ctx) })
	s.tryCap = sync.OnceValue(func() error { return pl.tryCap(ctx, pod) })
	s.tier = pl.policy.tier(func() bool { return roles().hasWorkers() })

	switch optedOut, err := pl.podOptsOut(pod); {
	case s.tier == rules.TierClosed:
		s.closed = reasonClosed
	case optedOut:
		s.tier, s.closed = rules.TierClosed, reasonOptedOut
	case err != nil:
		s.tier, s.closed = rules.TierClosed, reasonNamespace
	}
	pl.sizes.Trim(len(nodes))
	cycleState.Write(stateKey, s)
	plugin.AddRanker(cycleState, s)
	return nil, nil
}

func (pl *controlPlaneHeadroom) isWorker(info fwk.NodeInfo) bool {
	return !pl.policy.controlPlane.Has(info.Node())
}

// rolesFor reads the whole snapshot, since a pod group's cycle is shown only some of the nodes.
func (pl *controlPlaneHeadroom) rolesFor(cycle *plugin.Cycle) roles {
	nodes, _ := pl.handle.SnapshotSharedLister().NodeInfos().List() // A snapshot's List can't fail.
	roles := pl.roles.get(pl.policy, nodes)
	// The scheduler announces a node's deletion before its cache drops the node, so this cycle may be too early.
	for _, node := range []*v1.Node{roles.worker, roles.degraded} {
		if node == nil {
			continue
		}
		if _, err := pl.nodes.Get(node.Name); err != nil {
			cycle.Retry("a node is being deleted")
		}
	}
	return roles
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
	if err != nil {
		return
	}
	tier := plugin.RankingOf(cycleState).RecordPlacement(pl.handle.ProfileName(), node)
	if s, err := plugin.ReadState[*state](cycleState, stateKey); err == nil && tier == rules.TierControlPlane && s.terms().hasWorkers {
		pl.notices.Send(pl.handle.EventRecorder(), pod, "PlacedOnControlPlane",
			"Placed on control-plane node "+nodeName+", because no other node could take the pod")
	}
}

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(caps) })

// New builds the plugin. Lifting taints takes the TaintLift plugin as well.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	a := defaultArgs()
	err := plugin.ParseArgs(field.NewPath("args"), raw, a)
	if err != nil {
		return nil, err
	}
	core := handle.SharedInformerFactory().Core().V1()
	pl := &controlPlaneHeadroom{
		handle: handle, policy: newPolicy(a), notices: plugin.NewEventSender(ctx),
		nodes: core.Nodes().Lister(), pods: core.Pods().Lister(), namespaces: core.Namespaces().Lister(),
		claims: core.PersistentVolumeClaims().Lister(), classes: handle.SharedInformerFactory().Storage().V1().StorageClasses().Lister(),
		resizeRight: newResizeRight(), refusedCaps: plugin.NewPodMap[error](handle), podUsage: podUsage{},
		ledger: plugin.Shared(ctx, handle, newLedger), static: feed.StaticOf(ctx),
	}
	pl.PodWorker = plugin.NewPodWorker(ctx, handle, "memory caps", plugin.SettleDelay, pl.syncCaps, mayBeCapped)
	pl.policy.bootsCluster = handle.ProfileName() == v1.DefaultSchedulerName
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if pl.sampleRequeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	if pl.daemonPods, err = plugin.NewDaemonPods(handle, pl.requeuer); err != nil {
		return nil, err
	}
	if err := errors.Join(pl.wakeOnNamespaceChange(core.Namespaces().Informer()), pl.wakeOnLastWorker(core.Nodes().Informer()), pl.followPromises()); err != nil {
		return nil, err
	}
	registerMetrics()
	for _, result := range []string{capApplied, capGrown, capRefused} {
		caps.WithLabelValues(handle.ProfileName(), result)
	}
	offline := feed.Offline(ctx, handle.KubeConfig(), podMetricsKind, pl.podUsage.record)
	if !offline && a.Use != useNever && a.CapMemory != modeNever {
		go pl.resizeRight.follow(ctx, handle.ClientSet(), func() { pl.requeuer.WakeRefused("Berth may now resize pods", nil) })
	}
	if a.LiveUsage && a.Use != useNever {
		if pl.usage, err = usage.Follow(ctx, handle); err != nil {
			return nil, err
		}
		pl.usage.Subscribe(usage.Subscriber{Changed: pl.wakeOnSample, Waiting: pl.sampleRequeuer.HasRefused})
	}
	return pl, nil
}
