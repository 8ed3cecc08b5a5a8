package dedicatedpool

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// poolSource keeps a pool's name and spec, so that one whose status changes stays equal.
var poolSource = feed.Source{Kind: kube.PoolKind, Decode: func(data json.RawMessage) kube.Object {
	pool := pools.Decode(data)
	pool.ResourceVersion, pool.Status = "", v1alpha1.DedicatedPoolStatus{}
	return pool
}}

func followPools(logger klog.Logger, handle fwk.Handle) *feed.Feed[*pools.Set] {
	compile := func(object *v1alpha1.DedicatedPool) *pools.Pool {
		pool := pools.Compile(object)
		if pool.Broken != nil {
			logger.Error(pool.Broken, "A DedicatedPool can't be evaluated, so its nodes admit no one", "pool", object.Name)
		}
		return pool
	}
	return feed.Of(poolSource.For(handle.SharedInformerFactory(), handle.KubeConfig()), compile, func(byName map[string]*pools.Pool) *pools.Set {
		return pools.NewSet(slices.Collect(maps.Values(byName))...)
	})
}
