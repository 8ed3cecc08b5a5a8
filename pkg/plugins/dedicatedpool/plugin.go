// Package dedicatedpool is the scheduler plugin that draws pods to their own node pools and keeps them out of
// other people's, unless a pool lends to them. It takes back what was lent when a member needs it.
package dedicatedpool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
)

type dedicatedPool struct {
	plugin.TierScore
	handle     fwk.Handle
	pools      *feed.Feed[*pools.Set]
	nodes      corelisters.NodeLister
	namespaces corelisters.NamespaceLister
	pods       corelisters.PodLister
	budgets    policylisters.PodDisruptionBudgetLister
	// templateOf returns the template of the pod's controller, or nil.
	templateOf func(*v1.Pod) *v1.PodTemplateSpec
	daemonPods *plugin.DaemonPods
	notices    *plugin.EventSender

	poolsByNode      plugin.Memo[nodePoolsInput, pools.NodePools]
	poolsByNamespace plugin.Memo[namespacePoolsInput, *pools.Set]

	requeuer *plugin.Requeuer
	// holdsPods is set when a pod is refused because the pools can't be read.
	holdsPods atomic.Bool

	preemption *defaultpreemption.DefaultPreemption
	timers     *plugin.PodMap[*time.Timer]
	team
	// joinProfile runs once, after the rest of the profile has been built.
	joinProfile func()
	// onlyPreemptor is set if the profile has no stock preemption.
	runsPostFilter, onlyPreemptor bool
}

var (
	_ fwk.SignPlugin        = &dedicatedPool{}
	_ fwk.PreFilterPlugin   = &dedicatedPool{}
	_ fwk.FilterPlugin      = &dedicatedPool{}
	_ fwk.PostFilterPlugin  = &dedicatedPool{}
	_ fwk.PreScorePlugin    = &dedicatedPool{}
	_ fwk.ScorePlugin       = &dedicatedPool{}
	_ fwk.PostBindPlugin    = &dedicatedPool{}
	_ fwk.EnqueueExtensions = &dedicatedPool{}

	_ plugin.Explainer     = &dedicatedPool{}
	_ plugin.NodeReader    = &dedicatedPool{}
	_ plugin.ClusterReader = &dedicatedPool{}
	_ plugin.Lifter        = &dedicatedPool{}
	_ plugin.Auditor       = &dedicatedPool{}
)

// Name is the plugin's name in a scheduler config.
const Name = "DedicatedPool"

const (
	reasonOutsider   = "node(s) were in a dedicated pool that doesn't admit the pod"
	reasonTainted    = "node(s) had the taint of a dedicated pool that the pod isn't in"
	reasonConfined   = "node(s) were outside the dedicated pool that the pod is required to use"
	reasonShare      = "node(s) were in a dedicated pool that has too little left to lend"
	reasonAwaited    = "node(s) were in a dedicated pool whose member is waiting for the room"
	reasonReclaiming = "node(s) were not tried, since the pod can make room in its dedicated pool"
	reasonNotLoaded  = "the scheduler can't read the dedicated pools; its log says why"
	reasonNamespace  = "the scheduler hasn't yet seen the pod's namespace, which decides its dedicated pools"

	stateKey fwk.StateKey = "PreFilter" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: plugin.NoArgs, Enable: plugin.RankingRule(Name, names.NodePorts),
	Readiness: "dedicated-pools",
	Inputs:    []plugin.Input{plugin.DaemonSets, {Kind: kube.PoolKind, Verbs: []string{"get", "list", "watch"}}},
	Writes:    []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods/eviction"}, Verbs: []string{"create"}}},
	Gauges:    append([]*plugin.Gauge{brokenPools, readablePools}, poolGauges...),
}

func (*dedicatedPool) Name() string { return Name }

// poolIndex finds the pools of nodes under one set of pools.
type poolIndex struct {
	plugin *dedicatedPool
	set    *pools.Set
}

type nodePoolsInput struct {
	node *v1.Node
	set  *pools.Set
}

type namespacePoolsInput struct {
	namespace *v1.Namespace
	set       *pools.Set
}

