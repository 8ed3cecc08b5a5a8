package dedicatedpool

import (
	"context"

	"berth.dev/berth/internal/plugin"
)

var (
	brokenPools   = &plugin.Gauge{Name: "berth_dedicated_pools_broken", Help: "DedicatedPool objects that can't be evaluated."}
	readablePools = &plugin.Gauge{Name: "berth_dedicated_pools_readable", Help: "1 while the pools are loaded or their CRD is absent, 0 while pods are held for want of them."}
)

func (pl *dedicatedPool) ReadCluster(ctx context.Context) []plugin.Sample {
	set, err := pl.poolsNow(ctx)
	samples := []plugin.Sample{readablePools.OneIf(err == nil), brokenPools.Sample(0)}
	for _, pool := range set.All() {
		samples = append(samples, brokenPools.OneIf(pool.Broken != nil))
	}
	return samples
}

func (*dedicatedPool) ReadinessName() string { return "dedicated-pools" }

func (pl *dedicatedPool) Ready(ctx context.Context) error {
	_, err := pl.poolsNow(ctx)
	return err
}
