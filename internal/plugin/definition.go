// Package plugin is what a Berth plugin is given, and the optional interfaces that it may implement. The programs
// loop over the plugins that implement an interface, and name none of them.
package plugin

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"berth.dev/berth/internal/kube"
)

// Definition is a plugin's entry in the registry: what is known of it before it is built.
type Definition struct {
	Name string
	New  frameworkruntime.PluginFactory
	// Args returns the default args. The chart's schema is generated from their json and jsonschema tags.
	Args func() Args
	// Enable turns the plugin on in a profile that has its in-tree defaults, unless the profile disables it.
	Enable func(*Profile)

	// Inputs is what the plugin reads beyond what kube-scheduler does. kubectl berth reads the same.
	Inputs []Input
	// Writes is the further rights that the scheduler needs for the plugin.
	Writes []rbacv1.PolicyRule
	// Annotations holds the prefixes of the annotations that the plugin reads, which a snapshot keeps.
	Annotations []string
	// Marks is the same for annotations whose values the plugin ignores.
	Marks []string

	// Gauges is every gauge that the plugin's samples may name.
	Gauges []*Gauge
}

// Input is a kind of object that a plugin reads.
type Input struct {
	*kube.Kind
	// Verbs is how the scheduler reads it. With none, only reports do.
	Verbs []string
	// Redact, if set, clears what a snapshot should not hold.
	Redact func(kube.Object)
}

// ProfileAware is a plugin that needs to know the scheduler's profiles, which are built after it.
type ProfileAware interface {
	SetProfiles(profiles map[string]framework.Framework)
}

// SetProfiles tells each plugin that asks about all the profiles. Call it before the scheduler runs.
func SetProfiles(profiles map[string]framework.Framework) {
	for _, profile := range profiles {
		for _, aware := range All[ProfileAware](profile) {
			aware.SetProfiles(profiles)
		}
	}
}

// All returns a profile's filters of type T, in the order that they run.
func All[T any](profile framework.Framework) []T {
	var all []T
	for _, name := range profile.ListPlugins().Filter.Enabled {
		if found, ok := Named[T](profile, name.Name); ok {
			all = append(all, found)
		}
	}
	return all
}

// Named returns the profile's plugin of that name, if it is a T. It finds only those that register events.
func Named[T any](profile framework.Framework, name string) (T, bool) {
	for _, extension := range profile.EnqueueExtensions() {
		if found, ok := extension.(T); ok && extension.Name() == name {
			return found, true
		}
	}
	var none T
	return none, false
}
