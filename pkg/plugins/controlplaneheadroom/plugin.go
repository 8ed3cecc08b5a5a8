// Package controlplaneheadroom is the scheduler plugin that lends a bounded share of each control-plane node to
// unprivileged pods.
package controlplaneheadroom

import (
	"cmp"
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
)

type controlPlaneHeadroom struct {
	plugin.TierScore
	handle fwk.Handle
	// policy is for a cluster with workers, and serves too for the args whose defaults are the same with none.
	policy, withNoWorkers *policy
	nodes                 corelisters.NodeLister
	namespaces            corelisters.NamespaceLister
	claims                corelisters.PersistentVolumeClaimLister
	classes               storagelisters.StorageClassLister
	daemonPods            *plugin.DaemonPods
	notices               *plugin.EventSender
	// sampleRequeuer has the pods that only a usage sample refused.
	requeuer, sampleRequeuer *plugin.Requeuer

	sizes     plugin.Memo[types.UID, *sizeCache]
	roles     rolesCache
	lastGuest plugin.Memo[*v1.Pod, guest]
	// usage is nil unless the policy asks for live usage.
	usage *usage.Poller
	// podMetrics is empty in a scheduler, which has no use for it. Reports fill it.
	podMetrics cache.Store
}

var (
	_ fwk.SignPlugin        = &controlPlaneHeadroom{}
	_ fwk.PreFilterPlugin   = &controlPlaneHeadroom{}
	_ fwk.FilterPlugin      = &controlPlaneHeadroom{}
	_ fwk.PreScorePlugin    = &controlPlaneHeadroom{}
	_ fwk.ScorePlugin       = &controlPlaneHeadroom{}
	_ fwk.PostBindPlugin    = &controlPlaneHeadroom{}
	_ fwk.EnqueueExtensions = &controlPlaneHeadroom{}

	_ plugin.Explainer     = &controlPlaneHeadroom{}
	_ plugin.NodeReader    = &controlPlaneHeadroom{}
	_ plugin.ClusterReader = &controlPlaneHeadroom{}
	_ plugin.Lifter        = &controlPlaneHeadroom{}
	_ plugin.Auditor       = &controlPlaneHeadroom{}
)

// Name is the plugin's name in a scheduler config.
const Name = "ControlPlaneHeadroom"

const stateKey fwk.StateKey = "PreFilter" + Name

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return defaultArgs() }, Enable: plugin.RankingRule(Name, names.NodePorts),
	GuardedArgs: `{"capMemory": "Never"}`,
	Inputs:      []plugin.Input{plugin.DaemonSets, usage.Input, {Kind: podMetricsKind, Redact: plugin.Edit(redactPodMetrics)}},
	Annotations: []string{
		// The Pod Security Standards still judge these.
		v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix, "seccomp.security.alpha.kubernetes.io/", "container.seccomp.security.alpha.kubernetes.io/",
	},
	Gauges: []*plugin.Gauge{cpuLeft, memoryLeft, cpuLent, memoryLent, liveUsage, overflowPods, guarded},
}

func (pl *controlPlaneHeadroom) policyFor(hasWorkers bool) *policy {
	if hasWorkers {
		return pl.policy
	}
	return pl.withNoWorkers
}

func (*controlPlaneHeadroom) Name() string { return Name }

// state is the plugin's view of one pod. Most cycles never reach a control-plane node, so much of it is lazy.
type state struct {
	pod    *v1.Pod
	policy *policy
	// tier is that of every control-plane node. Where they are closed to the pod, closed is the reason.
	tier   rules.Tier
	closed string

	cycle, sampleCycle *plugin.Cycle
	terms              func() terms
	samples            func() usage.Samples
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
		{Key: "berth.dev/UnfitGuest", Value: len(guest.violations) > 0 || optsOut(pod.Labels)},
		{Key: "berth.dev/Terms", Value: []bool{guest.trusted, guest.essential, guest.unlimited}},
	}, nil
}

