// Package daemonsetgate is the scheduler plugin that holds pods back from a node until the named DaemonSets are
// Ready on it.
package daemonsetgate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

type daemonSetGate struct {
	handle     fwk.Handle
	names      []types.NamespacedName
	sets       appslisters.DaemonSetLister
	daemonPods *plugin.DaemonPods
	requeuer   *plugin.Requeuer
}

var (
	_ fwk.SignPlugin        = &daemonSetGate{}
	_ fwk.PreFilterPlugin   = &daemonSetGate{}
	_ fwk.FilterPlugin      = &daemonSetGate{}
	_ fwk.EnqueueExtensions = &daemonSetGate{}

	_ plugin.Explainer     = &daemonSetGate{}
	_ plugin.NodeReader    = &daemonSetGate{}
	_ plugin.ClusterReader = &daemonSetGate{}
	_ plugin.Auditor       = &daemonSetGate{}
)

// Name is the plugin's name in a scheduler config.
const Name = "DaemonSetGate"

const (
	reason = "node(s) were waiting for a DaemonSet pod to be Ready"

	stateKey fwk.StateKey = "PreFilter" + Name
)

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{
	Name: Name, New: New, Args: func() plugin.Args { return &args{} }, Enable: plugin.Rule(Name, names.NodePorts),
	Inputs: []plugin.Input{plugin.DaemonSets},
	Gauges: []*plugin.Gauge{gatedNodes, missingSets},
}

func (*daemonSetGate) Name() string { return Name }

type state struct {
	cycle *plugin.Cycle
	sets  []*appsv1.DaemonSet
}

func (s *state) Clone() fwk.StateData { return s }

func (*daemonSetGate) SignPod(_ context.Context, pod *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return []fwk.SignFragment{plugin.SignDaemonPod(pod)}, nil
}

func (pl *daemonSetGate) PreFilter(_ context.Context, cycleState fwk.CycleState, pod *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if len(pl.names) == 0 || plugin.IsDeferredResize(pod) || pl.daemonPods.Exempt(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	cycleState.Write(stateKey, &state{pl.requeuer.Begin(pod), pl.gates()})
	return nil, nil
}

// gates returns the named DaemonSets that exist.
func (pl *daemonSetGate) gates() []*appsv1.DaemonSet {
	var sets []*appsv1.DaemonSet
	for _, name := range pl.names {
		if set, err := pl.sets.DaemonSets(name.Namespace).Get(name.Name); err == nil {
			sets = append(sets, set)
		}
	}
	return sets
}

// missing returns the names that match none.
func (pl *daemonSetGate) missing() []types.NamespacedName {
	return slices.DeleteFunc(slices.Clone(pl.names), func(name types.NamespacedName) bool {
		_, err := pl.sets.DaemonSets(name.Namespace).Get(name.Name)
		return err == nil
	})
}

// PreFilterExtensions is nil because Filter reads the snapshot.
func (*daemonSetGate) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (pl *daemonSetGate) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	if len(pl.names) == 0 {
		return nil, nil
	}
	logger := klog.FromContext(ctx)
	return []fwk.ClusterEventWithHint{
		plugin.Hint(fwk.Node, fwk.Add|fwk.UpdateNodeLabel|fwk.UpdateNodeTaint, func(before, after *v1.Node) bool {
			return before == nil || slices.ContainsFunc(pl.gates(), func(set *appsv1.DaemonSet) bool {
				return rules.DaemonShouldRun(logger, set, withTaints(before, nil)) && !rules.DaemonShouldRun(logger, set, after)
			})
		}),
		plugin.Hint(fwk.AssignedPod, fwk.Add|fwk.Update, pl.isSchedulableAfterAssignedPodChange),
		plugin.Hint(fwk.TargetPod, fwk.Update, plugin.Adopted),
	}, nil
}

func (pl *daemonSetGate) isSchedulableAfterAssignedPodChange(before, after *v1.Pod) bool {
	if after == nil || rules.DaemonSetRef(after) == nil {
		return false
	}
	return slices.ContainsFunc(pl.gates(), func(set *appsv1.DaemonSet) bool {
		return opens(set, after) && (before == nil || !opens(set, before))
	})
}

