// Package plugin is what a Berth plugin is given, and the optional interfaces that it may implement. The programs
// loop over the plugins that implement an interface, and name none of them.
package plugin

import (
	"context"
	"slices"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
)

// Definition is a plugin's entry in the registry: what is known of it before it is built.
type Definition struct {
	Name string
	New  frameworkruntime.PluginFactory
	// Args returns the default args. The chart's schema is generated from their json and jsonschema tags.
	Args func() Args
	// GuardedArgs, if set, is JSON that is merged over the args to answer as if every control-plane node had its guard.
	GuardedArgs string
	// Enable turns the plugin on in a profile that has its in-tree defaults, unless the profile disables it.
	Enable func(*Profile)
	// StableScore says that Score reads only the node, its pods and what SignPod signs. The search then keeps a node's
	// raw score while the node is unchanged. Otherwise a cycle in which the plugin scores has every score worked out afresh.
	StableScore bool
	// Readiness, if set, names the check in /readyz that fails while the plugin's ClusterReading has an error.
	Readiness string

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

// built holds the instances of Berth's plugins in one scheduler. The framework gives out only those that can refuse a pod.
type built struct{ byKey sync.Map }

type instanceKey struct{ profile, plugin string }

// Factory is New, and makes the instance known to All and Named.
func (d *Definition) Factory(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	instance, err := d.New(ctx, args, handle)
	if err == nil {
		Shared(handle, func() *built { return &built{} }).byKey.Store(instanceKey{handle.ProfileName(), d.Name}, instance)
	}
	return instance, err
}

// All returns a profile's plugins of type T: the filters in the order that they run, and then those that only score.
func All[T any](profile framework.Framework) []T {
	var all []T
	enabled, seen := profile.ListPlugins(), sets.New[string]()
	for _, listed := range slices.Concat(enabled.Filter.Enabled, enabled.Score.Enabled) {
		if found, ok := Named[T](profile, listed.Name); ok && !seen.Has(listed.Name) {
			all = append(all, found)
		}
		seen.Insert(listed.Name)
	}
	return all
}

// Named returns the profile's plugin of that name, if it is a T. Of the in-tree ones, it finds those that register events.
func Named[T any](profile framework.Framework, name string) (T, bool) {
	for _, extension := range profile.EnqueueExtensions() {
		if found, ok := extension.(T); ok && extension.Name() == name {
			return found, true
		}
	}
	instance, _ := Shared(profile, func() *built { return &built{} }).byKey.Load(instanceKey{profile.ProfileName(), name})
	found, ok := instance.(T)
	return found, ok
}

// Shared returns the scheduler's one T, for all its plugins and profiles. The handle's informer factory is the one thing that they
// all get, in any scheduler, and it keeps one informer for each type. So the value rides on an empty informer.
func Shared[T any](handle fwk.Handle, build func() T) T {
	return handle.SharedInformerFactory().InformerFor(&sharedKey[T]{}, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		// The factory is locked here, and build may need it.
		return sharedValue[T]{feed.NewInformer(&sharedKey[T]{}), sync.OnceValue(build)}
	}).(sharedValue[T]).get()
}

type sharedKey[T any] struct{ metav1.PartialObjectMetadata }

type sharedValue[T any] struct {
	*feed.Informer
	get func() T
}
