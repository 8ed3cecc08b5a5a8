// Package podcidr is the scheduler plugin that keeps pods off nodes that have no pod IP left.
package podcidr

import (
	"context"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

type podCIDR struct {
	handle   fwk.Handle
	args     *args
	nodes    corelisters.NodeLister
	requeuer *plugin.Requeuer
	memo     plugin.Memo[planInput, plans]
	// cilium is nil unless ipam is Auto.
	cilium   *feed.Feed[map[string]*ciliumNode]
	latest   latestIPs
	failures *failures
	// awaitFailures blocks only in the first cycle, until the plugin has been told of the pods that the scheduler started with.
	awaitFailures func()
	// refusedOn holds the names of the nodes that have ever refused a pod. No other can free a waiting one.
	refusedOn sync.Map
	// flannelNodes counts the nodes that show Flannel's marks and have a range.
	flannelNodes atomic.Int64
}

var (
	_ fwk.SignPlugin        = &podCIDR{}
	_ fwk.PreFilterPlugin   = &podCIDR{}
	_ fwk.FilterPlugin      = &podCIDR{}
	_ fwk.EnqueueExtensions = &podCIDR{}

	_ plugin.Explainer     = &podCIDR{}
	_ plugin.StartChecker  = &podCIDR{}
	_ plugin.NodeReader    = &podCIDR{}
	_ plugin.ClusterReader = &podCIDR{}
	_ plugin.Auditor       = &podCIDR{}
)

// Name is the plugin's name in a scheduler config.
const Name = "PodCIDR"

const (
	reasonFull       = "node(s) had no free pod IP"
	reasonCNI        = "node(s) had no free pod IP according to their CNI"
	reasonAnnotation = "node(s) had a malformed pod IP annotation"

	stateKey fwk.StateKey = "PreFilter" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return defaultArgs() }, Enable: plugin.Rule(Name, names.VolumeRestrictions),
	Inputs: []plugin.Input{
		{Kind: ciliumSource.Kind, Verbs: []string{"get", "list", "watch"}, Redact: plugin.Edit(redactCiliumNode)},
		{Kind: sandboxEvents, Verbs: []string{"list", "watch"}, Redact: plugin.Edit(trimEvent)},
	},
	Annotations: []string{ovnAnnotation, kubeRouterAnnotation, calicoTunnelAnnotation},
	Marks:       []string{flannelPrefix, calicoPrefix, networksAnnotation},
	Gauges:      []*plugin.Gauge{fullNodes, leakingNodes},
}

func (*podCIDR) Name() string { return Name }

type state struct {
	cycle  *plugin.Cycle
	cilium ciliumView
}

func (s *state) Clone() fwk.StateData { return s }

// needsAddress is false for a running pod whose resize is deferred, which has its own.
func needsAddress(pod *v1.Pod) bool {
	return !pod.Spec.HostNetwork && !plugin.IsDeferredResize(pod)
}

func (*podCIDR) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{{Key: "berth.dev/NeedsAddress", Value: needsAddress(pod)}}, nil
}