func (pl *daemonSetGate) Filter(ctx context.Context, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	// Preemption's dry run strips pods from info. The daemon would look missing, and rule the node out.
	if len(awaited(ctx, s.sets, plugin.SnapshotNode(pl.handle, info), plugin.RankingOf(cycleState))) > 0 {
		s.cycle.Refused()
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reason)
	}
	return nil
}

// awaited returns the DaemonSets that the node is waiting for. A taint that is lifted for the pod excuses none of them.
func awaited(ctx context.Context, sets []*appsv1.DaemonSet, info fwk.NodeInfo, ranking *plugin.Ranking) []*appsv1.DaemonSet {
	node := info.Node()
	if len(node.Spec.Taints) > 0 {
		node = withTaints(node, ranking.Unlifted(node))
	}
	return slices.DeleteFunc(slices.Clone(sets), func(set *appsv1.DaemonSet) bool {
		open := slices.ContainsFunc(info.GetPods(), func(pod fwk.PodInfo) bool { return opens(set, pod.GetPod()) })
		return open || !rules.DaemonShouldRun(klog.FromContext(ctx), set, node)
	})
}

func withTaints(node *v1.Node, taints []v1.Taint) *v1.Node {
	return &v1.Node{ObjectMeta: node.ObjectMeta, Spec: v1.NodeSpec{Taints: taints}}
}

func opens(set *appsv1.DaemonSet, pod *v1.Pod) bool {
	return rules.DaemonSetControls(set, pod) && rules.DaemonServing(pod)
}

// New builds the plugin.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	var a args
	if err := plugin.ParseArgs(field.NewPath("args"), raw, &a); err != nil {
		return nil, err
	}
	pl := &daemonSetGate{handle: handle, names: a.names()}
	if len(pl.names) == 0 {
		return pl, nil
	}
	var err error
	if pl.requeuer, err = plugin.NewRequeuer(ctx, handle); err != nil {
		return nil, err
	}
	sets := handle.SharedInformerFactory().Apps().V1().DaemonSets()
	pl.sets = sets.Lister()
	pl.daemonPods, err = plugin.NewDaemonPods(handle, pl.requeuer)
	return pl, errors.Join(err, pl.follow(ctx, sets.Informer()))
}

// follow retries pods when a named DaemonSet changes, and logs the names that match none.
func (pl *daemonSetGate) follow(ctx context.Context, informer cache.SharedInformer) error {
	logMissing := func(name types.NamespacedName) {
		klog.FromContext(ctx).Info("DaemonSetGate names a DaemonSet that does not exist, so it holds nothing back", "daemonSet", name.String())
	}
	go func() {
		if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			return
		}
		for _, name := range pl.missing() {
			logMissing(name)
		}
	}()
	return plugin.OnChange(informer, func(before, after *appsv1.DaemonSet) {
		set := cmp.Or(after, before)
		name := types.NamespacedName{Namespace: set.Namespace, Name: set.Name}
		if !slices.Contains(pl.names, name) {
			return
		}
		if after == nil {
			logMissing(name)
		}
		// The generation moves with the spec and when deletion starts, and not with the status.
		if before != nil && (after == nil || before.UID != after.UID || before.Generation != after.Generation) {
			pl.requeuer.WakeRefused("a named DaemonSet changed", nil)
		}
	})
}

// args is the plugin's entry in pluginConfig.
type args struct {
	DaemonSets []string `json:"daemonSets" jsonschema:"pattern=^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"`
}

func (a *args) names() []types.NamespacedName {
	return text.Map(a.DaemonSets, func(entry string) types.NamespacedName {
		namespace, name, _ := strings.Cut(entry, "/")
		return types.NamespacedName{Namespace: namespace, Name: name}
	})
}

func (a *args) Validate(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, name := range a.names() {
		if len(validation.IsDNS1123Label(name.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
			errs = append(errs, field.Invalid(path.Child("daemonSets").Index(i), a.DaemonSets[i], "must be namespace/name, such as kube-system/cilium"))
		}
	}
	return errs
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, &args{})
}
