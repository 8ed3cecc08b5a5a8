package search

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"berth.dev/berth/internal/plugin"
)

// shortcut is a profile without InterPodAffinity and PodTopologySpread, whose answers the search takes from its index
// of counts. It runs the profile's own instances of the other plugins.
type shortcut struct {
	framework.Framework
	affinity, spread counted
	affinityArgs     *config.InterPodAffinityArgs
	// overriders change a stock plugin's answer for some pods, which then can't take the shortcut.
	overriders []plugin.Overrider
	// leftOut holds the PreFilters of those and of the two counted plugins, in the profile's order.
	leftOut []fwk.PreFilterPlugin
	// spreadsByDefault is set if PodTopologySpread has constraints for pods with none of their own.
	spreadsByDefault bool
	// countable is unset if a feature gate changes what matchLabelKeys means.
	countable bool
	// hostsAreNodes is set if InterPodAffinity takes a hostname to stand for one node.
	hostsAreNodes bool

	// signers is nil unless every plugin can sign a pod.
	signers []fwk.SignPlugin
	scorers map[string]scorer
	// A batch is used only in cycles that skip these plugins.
	unbatchedFilters, unbatchedScores []string
}

// counted is how a profile runs a plugin that the counts stand in for.
type counted struct {
	filters bool
	// weight is 0 if it gives no scores.
	weight int64
}

type scorer struct {
	fwk.ScorePlugin
	weight int64
}

func newShortcut(ctx context.Context, profile framework.Framework, settings *config.KubeSchedulerProfile) (*shortcut, error) {
	args, enabled := map[string]runtime.Object{}, profile.ListPlugins()
	for _, entry := range settings.PluginConfig {
		args[entry.Name] = entry.Args
	}
	gates := utilfeature.DefaultFeatureGate
	s := &shortcut{
		countable:     gates.Enabled(features.MatchLabelKeysInPodTopologySpread),
		hostsAreNodes: gates.Enabled(features.InterPodAffinityHostnameFastPath),
		scorers:       map[string]scorer{},
	}
	if err := s.leaveOut(profile, enabled); err != nil {
		return nil, err
	}
	s.affinityArgs, _ = args[names.InterPodAffinity].(*config.InterPodAffinityArgs)
	if spread, ok := args[names.PodTopologySpread].(*config.PodTopologySpreadArgs); ok {
		s.spreadsByDefault = spread.DefaultingType == config.SystemDefaulting || len(spread.DefaultConstraints) > 0
	}

	// A framework must have a plugin to sort and one to bind, though this one never does either.
	kept := &config.Plugins{
		PreFilter: enabled.PreFilter, Filter: enabled.Filter, PreScore: enabled.PreScore, Score: enabled.Score,
		QueueSort: config.PluginSet{Enabled: []config.Plugin{{Name: names.PrioritySort}}},
		Bind:      config.PluginSet{Enabled: []config.Plugin{{Name: names.DefaultBinder}}},
	}
	factories, registry := plugins.NewInTreeRegistry(), frameworkruntime.Registry{}
	signs := true
	for _, name := range kept.Names() {
		instance, err := instanceOf(ctx, profile, name, factories[name], args[name])
		if err != nil {
			return nil, err
		}
		registry[name] = func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return instance, nil }
		if signer, ok := instance.(fwk.SignPlugin); ok {
			s.signers = append(s.signers, signer)
		} else if name != names.PrioritySort && name != names.DefaultBinder {
			signs = false
		}
		if score, ok := instance.(fwk.ScorePlugin); ok {
			s.scorers[name] = scorer{score, weightOf(kept.Score, name)}
		}
	}
	if !signs {
		s.signers = nil
	}
	// A filter's pass is always checked again on the winner, so a stale one can do no harm.
	s.unbatchedFilters = unlisted(kept.Filter, reusableFilters, func(*plugin.Definition) bool { return true })
	s.unbatchedScores = unlisted(kept.Score, reusableScores, func(d *plugin.Definition) bool { return d.StableScore })
	var err error
	s.Framework, err = frameworkruntime.NewFramework(ctx, registry, &config.KubeSchedulerProfile{SchedulerName: profile.ProfileName(), Plugins: kept},
		frameworkruntime.WithSnapshotSharedLister(profile.SnapshotSharedLister()), frameworkruntime.WithLogger(logr.Discard()))
	return s, err
}

// leaveOut takes the counted plugins and the overriders off the lists.
func (s *shortcut) leaveOut(profile framework.Framework, enabled *config.Plugins) error {
	s.overriders = plugin.All[plugin.Overrider](profile)
	left := sets.New[string]()
	for name, how := range map[string]*counted{names.InterPodAffinity: &s.affinity, names.PodTopologySpread: &s.spread} {
		runsAt := func(set config.PluginSet) bool { return plugin.IndexOf(set.Enabled, name) >= 0 }
		if runsAt(enabled.Filter) != runsAt(enabled.PreFilter) || runsAt(enabled.Score) && !runsAt(enabled.PreScore) {
			return fmt.Errorf("%s is only partly enabled", name)
		}
		*how = counted{filters: runsAt(enabled.Filter), weight: weightOf(enabled.Score, name)}
		left.Insert(name)
	}
	for _, listed := range enabled.PreFilter.Enabled {
		instance, _ := plugin.Named[fwk.PreFilterPlugin](profile, listed.Name)
		if _, overrides := instance.(plugin.Overrider); overrides || left.Has(listed.Name) {
			left.Insert(listed.Name)
			s.leftOut = append(s.leftOut, instance)
		}
	}
	for _, set := range []*config.PluginSet{&enabled.PreFilter, &enabled.Filter, &enabled.PreScore, &enabled.Score} {
		set.Enabled = slices.DeleteFunc(set.Enabled, func(listed config.Plugin) bool { return left.Has(listed.Name) })
	}
	return nil
}

