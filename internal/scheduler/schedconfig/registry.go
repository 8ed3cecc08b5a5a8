package schedconfig

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"berth.dev/berth/pkg/plugins/controlplaneheadroom"
	"berth.dev/berth/pkg/plugins/daemonsetgate"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	"berth.dev/berth/pkg/plugins/defaultspread"
	"berth.dev/berth/pkg/plugins/podcidr"
	"berth.dev/berth/pkg/plugins/taintlift"
)

var berthPlugins = map[string]struct {
	build    frameworkruntime.PluginFactory
	validate func(*field.Path, runtime.Object) error
}{
	controlplaneheadroom.Name: {controlplaneheadroom.New, controlplaneheadroom.ValidateArgs},
	daemonsetgate.Name:        {daemonsetgate.New, daemonsetgate.ValidateArgs},
	dedicatedpool.Name:        {dedicatedpool.New, dedicatedpool.ValidateArgs},
	defaultspread.Name:        {defaultspread.New, defaultspread.ValidateArgs},
	podcidr.Name:              {podcidr.New, podcidr.ValidateArgs},
	taintlift.Name:            {taintlift.New, taintlift.ValidateArgs},
}

// Registry returns Berth's plugins, to be added to the in-tree ones.
func Registry() frameworkruntime.Registry {
	registry := frameworkruntime.Registry{}
	for name, plugin := range berthPlugins {
		registry[name] = plugin.build
	}
	return registry
}