func (pl *podCIDR) PreFilter(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if !needsAddress(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	pl.awaitFailures()
	pl.memo.Trim(len(nodes))
	cycleState.Write(stateKey, &state{cycle: pl.requeuer.Begin(pod), cilium: pl.ciliumView()})
	return nil, nil
}

// PreFilterExtensions is nil because Filter counts from the NodeInfo that it is given.
func (*podCIDR) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *podCIDR) Filter(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	reason, a := pl.check(s, info)
	if reason == "" {
		return nil
	}
	pl.noteRefusal(s, info.Node())
	if a.addresses == 0 || len(a.stuck) > 0 {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	return fwk.NewStatus(fwk.Unschedulable, reason)
}

// check returns why the node has no address for the pod, or "".
func (pl *podCIDR) check(s *state, info fwk.NodeInfo) (string, account) {
	node := info.Node()
	ps := pl.plans(node, s.cilium)
	if len(info.GetPods()) < ps.fewest() && len(pl.failures.on(node.Name)) == 0 {
		return "", account{}
	}
	switch a := pl.accountOf(ps, info, plugin.SnapshotNode(pl.handle, info)); {
	case a.malformed != nil:
		return reasonAnnotation, a
	case a.shortOfCount():
		return reasonCNI, a
	case a.full():
		return reasonFull, a
	default:
		return "", a
	}
}

// noteRefusal sees to it that a change to the node retries the pod, even one that this cycle's state has missed.
func (pl *podCIDR) noteRefusal(s *state, node *v1.Node) {
	s.cycle.Refused()
	pl.refusedOn.LoadOrStore(node.Name, struct{}{})
	latest, err := pl.nodes.Get(node.Name)
	if err == nil && (latest != node || s.cilium.incomplete) && pl.plansNow(latest).mayAdmitMore(pl.plans(node, s.cilium)) {
		s.cycle.Retry("a node's addresses changed during the pod's cycle")
	}
}

type planInput struct {
	node   *v1.Node
	cilium *ciliumNode
}

func (pl *podCIDR) plans(node *v1.Node, cilium ciliumView) plans {
	return pl.memo.Get(node.Name, planInput{node, cilium.of(node.Name)}, func(in planInput) plans {
		return pl.args.plans(in.node, in.cilium)
	})
}

// plansNow is plans for callers outside a cycle.
func (pl *podCIDR) plansNow(node *v1.Node) plans {
	return pl.args.plans(node, pl.ciliumView().of(node.Name))
}

// New builds the plugin.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	a := defaultArgs()
	err := plugin.ParseArgs(field.NewPath("args"), raw, a)
	if err != nil {
		return nil, err
	}
	core := handle.SharedInformerFactory().Core().V1()
	pl := &podCIDR{handle: handle, args: a, nodes: core.Nodes().Lister(), latest: latestIPs{byNode: map[string]assignment{}}, awaitFailures: func() {}}
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	pl.failures = newFailures(core.Pods().Lister(), func() { pl.requeuer.WakeRefused("a node's CNI may have addresses again", nil) })
	if a.IPAM == ipamAuto {
		pl.cilium = feed.Of(ciliumSource.For(handle.SharedInformerFactory(), handle.KubeConfig()), parseCiliumNode, func(byName map[string]*ciliumNode) map[string]*ciliumNode { return byName })
		go pl.followCilium(ctx)
	}
	if _, err := plugin.OnEach(core.Nodes().Informer(), pl.onNodeChange); err != nil {
		return nil, err
	}
	if a.IPAM == ipamDisabled {
		return pl, nil
	}
	podsSynced, err := plugin.OnEach(core.Pods().Informer(), pl.onPodChange)
	if err != nil {
		return nil, err
	}
	pl.awaitFailures = sync.OnceFunc(func() {
		if core.Pods().Informer().HasSynced() {
			cache.WaitForCacheSync(ctx.Done(), podsSynced)
		}
	})
	return pl, pl.failures.watch(ctx, handle.ClientSet(), eventSource.For(handle.SharedInformerFactory(), handle.KubeConfig()))
}

// ipam says how a node's range is found.
type ipam string

const (
	ipamAuto      ipam = "Auto"
	ipamHostLocal ipam = "HostLocal"
	ipamDisabled  ipam = "Disabled"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	IPAM     ipam `json:"ipam" jsonschema:"enum=Auto,enum=HostLocal,enum=Disabled"`
	Reserved int  `json:"reserved" jsonschema:"minimum=0"`
}

func defaultArgs() *args { return &args{IPAM: ipamAuto} }

func (a *args) Validate(path *field.Path) field.ErrorList {
	errs := rules.OneOf(path.Child("ipam"), a.IPAM, ipamAuto, ipamHostLocal, ipamDisabled)
	if a.Reserved < 0 {
		errs = append(errs, field.Invalid(path.Child("reserved"), a.Reserved, "must be 0 or more"))
	}
	return errs
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, defaultArgs())
}
