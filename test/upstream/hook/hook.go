// Package hook makes Kubernetes' integration tests build Berth wherever they build a scheduler. hack/test-upstream.sh
// points their helpers at it.
package hook

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"k8s.io/kubernetes/pkg/scheduler/profile"

	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

// New is scheduler.New, with Berth's plugins added to the test's profiles and Berth's engine installed.
func New(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory,
	dynamicFactory dynamicinformer.DynamicSharedInformerFactory, recorders profile.RecorderFactory, opts ...scheduler.Option,
) (*scheduler.Scheduler, error) {
	cfg, err := schedconfig.Stock()
	if err != nil {
		return nil, err
	}
	if profiles := option[[]config.KubeSchedulerProfile](opts, "profiles"); len(profiles) > 0 {
		cfg.Profiles = profiles
	}
	cfg.PercentageOfNodesToScore = new(option[int32](opts, "percentageOfNodesToScore"))
	cfg = cfg.DeepCopy()
	for i := range cfg.Profiles {
		schedconfig.AddBerth(&cfg.Profiles[i])
	}
	registry := schedconfig.Registry()
	if err := registry.Merge(option[frameworkruntime.Registry](opts, "frameworkOutOfTreeRegistry")); err != nil {
		return nil, err
	}

	assembly := engine.Assemble(cfg)
	merged := []scheduler.Option{scheduler.WithProfiles(cfg.Profiles...), scheduler.WithFrameworkOutOfTreeRegistry(registry)}
	sched, err := scheduler.New(ctx, client, factory, dynamicFactory, recorders, slices.Concat(assembly.Options(), opts, merged)...)
	if err != nil {
		return nil, err
	}
	assembly.Install(ctx, sched)
	return sched, nil
}

// option returns what the options set a field of the scheduler's unexported options to.
func option[T any](opts []scheduler.Option, name string) T {
	options := reflect.New(reflect.TypeFor[scheduler.Option]().In(0).Elem())
	for _, opt := range opts {
		reflect.ValueOf(opt).Call([]reflect.Value{options})
	}
	field := options.Elem().FieldByName(name)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(T)
}
