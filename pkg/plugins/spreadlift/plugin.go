// Package spreadlift is the scheduler plugin that keeps a pod's own spread constraints true where Berth lifts a taint
// or confines the pod to its pools. It runs the stock PodTopologySpread on the nodes as such a pod should see them.
package spreadlift

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

type spreadLift struct {
	// stock keeps its state under the same keys as the profile's own PodTopologySpread.
	stock *podtopologyspread.PodTopologySpread
}

var (
	_ fwk.SignPlugin          = &spreadLift{}
	_ fwk.PreFilterPlugin     = &spreadLift{}
	_ fwk.PreFilterExtensions = &spreadLift{}
	_ fwk.FilterPlugin        = &spreadLift{}
	_ fwk.PreScorePlugin      = &spreadLift{}
	_ fwk.EnqueueExtensions   = &spreadLift{}

	_ plugin.Explainer = &spreadLift{}
	_ plugin.Overrider = &spreadLift{}
)

// Name is the plugin's name in a scheduler config.
const Name = "SpreadLift"

const stateKey fwk.StateKey = "PreFilter" + Name

// Definition describes the plugin to Berth's own programs.
var Definition = &plugin.Definition{Name: Name, New: New, Args: plugin.NoArgs, Enable: enable}

// enable puts the plugin after PodTopologySpread, whose state it replaces.
func enable(profile *plugin.Profile) {
	plugins := profile.Plugins
	if !profile.LiftsTaints || !profile.RunsAt(plugins.Filter, names.PodTopologySpread) {
		return
	}
	// A profile that lists its plugins one by one gets it too, as it does TaintLift.
	if plugin.Disables(plugins.MultiPoint, "*") && !plugin.Disables(plugins.MultiPoint, Name) {
		plugin.Insert(&plugins.MultiPoint, config.Plugin{Name: Name}, "")
	}
	plugin.Rule(Name, names.InterPodAffinity)(profile)
}

func (*spreadLift) Name() string { return Name }

// state holds the stock plugin's counts for each tier. Tiers that see the same nodes share theirs.
type state struct {
	view   view
	counts [rules.TierClosed + 1]fwk.CycleState
}

func (s *state) Clone() fwk.StateData {
	clone := *s
	for tier := range s.distinct {
		counts := s.counts[tier].Clone()
		for later := tier; later <= rules.TierClosed && s.counts[later] == s.counts[tier]; later++ {
			clone.counts[later] = counts
		}
	}
	return &clone
}

// distinct yields the first tier of each run that shares its counts.
func (s *state) distinct(yield func(rules.Tier) bool) {
	for tier := rules.TierOwnPool; tier <= rules.TierClosed; tier++ {
		if s.counts[tier] != s.counts[tier-1] && !yield(tier) {
			return
		}
	}
}

// SignPod adds nothing: PodTopologySpread signs no pod that has constraints of its own.
func (*spreadLift) SignPod(context.Context, *v1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	return nil, nil
}

func (*spreadLift) Overrides(cycleState fwk.CycleState, pod *v1.Pod) bool {
	return honorsTaints(pod, v1.ScheduleAnyway) || overridesFilter(cycleState, pod)
}

func overridesFilter(cycleState fwk.CycleState, pod *v1.Pod) bool {
	isHard := func(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == v1.DoNotSchedule }
	return honorsTaints(pod, v1.DoNotSchedule) ||
		(slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isHard) && plugin.RankingOf(cycleState).Confined)
}

func honorsTaints(pod *v1.Pod, action v1.UnsatisfiableConstraintAction) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c v1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == action && c.NodeTaintsPolicy != nil && *c.NodeTaintsPolicy == v1.NodeInclusionPolicyHonor
	})
}

func (pl *spreadLift) PreFilter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	if !overridesFilter(cycleState, pod) || plugin.IsDeferredResize(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	s := &state{view: viewOf(plugin.RankingOf(cycleState), pod)}
	lifted := s.view.tiersWithLiftedTaints(nodes)
	if len(lifted) == 0 && !s.view.confined {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	for tier := rules.TierOwnPool; tier <= rules.TierClosed; tier++ {
		if tier != rules.TierOwnPool && !lifted.Has(tier) {
			s.counts[tier] = s.counts[tier-1]
			continue
		}
		s.counts[tier] = framework.NewCycleState()
		if _, status := pl.stock.PreFilter(ctx, s.counts[tier], s.view.pod, s.view.nodes(nodes, tier)); !status.IsSuccess() {
			return nil, status
		}
	}
	cycleState.Write(stateKey, s)
	// The profile's own plugin is left with constraints that count no pod. It still refuses a node that lacks a key.
	return pl.stock.PreFilter(ctx, cycleState, withoutSelectors(pod), nil)
}

func withoutSelectors(pod *v1.Pod) *v1.Pod {
	blind := *pod
	blind.Spec.TopologySpreadConstraints = slices.Clone(pod.Spec.TopologySpreadConstraints)
	for i := range blind.Spec.TopologySpreadConstraints {
		constraint := &blind.Spec.TopologySpreadConstraints[i]
		constraint.LabelSelector, constraint.MatchLabelKeys = nil, nil
	}
	return &blind
}

func (pl *spreadLift) PreFilterExtensions() fwk.PreFilterExtensions { return pl }

func (pl *spreadLift) AddPod(ctx context.Context, cycleState fwk.CycleState, _ *v1.Pod, added fwk.PodInfo, info fwk.NodeInfo) *fwk.Status {
	return recount(ctx, cycleState, added, info, pl.stock.AddPod)
}

func (pl *spreadLift) RemovePod(ctx context.Context, cycleState fwk.CycleState, _ *v1.Pod, removed fwk.PodInfo, info fwk.NodeInfo) *fwk.Status {
	return recount(ctx, cycleState, removed, info, pl.stock.RemovePod)
}

func recount(ctx context.Context, cycleState fwk.CycleState, other fwk.PodInfo, info fwk.NodeInfo,
	count func(context.Context, fwk.CycleState, *v1.Pod, fwk.PodInfo, fwk.NodeInfo) *fwk.Status,
) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	for tier := range s.distinct {
		if status := count(ctx, s.counts[tier], s.view.pod, other, s.view.node(info, tier)); !status.IsSuccess() {
			return status
		}
	}
	return nil
}

