package schedconfig

import (
	"cmp"
	"slices"

	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/pkg/plugins/controlplaneheadroom"
	"berth.dev/berth/pkg/plugins/daemonsetgate"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	"berth.dev/berth/pkg/plugins/defaultspread"
	"berth.dev/berth/pkg/plugins/podcidr"
	"berth.dev/berth/pkg/plugins/taintlift"
)

// tierWeight makes one step between tiers, 33 points, worth more than all the in-tree scores together.
const tierWeight = 100

// UsesBerth reports whether any of Berth's plugins is on in the profile.
func UsesBerth(profile *config.KubeSchedulerProfile) bool {
	return profile.Plugins != nil && slices.ContainsFunc(append(profile.Plugins.Names(), namesOf(profile.Plugins.MultiPoint.Enabled)...), func(name string) bool {
		_, ours := berthPlugins[name]
		return ours
	})
}

// addBerth turns Berth's plugins on in a profile that has its in-tree defaults. Applying it twice changes nothing,
// so the output of --write-config-to can be read back.
func addBerth(profile *config.KubeSchedulerProfile) {
	plugins := profile.Plugins
	// The first filter to refuse a node gives the pod its reason. A pool or a role says more than the taint
	// that stands for it, so those go before taints and resources.
	addDefault(plugins, config.Plugin{Name: dedicatedpool.Name, Weight: tierWeight}, names.NodePorts)
	addDefault(plugins, config.Plugin{Name: controlplaneheadroom.Name, Weight: tierWeight}, names.NodePorts)
	lifts := settleRule(plugins, dedicatedpool.Name)
	addTaintLift(plugins, settleRule(plugins, controlplaneheadroom.Name) || lifts)
	addDefault(plugins, config.Plugin{Name: daemonsetgate.Name}, names.NodePorts)
	settleRule(plugins, daemonsetgate.Name)
	addDefault(plugins, config.Plugin{Name: podcidr.Name}, names.VolumeRestrictions)
	settleRule(plugins, podcidr.Name)
	addDefaultSpread(profile)
}

// addDefault enables a plugin as an in-tree one would be: unless multiPoint disables it, and in its default place
// even if the user lists it to give it a weight.
func addDefault(plugins *config.Plugins, plugin config.Plugin, before string) {
	multi := &plugins.MultiPoint
	listed := indexOf(multi.Enabled, plugin.Name)
	if listed >= 0 {
		plugin.Weight = cmp.Or(multi.Enabled[listed].Weight, plugin.Weight)
		multi.Enabled[listed] = plugin
	}
	if disables(multi.Disabled, plugin.Name) || disablesAll(multi.Disabled) {
		return
	}
	if listed >= 0 {
		multi.Enabled = slices.Delete(multi.Enabled, listed, listed+1)
	}
	insert(multi, plugin, before)
}

// addTaintLift puts TaintLift in the place of TaintToleration's Filter, where a rule has taints to lift.
func addTaintLift(plugins *config.Plugins, wanted bool) {
	lift := config.Plugin{Name: taintlift.Name}
	wanted = wanted && runsAt(plugins, plugins.Filter, names.TaintToleration) &&
		!disables(plugins.MultiPoint.Disabled, lift.Name) && !disables(plugins.Filter.Disabled, lift.Name)
	switch {
	case wanted && indexOf(plugins.Filter.Enabled, names.TaintToleration) >= 0:
		insert(&plugins.Filter, lift, names.TaintToleration)
	case wanted && disablesAll(plugins.MultiPoint.Disabled):
		insert(&plugins.MultiPoint, lift, "")
	case wanted, indexOf(plugins.MultiPoint.Enabled, lift.Name) >= 0:
		addDefault(plugins, lift, names.NodePorts)
	}
	if runsAt(plugins, plugins.Filter, lift.Name) {
		turnOff(&plugins.Filter, names.TaintToleration)
	}
}

// settleRule makes a rule wholly on or wholly off, and reports which. Its PreFilter lifts taints and its Filter
// guards what they guarded, so one must never run without the other.
func settleRule(plugins *config.Plugins, name string) bool {
	switch {
	case !runsAt(plugins, plugins.Filter, name),
		disables(plugins.PreFilter.Disabled, name) && indexOf(plugins.PreFilter.Enabled, name) < 0:
		for _, set := range []*config.PluginSet{&plugins.PreFilter, &plugins.Filter, &plugins.PreScore, &plugins.Score, &plugins.PostBind} {
			set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool { return plugin.Name == name })
		}
		turnOff(&plugins.MultiPoint, name)
		return false
	case !runsAt(plugins, plugins.PreFilter, name):
		insert(&plugins.PreFilter, config.Plugin{Name: name}, "")
	}
	return true
}

// addDefaultSpread hands PodTopologySpread's system defaults to DefaultSpread, which scores alike and can be batched.
func addDefaultSpread(profile *config.KubeSchedulerProfile) {
	plugins := profile.Plugins
	at := slices.IndexFunc(profile.PluginConfig, func(entry config.PluginConfig) bool { return entry.Name == names.PodTopologySpread })
	if at < 0 || !runsAt(plugins, plugins.Score, names.PodTopologySpread) || !runsAt(plugins, plugins.PreScore, names.PodTopologySpread) {
		return
	}
	args, ok := profile.PluginConfig[at].Args.(*config.PodTopologySpreadArgs)
	if !ok || args.DefaultingType != config.SystemDefaulting || len(args.DefaultConstraints) > 0 {
		return
	}
	for _, set := range []config.PluginSet{plugins.MultiPoint, plugins.PreScore, plugins.Score} {
		if disables(set.Disabled, defaultspread.Name) || disablesAll(set.Disabled) {
			return
		}
	}
	stock := slices.Concat(plugins.Score.Enabled, plugins.MultiPoint.Enabled)
	insert(&plugins.MultiPoint, config.Plugin{Name: defaultspread.Name, Weight: stock[indexOf(stock, names.PodTopologySpread)].Weight}, "")
	args.DefaultingType = config.ListDefaulting
}

// runsAt reports whether the framework will run the plugin at the extension point with this set.
func runsAt(plugins *config.Plugins, set config.PluginSet, name string) bool {
	return indexOf(set.Enabled, name) >= 0 ||
		(indexOf(plugins.MultiPoint.Enabled, name) >= 0 && !disables(set.Disabled, name) && !disablesAll(set.Disabled))
}

// insert enables a plugin ahead of another, or last if that one is absent. It leaves an enabled plugin alone.
func insert(set *config.PluginSet, plugin config.Plugin, before string) {
	if indexOf(set.Enabled, plugin.Name) >= 0 {
		return
	}
	at := indexOf(set.Enabled, before)
	if at < 0 {
		at = len(set.Enabled)
	}
	set.Enabled = slices.Insert(set.Enabled, at, plugin)
}

func turnOff(set *config.PluginSet, name string) {
	set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin config.Plugin) bool { return plugin.Name == name })
	if !disables(set.Disabled, name) {
		set.Disabled = append(set.Disabled, config.Plugin{Name: name})
	}
}

func disables(disabled []config.Plugin, name string) bool { return indexOf(disabled, name) >= 0 }

func disablesAll(disabled []config.Plugin) bool { return disables(disabled, "*") }

func indexOf(plugins []config.Plugin, name string) int {
	return slices.IndexFunc(plugins, func(plugin config.Plugin) bool { return plugin.Name == name })
}

func namesOf(plugins []config.Plugin) []string {
	list := make([]string, len(plugins))
	for i, plugin := range plugins {
		list[i] = plugin.Name
	}
	return list
}