func (x poolIndex) nodePools(node *v1.Node) pools.NodePools {
	if len(x.set.All()) == 0 && len(node.Spec.Taints) == 0 {
		return pools.NodePools{}
	}
	return x.plugin.poolsByNode.Get(node.Name, nodePoolsInput{node, x.set}, func(in nodePoolsInput) pools.NodePools { return in.set.PoolsOf(in.node) })
}

func (x poolIndex) Class(node *v1.Node) string { return x.nodePools(node).Key() }

// state is the plugin's view of one pod.
type state struct {
	poolIndex
	pod        *v1.Pod
	membership *pools.Membership
	cycle      *plugin.Cycle
	reclaims   bool
	// requests is worked out only for a pod that meets a pool's lending terms.
	requests func() fwk.Resource
}

func (s *state) need() rules.Amount { return rules.AmountIn(s.requests()) }

func (s *state) Clone() fwk.StateData { return s }

func (s *state) Classifier() plugin.Classifier { return s.poolIndex }

func (s *state) Tier(node *v1.Node) rules.Tier { return s.membership.Tier(s.nodePools(node)) }

func (s *state) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return s.membership.Lifts(s.nodePools(node), taint)
}

// SignPod signs the inputs to membership, since pools and namespaces may change while the pod is queued.
func (*dedicatedPool) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{
		plugin.SignDaemonPod(pod),
		{Key: "v1.Pod.Namespace", Value: pod.Namespace},
		{Key: fwk.LabelsSignerName, Value: pod.Labels},
		{Key: fwk.TolerationsSignerName, Value: fwk.TolerationsSigner(pod)},
		{Key: "berth.dev/RequestedResources", Value: pools.RequestedNames(pod)},
		{Key: "berth.dev/ClaimsDevices", Value: len(pod.Spec.ResourceClaims) > 0},
	}, nil
}

func (pl *dedicatedPool) PreFilter(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	pl.joinProfile()
	cycle := pl.requeuer.Begin(pod)
	if pl.daemonPods.Exempt(pod) || plugin.IsDeferredResize(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	set, err := pl.poolsFor(pod)
	if err != nil {
		cycle.Refused()
		pl.holdsPods.Store(true)
		pl.pools.Signal() // They may have loaded just now.
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNotLoaded)
	}
	membership, err := pl.membership(set, pod)
	if err != nil {
		cycle.Refused()
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasonNamespace)
	}
	pl.poolsByNode.Trim(len(nodes))
	s := &state{
		poolIndex: poolIndex{pl, set}, pod: pod, membership: membership, cycle: cycle,
		reclaims: pl.mayReclaim(cycleState, pod, membership), requests: sync.OnceValue(func() fwk.Resource { return requestsOf(pod) }),
	}
	cycleState.Write(stateKey, s)
	ranking := plugin.AddRanker(cycleState, s)
	ranking.Confined = membership.Required
	if s.reclaims {
		ranking.Reclaimer = s.planReclaim
	}
	return nil, nil
}

func (pl *dedicatedPool) LiftsFor(pod *v1.Pod, node *v1.Node, taint *v1.Taint) (bool, error) {
	set, err := pl.poolsFor(pod)
	if err != nil {
		return false, err
	}
	membership, err := pl.membership(set, pod)
	return err == nil && !pl.daemonPods.Exempt(pod) && membership.Lifts(set.PoolsOf(node), taint), err
}

// poolsFor fails while the pools can't be read. Where Berth is the only scheduler, the pods that a cluster needs in
// order to boot go by the pools that were last known.
func (pl *dedicatedPool) poolsFor(pod *v1.Pod) (*pools.Set, error) {
	set, err := pl.pools.Current()
	if pl.handle.ProfileName() == v1.DefaultSchedulerName && rules.IsCritical(pod) {
		return set, nil
	}
	return set, err
}