func (pl *spreadLift) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	return pl.stock.EventsToRegister(ctx)
}

func (pl *spreadLift) Filter(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return fwk.AsStatus(err)
	}
	// A missing key is the profile's own plugin's to report.
	status := pl.stock.Filter(ctx, s.counts[s.view.ranking.Tier(info.Node())], pod, info)
	if status.Code() == fwk.UnschedulableAndUnresolvable {
		return nil
	}
	return status
}

func (pl *spreadLift) Explain(ctx context.Context, _ plugin.Cluster, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	if status := pl.Filter(ctx, cycleState, pod, info); status.IsRejected() {
		return []plugin.Refusal{{Reason: status.Message(), Stock: names.PodTopologySpread}}
	}
	return nil
}

// PreScore has the stock plugin count again, as for a pod that tolerates what is lifted on the candidates.
func (pl *spreadLift) PreScore(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodes []fwk.NodeInfo) *fwk.Status {
	if !honorsTaints(pod, v1.ScheduleAnyway) {
		return fwk.NewStatus(fwk.Skip)
	}
	tolerant := tolerating(plugin.RankingOf(cycleState), pod, nodes)
	if tolerant != pod {
		if status := pl.stock.PreScore(ctx, cycleState, tolerant, nodes); status.Code() == fwk.Error {
			return status
		}
	}
	return fwk.NewStatus(fwk.Skip)
}

// ValidateArgs checks that the plugin is given no args. path is where they would stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, plugin.NoArgs())
}

// New builds the plugin. It must run after PodTopologySpread and the plugins that lift taints.
func New(ctx context.Context, raw runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	if err := ValidateArgs(field.NewPath("args"), raw); err != nil {
		return nil, err
	}
	stock, err := podtopologyspread.New(ctx, &config.PodTopologySpreadArgs{DefaultingType: config.ListDefaulting}, handle,
		feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate))
	if err != nil {
		return nil, err
	}
	return &spreadLift{stock.(*podtopologyspread.PodTopologySpread)}, nil
}

// inPool stands for a Required pool in the view, as a label of its nodes that the pod selects. No real label has this key.
var inPool = labels.Set{"in the pod's pools": ""}

// view shows the stock plugin a pod and the nodes, with Berth's rules put into terms that it knows.
type view struct {
	ranking  *plugin.Ranking
	confined bool
	pod      *v1.Pod
}

func viewOf(ranking *plugin.Ranking, pod *v1.Pod) view {
	v := view{ranking, ranking.Confined, pod}
	if v.confined {
		v.pod = new(*pod)
		v.pod.Spec.NodeSelector = labels.Merge(pod.Spec.NodeSelector, inPool)
	}
	return v
}

func (v view) tiersWithLiftedTaints(nodes []fwk.NodeInfo) sets.Set[rules.Tier] {
	tiers := sets.New[rules.Tier]()
	for _, info := range nodes {
		if node := info.Node(); len(v.ranking.Unlifted(node)) < len(node.Spec.Taints) {
			tiers.Insert(v.ranking.Tier(node))
		}
	}
	return tiers.Delete(rules.TierClosed)
}

func (v view) nodes(nodes []fwk.NodeInfo, searched rules.Tier) []fwk.NodeInfo {
	return text.Map(nodes, func(info fwk.NodeInfo) fwk.NodeInfo { return v.node(info, searched) })
}

// node returns a node as it counts while a tier is searched. A later tier keeps its taints, so that an idle master
// forces no pod off the workers.
func (v view) node(info fwk.NodeInfo, searched rules.Tier) fwk.NodeInfo {
	if len(info.Node().Spec.Taints) == 0 && !v.confined {
		return info
	}
	tier := v.ranking.Tier(info.Node())
	if tier > searched || tier == rules.TierClosed {
		return info
	}
	node := *info.Node()
	node.Spec.Taints = v.ranking.Unlifted(info.Node())
	if v.confined {
		node.Labels = labels.Merge(node.Labels, inPool)
	}
	return plugin.WithNode(info, &node)
}

// tolerating returns a copy of the pod that tolerates what is lifted on the nodes, or the pod itself if nothing is.
func tolerating(ranking *plugin.Ranking, pod *v1.Pod, nodes []fwk.NodeInfo) *v1.Pod {
	var lifted []v1.Toleration
	for _, info := range nodes {
		for _, taint := range info.Node().Spec.Taints {
			toleration := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
			if !slices.Contains(lifted, toleration) && ranking.Lifts(info.Node(), &taint) {
				lifted = append(lifted, toleration)
			}
		}
	}
	if len(lifted) == 0 {
		return pod
	}
	tolerant := *pod
	tolerant.Spec.Tolerations = append(lifted, pod.Spec.Tolerations...)
	return &tolerant
}
