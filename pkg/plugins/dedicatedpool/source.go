package dedicatedpool

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/feed"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

var poolKind = &kube.Kind{
	Example: &v1alpha1.DedicatedPool{}, APIVersion: v1alpha1.GroupVersion.String(), Name: "DedicatedPool", Resource: "dedicatedpools",
	Loss: "only pools formed by taints are counted",
}

func poolSource(logger klog.Logger) feed.Source[*pools.Pool, *pools.Set] {
	return feed.Source[*pools.Pool, *pools.Set]{
		Kind: poolKind,
		Parse: func(name string, spec json.RawMessage) *pools.Pool {
			pool := pools.Parse(name, spec)
			if pool.Broken != nil {
				logger.Error(pool.Broken, "A DedicatedPool can't be evaluated, so its nodes admit no one", "pool", name)
			}
			return pool
		},
		FromObject: func(object kube.Object) *pools.Pool { return pools.Compile(object.(*v1alpha1.DedicatedPool)) },
		Collect: func(byName map[string]*pools.Pool) *pools.Set {
			return pools.NewSet(slices.Collect(maps.Values(byName))...)
		},
	}
}