// membership fails for a namespace that the informer hasn't seen: taking it as unlabelled would let it match NotIn.
func (pl *dedicatedPool) membership(set *pools.Set, pod *v1.Pod) (*pools.Membership, error) {
	if len(set.All()) == 0 {
		return set.MembershipOf(pod, nil), nil
	}
	namespace, err := pl.namespaces.Get(pod.Namespace)
	if err != nil {
		return nil, err
	}
	candidates := pl.poolsByNamespace.Get(namespace.Name, namespacePoolsInput{namespace, set}, func(in namespacePoolsInput) *pools.Set {
		return in.set.InNamespace(in.namespace.Labels)
	})
	return candidates.MembershipOf(pod, namespace.Labels), nil
}

// PreFilterExtensions is nil because Filter reads the other pods from the node that it is given.
func (*dedicatedPool) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (*dedicatedPool) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	v := s.check(info)
	if v.reason == "" {
		return nil
	}
	s.cycle.Refused()
	return fwk.NewStatus(v.code, v.reason)
}

// verdict is why a node is closed to a pod. Its reason is empty if the node is open.
type verdict struct {
	code   fwk.Code
	reason string
	// awaited goes with reasonAwaited, and exceeded with reasonShare.
	awaited  *pools.Pool
	exceeded []loan
}

func (s *state) check(info fwk.NodeInfo) verdict {
	switch nodePools := s.nodePools(info.Node()); {
	case s.membership.Tier(nodePools) != rules.TierClosed:
		return s.checkTerms(info, nodePools)
	case s.membership.PoolTier(nodePools) != rules.TierClosed:
		return verdict{code: fwk.UnschedulableAndUnresolvable, reason: reasonConfined}
	case len(nodePools.Taints) > 0:
		return verdict{code: fwk.UnschedulableAndUnresolvable, reason: reasonTainted}
	default:
		return verdict{code: fwk.UnschedulableAndUnresolvable, reason: reasonOutsider}
	}
}

// PostBind tells the pod's owner when it has spilled out of its pools.
func (pl *dedicatedPool) PostBind(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodeName string) {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return
	}
	node, err := pl.nodes.Get(nodeName)
	if err != nil || plugin.RankingOf(cycleState).RecordPlacement(pl.handle.ProfileName(), node) == rules.TierOwnPool {
		return
	}
	if own := pl.ownPools(s); len(own) > 0 {
		pl.notices.Send(pl.handle.EventRecorder(), pod, "SpilledFromPool",
			fmt.Sprintf("Placed on %s, outside its dedicated pool (%s), because no node there could take the pod", nodeName, abridge(own)))
	}
}

// ownPools names the pod's pools, of both kinds.
func (pl *dedicatedPool) ownPools(s *state) []string {
	names := text.Map(s.membership.Own, func(pool *pools.Pool) string { return pool.Name })
	if s.membership.ClaimsTaintPool() {
		nodes, _ := pl.nodes.List(labels.Everything()) // A lister's List can't fail.
		for _, node := range nodes {
			for _, taint := range s.nodePools(node).Taints {
				if s.membership.TierInTaintPool(&taint) == rules.TierOwnPool {
					names = append(names, taint.Value)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// abridge keeps an event's note within the API's 1 KiB.
func abridge(names []string) string {
	const shown = 2
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// ValidateArgs checks that the plugin is given no args. path is where they would stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, plugin.NoArgs())
}

// New builds the plugin. Lifting taints takes the TaintLift plugin as well.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := ValidateArgs(field.NewPath("args"), raw); err != nil {
		return nil, err
	}
	requeuer, err := plugin.NewRequeuer(ctx, handle)
	if err != nil {
		return nil, err
	}
	informers := handle.SharedInformerFactory()
	core := informers.Core().V1()
	pl := &dedicatedPool{
		handle: handle, nodes: core.Nodes().Lister(), namespaces: core.Namespaces().Lister(), pods: core.Pods().Lister(),
		budgets: informers.Policy().V1().PodDisruptionBudgets().Lister(), notices: plugin.NewEventSender(ctx),
		templateOf: plugin.Templates(handle), requeuer: requeuer, pools: followPools(klog.FromContext(ctx), handle),
	}
	pl.daemonPods, err = plugin.NewDaemonPods(handle, requeuer)
	return pl, errors.Join(err, pl.setUpReclaim(ctx), pl.watch(ctx))
}