func (pl *controlPlaneHeadroom) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if plugin.IsDeferredResize(pod) || pl.daemonPods.Exempt(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := &state{pod: pod, policy: pl.policy, cycle: pl.requeuer.Begin(pod), sampleCycle: pl.sampleRequeuer.Begin(pod)}
	roles := sync.OnceValue(func() roles { return pl.rolesFor(s.cycle) })
	s.terms = sync.OnceValue(func() terms { return pl.termsOf(pod, roles()) })
	s.samples = sync.OnceValue(func() usage.Samples { return pl.usage.Latest(ctx) })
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

func (pl *controlPlaneHeadroom) LiftsFor(pod *v1.Pod, node *v1.Node, taint *v1.Taint) (bool, error) {
	if pl.policy.Use == useNever || !pl.policy.controlPlane.Lifts(node, taint) || pl.daemonPods.Exempt(pod) {
		return false, nil
	}
	optedOut, err := pl.podOptsOut(pod)
	return err == nil && !optedOut && len(pl.policy.guestOf(pod).violations) == 0, err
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

// PostBind tells the pod's owner when it has overflowed on to a control-plane node.
func (pl *controlPlaneHeadroom) PostBind(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodeName string) {
	node, err := pl.nodes.Get(nodeName)
	if err != nil {
		return
	}
	tier := plugin.RankingOf(cycleState).RecordPlacement(pl.handle.ProfileName(), node)
	if s, err := plugin.ReadState[*state](cycleState, stateKey); err == nil && tier == rules.TierControlPlane && s.terms().policy.hasWorkers {
		pl.notices.Send(pl.handle.EventRecorder(), pod, "PlacedOnControlPlane",
			"Placed on control-plane node "+nodeName+", because no other node could take the pod")
	}
}

// New builds the plugin. Lifting taints takes the TaintLift plugin as well.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	withWorkers, err := newPolicy(raw, handle.ProfileName(), true)
	withNoWorkers, otherErr := newPolicy(raw, handle.ProfileName(), false)
	requeuer, requeuerErr := plugin.NewRequeuer(ctx, handle)
	sampleRequeuer, sampleErr := plugin.NewRequeuer(ctx, handle)
	if err := cmp.Or(err, otherErr, requeuerErr, sampleErr); err != nil {
		return nil, err
	}
	core := handle.SharedInformerFactory().Core().V1()
	pl := &controlPlaneHeadroom{
		handle: handle, policy: withWorkers, withNoWorkers: withNoWorkers, requeuer: requeuer, sampleRequeuer: sampleRequeuer, notices: plugin.NewEventSender(ctx),
		nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(),
		claims: core.PersistentVolumeClaims().Lister(), classes: handle.SharedInformerFactory().Storage().V1().StorageClasses().Lister(),
	}
	pl.daemonPods, err = plugin.NewDaemonPods(handle, requeuer)
	if err := errors.Join(err, pl.wakeOnNamespaceChange(core.Namespaces().Informer()), pl.wakeOnLastWorker(core.Nodes().Informer()), pl.wakeOnGuard(core.Pods().Informer())); err != nil {
		return nil, err
	}
	pl.podMetrics = feed.Register(handle.SharedInformerFactory(), podMetricsKind.Example, nil).GetStore()
	if pl.policy.LiveUsage && pl.policy.Use != useNever {
		pl.usage = usage.Follow(handle)
		pl.usage.Subscribe(usage.Subscriber{Changed: pl.wakeOnSample, Waiting: pl.sampleRequeuer.HasRefused})
	}
	return pl, nil
}

const (
	reasonClosed      = "node(s) were control-plane nodes, which are closed to pods"
	reasonOptedOut    = "node(s) were control-plane nodes, which the pod or its namespace is labelled to avoid"
	reasonNamespace   = "node(s) were control-plane nodes, and the scheduler hasn't yet seen the pod's namespace"
	reasonDegraded    = "node(s) were control-plane nodes, which take no new pods while one of them is down"
	reasonPressure    = "node(s) were control-plane nodes under memory, disk or PID pressure"
	reasonAnnotation  = "node(s) were control-plane nodes with a malformed headroom annotation"
	reasonSecurity    = "node(s) were control-plane nodes whose pod security level the pod didn't meet"
	reasonMemoryLimit = "node(s) were control-plane nodes, which require a memory limit"
	reasonUnguarded   = "node(s) were control-plane nodes with no Ready berth-guard, which require a memory limit"
	reasonLocalVolume = "node(s) were control-plane nodes, which take no new local volume"
	reasonHeadroom    = "node(s) were control-plane nodes without enough headroom"
)

// verdict is what the rule makes of a pod on one control-plane node.
type verdict struct {
	// reasons is every reason why the node refuses the pod, with a lack of headroom last.
	reasons []string
	account account
	charge  rules.Amount
}

func (pl *controlPlaneHeadroom) check(s *state, info fwk.NodeInfo) verdict {
	if s.closed != "" {
		return verdict{reasons: []string{s.closed}}
	}
	terms := s.terms()
	v := verdict{account: pl.accountOf(terms.policy, info, plugin.SnapshotNode(pl.handle, info), s.samples())}
	v.charge = terms.policy.charge(terms.size, v.account.byLimits)
	refuseIf := func(condition bool, reason string) {
		if condition {
			v.reasons = append(v.reasons, reason)
		}
	}
	refuseIf(terms.degraded != nil, reasonDegraded)
	refuseIf(len(pressures(info.Node())) > 0, reasonPressure)
	refuseIf(len(terms.violations) > 0 && terms.policy.checksPodSecurity(s.pod, info.Node()), reasonSecurity)
	refuseIf(terms.unlimited && terms.policy.RequireMemoryLimit, reasonMemoryLimit)
	refuseIf(terms.unlimited && v.account.byLimits && !terms.policy.RequireMemoryLimit, reasonUnguarded)
	refuseIf(len(terms.localClaims) > 0, reasonLocalVolume)
	if terms.essential {
		return v
	}
	refuseIf(v.account.malformed != nil, reasonAnnotation)
	refuseIf(v.account.malformed == nil && v.account.shortfall(v.charge) != rules.Amount{}, reasonHeadroom)
	return v
}

func (pl *controlPlaneHeadroom) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	if pl.isWorker(info) {
		return nil
	}
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	v := pl.check(s, info)
	if len(v.reasons) == 0 {
		return nil
	}
	s.cycle.Refused()
	if v.reasons[0] != reasonHeadroom || v.account.controlPlane.Plus(v.charge).Exceeds(v.account.limit) {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, v.reasons...)
	}
	if !v.account.charged().Plus(v.charge).Exceeds(v.account.limit) {
		s.sampleCycle.Refused()
	}
	return fwk.NewStatus(fwk.Unschedulable, reasonHeadroom)
}
