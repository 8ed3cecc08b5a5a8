package plugin

import (
	"cmp"
	"slices"

	"k8s.io/kubernetes/pkg/scheduler/apis/config"
)

// tierWeight makes one step between tiers, 33 points, worth more than all the in-tree scores together.
const tierWeight = 100

// Profile is a scheduler profile that Berth's plugins are being added to, in the registry's order. Adding a plugin
// twice must change nothing, so that the output of --write-config-to can be read back.
type Profile struct {
	*config.KubeSchedulerProfile
	// LiftsTaints is set once a rule that lifts taints is on.
	LiftsTaints bool
}

// Rule returns the Enable of a filter that runs just ahead of an in-tree one. The first filter to refuse a node gives
// the pod its reason.
func Rule(name, before string) func(*Profile) {
	return func(p *Profile) {
		p.AddDefault(config.Plugin{Name: name}, before)
		p.settle(name)
	}
}

// RankingRule is Rule for a filter that also ranks nodes and lifts taints.
func RankingRule(name, before string) func(*Profile) {
	return func(p *Profile) {
		p.AddDefault(config.Plugin{Name: name, Weight: tierWeight}, before)
		p.LiftsTaints = p.settle(name) || p.LiftsTaints
	}
}

// Scorer returns the Enable of a plugin that only scores.
func Scorer(name string, weight int32) func(*Profile) {
	return func(p *Profile) { p.AddDefault(config.Plugin{Name: name, Weight: weight}, "") }
}

// AddDefault enables a plugin as an in-tree one would be: unless multiPoint disables it, and in its default place
// even if the user lists it to give it a weight.
func (p *Profile) AddDefault(plugin config.Plugin, before string) {
	multi := &p.Plugins.MultiPoint
	listed := IndexOf(multi.Enabled, plugin.Name)
	if listed >= 0 {
		plugin.Weight = cmp.Or(multi.Enabled[listed].Weight, plugin.Weight)
		multi.Enabled[listed] = plugin
	}
	if Disables(*multi, plugin.Name, "*") {
		return
	}
	if listed >= 0 {
		multi.Enabled = slices.Delete(multi.Enabled, listed, listed+1)
	}
	Insert(multi, plugin, before)
}

// settle makes a rule wholly on or wholly off, and reports which. Its PreFilter lifts taints and its Filter
// guards what they guarded, so one must never run without the other.
func (p *Profile) settle(name string) bool {
	plugins := p.Plugins
	switch {
	case !p.RunsAt(plugins.Filter, name), Disables(plugins.PreFilter, name) && IndexOf(plugins.PreFilter.Enabled, name) < 0:
		for _, set := range []*config.PluginSet{&plugins.PreFilter, &plugins.Filter, &plugins.PostFilter, &plugins.PreScore, &plugins.Score, &plugins.Reserve, &plugins.PreBind, &plugins.PostBind} {
			set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool { return plugin.Name == name })
		}
		TurnOff(&plugins.MultiPoint, name)
		return false
	case !p.RunsAt(plugins.PreFilter, name):
		Insert(&plugins.PreFilter, config.Plugin{Name: name}, "")
	}
	return true
}

// RunsAt reports whether the framework will run the plugin at the extension point with this set.
func (p *Profile) RunsAt(set config.PluginSet, name string) bool {
	return IndexOf(set.Enabled, name) >= 0 || (IndexOf(p.Plugins.MultiPoint.Enabled, name) >= 0 && !Disables(set, name, "*"))
}

// Insert enables a plugin ahead of another, or last if that one is absent. It leaves an enabled plugin alone.
func Insert(set *config.PluginSet, plugin config.Plugin, before string) {
	if IndexOf(set.Enabled, plugin.Name) >= 0 {
		return
	}
	at := IndexOf(set.Enabled, before)
	if at < 0 {
		at = len(set.Enabled)
	}
	set.Enabled = slices.Insert(set.Enabled, at, plugin)
}

// TurnOff disables a plugin at one extension point.
func TurnOff(set *config.PluginSet, name string) {
	set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool { return plugin.Name == name })
	if !Disables(*set, name) {
		set.Disabled = append(set.Disabled, config.Plugin{Name: name})
	}
}

// Disables reports whether the set lists any of the names as disabled.
func Disables(set config.PluginSet, names ...string) bool {
	return slices.ContainsFunc(set.Disabled, func(plugin config.Plugin) bool { return slices.Contains(names, plugin.Name) })
}

// IndexOf returns the position of a plugin in a list, or -1.
func IndexOf(plugins []config.Plugin, name string) int {
	return slices.IndexFunc(plugins, func(plugin config.Plugin) bool { return plugin.Name == name })
}

// Packs reports whether the profile's NodeResourcesFit fills nodes up, where others spread pods out.
func Packs(profile *config.KubeSchedulerProfile) bool {
	return slices.ContainsFunc(profile.PluginConfig, packs)
}

func packs(plugin config.PluginConfig) bool {
	fit, ok := plugin.Args.(*config.NodeResourcesFitArgs)
	if !ok || fit.ScoringStrategy == nil {
		return false
	}
	if fit.ScoringStrategy.RequestedToCapacityRatio == nil {
		return fit.ScoringStrategy.Type == config.MostAllocated
	}
	shape := fit.ScoringStrategy.RequestedToCapacityRatio.Shape
	return len(shape) > 0 && shape[len(shape)-1].Score > shape[0].Score
}
