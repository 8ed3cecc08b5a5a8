package dedicatedpool

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func poolSource(logger klog.Logger) feed.Source[*pools.Pool, *pools.Set] {
	return feed.Source[*pools.Pool, *pools.Set]{
		Kind: kube.PoolKind,
		Parse: func(stored *feed.Object) *pools.Pool {
			// With only its name and spec, a pool whose status changes stays equal.
			pool := pools.Compile(pools.FromParts(metav1.ObjectMeta{Name: stored.Name}, stored.Spec, nil))
			if pool.Broken != nil {
				logger.Error(pool.Broken, "A DedicatedPool can't be evaluated, so its nodes admit no one", "pool", stored.Name)
			}
			return pool
		},
		FromObject: func(object kube.Object) *pools.Pool { return pools.Compile(object.(*v1alpha1.DedicatedPool)) },
		Collect: func(byName map[string]*pools.Pool) *pools.Set {
			return pools.NewSet(slices.Collect(maps.Values(byName))...)
		},
	}
}
