package schedconfig

import (
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/pkg/plugins/controlplaneheadroom"
	"berth.dev/berth/pkg/plugins/daemonsetgate"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	"berth.dev/berth/pkg/plugins/defaultspread"
	"berth.dev/berth/pkg/plugins/nodeload"
	"berth.dev/berth/pkg/plugins/podcidr"
	"berth.dev/berth/pkg/plugins/spreadlift"
	"berth.dev/berth/pkg/plugins/taintlift"
	"berth.dev/berth/pkg/plugins/volumeaccess"
)

// Plugins is all of Berth's plugins, in the order that their filters run. A pool or a role says more than the taint
// that stands for it, so those come first.
var Plugins = []*plugin.Definition{
	dedicatedpool.Definition,
	controlplaneheadroom.Definition,
	taintlift.Definition,
	daemonsetgate.Definition,
	podcidr.Definition,
	volumeaccess.Definition,
	spreadlift.Definition,
	defaultspread.Definition,
	nodeload.Definition,
}

// Plugin returns the plugin of that name, or nil if it is not Berth's.
func Plugin(name string) *plugin.Definition {
	for _, definition := range Plugins {
		if definition.Name == name {
			return definition
		}
	}
	return nil
}

// Registry returns Berth's plugins, to be added to the in-tree ones.
func Registry() frameworkruntime.Registry {
	registry := frameworkruntime.Registry{}
	for _, definition := range Plugins {
		registry[definition.Name] = definition.Factory
	}
	return registry
}

// UsesBerth reports whether any of Berth's plugins is on in any profile.
func UsesBerth(cfg *config.KubeSchedulerConfiguration) bool {
	return slices.ContainsFunc(cfg.Profiles, func(profile config.KubeSchedulerProfile) bool {
		return profile.Plugins != nil && slices.ContainsFunc(Plugins, func(definition *plugin.Definition) bool {
			return slices.Contains(profile.Plugins.Names(), definition.Name) || plugin.IndexOf(profile.Plugins.MultiPoint.Enabled, definition.Name) >= 0
		})
	})
}

// AddBerth turns on those of Berth's plugins that a defaulted profile does not disable.
func AddBerth(to *config.KubeSchedulerProfile) {
	profile := &plugin.Profile{KubeSchedulerProfile: to}
	for _, definition := range Plugins {
		definition.Enable(profile)
	}
}

// KeepSpreadCounts has DefaultSpread give a stock profile's default scores, which are the same but need no recount
// of the cluster for each pod.
func KeepSpreadCounts(stock *config.KubeSchedulerProfile) {
	defaultspread.Definition.Enable(&plugin.Profile{KubeSchedulerProfile: stock})
}

// AssumeGuards returns a copy of a completed config that places pods as if berth-guard ran on every control-plane node.
func AssumeGuards(cfg *config.KubeSchedulerConfiguration) *config.KubeSchedulerConfiguration {
	cfg = cfg.DeepCopy()
	for i := range cfg.Profiles {
		entries := &cfg.Profiles[i].PluginConfig
		for _, definition := range Plugins {
			if definition.GuardedArgs == "" {
				continue
			}
			at := slices.IndexFunc(*entries, func(entry config.PluginConfig) bool { return entry.Name == definition.Name })
			if at < 0 {
				at, *entries = len(*entries), append(*entries, config.PluginConfig{Name: definition.Name})
			}
			args := []byte(definition.GuardedArgs)
			if own, set := (*entries)[at].Args.(*runtime.Unknown); set && own != nil {
				// Only args that are null can't be merged, since the config has been validated.
				if merged, err := jsonpatch.MergePatch(own.Raw, args); err == nil {
					args = merged
				}
			}
			(*entries)[at].Args = &runtime.Unknown{Raw: args}
		}
	}
	return cfg
}