func weightOf(scores config.PluginSet, name string) int64 {
	if at := plugin.IndexOf(scores.Enabled, name); at >= 0 {
		return int64(scores.Enabled[at].Weight)
	}
	return 0
}

// instanceOf returns the profile's plugin. An in-tree one that only scores can't be had from it, and is built again.
func instanceOf(ctx context.Context, profile framework.Framework, name string, factory frameworkruntime.PluginFactory, args runtime.Object) (fwk.Plugin, error) {
	if instance, found := plugin.Named[fwk.Plugin](profile, name); found {
		return instance, nil
	}
	if factory == nil {
		return nil, fmt.Errorf("the plugin %s is neither Kubernetes' nor Berth's", name)
	}
	return factory(ctx, args, profile)
}

// sign takes the place of the framework's signing, which signs no pod before Kubernetes 1.35, and none with affinity or spread.
func (s *shortcut) sign(ctx context.Context, pod *v1.Pod) fwk.PodSignature {
	if s.signers == nil {
		return nil
	}
	var all []fwk.SignFragment
	for _, signer := range s.signers {
		fragments, status := signer.SignPod(ctx, pod)
		if !status.IsSuccess() {
			return nil
		}
		for _, fragment := range fragments {
			if !slices.ContainsFunc(all, func(known fwk.SignFragment) bool { return known.Key == fragment.Key }) {
				all = append(all, fragment)
			}
		}
	}
	signature, err := json.Marshal(all)
	if err != nil {
		return nil
	}
	return append(signature, pod.Spec.SchedulerName...)
}

// takeShortcut has the counts answer for InterPodAffinity and PodTopologySpread, if they cover the pod.
func (a *podSearch) takeShortcut() {
	s, pod := a.profileShortcut, a.pod
	// A nominated pod is tried on one node, and so is a running one whose resize is deferred.
	if s == nil || pod.Status.NominatedNodeName != "" || pod.Spec.NodeName != "" || a.state.IsPodGroupSchedulingCycle() {
		return
	}
	covered := true
	if s.spread != (counted{}) {
		constrained := len(pod.Spec.TopologySpreadConstraints) > 0
		if constrained && !s.countable || !constrained && s.spreadsByDefault {
			return
		}
		a.spread, covered = a.counts.Spread(pod)
	}
	if covered && s.affinity != (counted{}) {
		if s.affinityArgs == nil || s.hostsAreNodes && !a.counts.UniqueHostnames() {
			return
		}
		a.affinity, covered = a.counts.Affinity(pod, s.affinityArgs, a.profile.SharedInformerFactory().Core().V1().Namespaces().Lister())
	}
	if covered {
		a.shortcut, a.filters, a.usesCache = s, s, true
	}
}

// yieldToOverriders leaves the shortcut if a plugin has its own answer for the pod. That is known only after PreFilter.
func (a *podSearch) yieldToOverriders(ctx context.Context) error {
	if a.shortcut == nil {
		return nil
	}
	for _, overrider := range a.shortcut.overriders {
		if overrider.Overrides(a.state, a.pod) {
			err := a.completeState(ctx)
			a.shortcut, a.usesCache = nil, false
			return err
		}
	}
	return nil
}

func (a *podSearch) fitsByCounts(position int32) bool {
	return (!a.shortcut.affinity.filters || a.affinity.Fits(position)) && (!a.shortcut.spread.filters || a.spread.Fits(position))
}

func (a *podSearch) scoreByCounts(ctx context.Context, feasible []int32) {
	scores := resize(&a.scratch.scores, len(feasible))
	if weight := a.shortcut.affinity.weight; weight > 0 && a.affinity.Score(feasible, scores) {
		a.addScores(ctx, names.InterPodAffinity, weight, feasible, scores)
	}
	if weight := a.shortcut.spread.weight; weight > 0 && a.spread.Score(feasible, scores) {
		a.addScores(ctx, names.PodTopologySpread, weight, feasible, scores)
	}
}

// completeState runs the PreFilters that the shortcut left out, and has the whole profile filter from then on. Call it
// before anything but the search runs a filter with this state, as preemption does. It may be called again.
func (a *podSearch) completeState(ctx context.Context) error {
	if a.shortcut == nil || a.completed {
		return nil
	}
	a.completed, a.filters = true, a.profile
	for _, left := range a.shortcut.leftOut {
		// None of them narrows the nodes, or refuses a pod whose terms the counts could parse.
		if _, status := left.PreFilter(ctx, a.state, a.pod, a.nodes); status.IsSkip() {
			a.state.GetSkipFilterPlugins().Insert(left.Name())
		} else if !status.IsSuccess() {
			return fmt.Errorf("running PreFilter plugin %q: %w", left.Name(), status.AsError())
		}
	}
	return nil
}
