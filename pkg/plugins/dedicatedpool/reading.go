package dedicatedpool

import (
	"context"
	"slices"
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

var (
	brokenPools   = &plugin.Gauge{Name: "berth_dedicated_pools_broken", Help: "DedicatedPool objects that can't be evaluated."}
	readablePools = &plugin.Gauge{Name: "berth_dedicated_pools_readable", Help: "1 while the pools are loaded or their CRD is absent, 0 while pods are held for want of them."}

	allocatableCPU    = poolGauge("berth_pool_allocatable_cpu_cores", "CPU that the pool's nodes offer to pods.")
	allocatableMemory = poolGauge("berth_pool_allocatable_memory_bytes", "Memory that the pool's nodes offer to pods.")
	requestedCPU      = poolGauge("berth_pool_requested_cpu_cores", "CPU that all pods on the pool's nodes request.")
	requestedMemory   = poolGauge("berth_pool_requested_memory_bytes", "Memory that all pods on the pool's nodes request.")
	lentCPU           = poolGauge("berth_pool_lent_cpu_cores", "CPU that outsiders on the pool's nodes request.")
	lentMemory        = poolGauge("berth_pool_lent_memory_bytes", "Memory that outsiders on the pool's nodes request.")
	borrowerPods      = poolGauge("berth_pool_borrower_pods", "Outsiders on the pool's nodes that Berth scheduled, system-critical pods apart.")
	spilledPods       = poolGauge("berth_pool_spilled_pods", "Members of the pool that Berth scheduled and that are in none of their pools.")

	poolGauges = []*plugin.Gauge{allocatableCPU, allocatableMemory, requestedCPU, requestedMemory, lentCPU, lentMemory, borrowerPods, spilledPods}

	reclaimedPods = sync.OnceValue(func() *metrics.CounterVec {
		counter := metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "berth_pool_reclaimed_pods_total", Help: "Borrowers evicted to make room for the pool's members.",
		}, []string{"profile", "pool"})
		legacyregistry.MustRegister(counter)
		return counter
	})
)

func poolGauge(name, help string) *plugin.Gauge {
	return &plugin.Gauge{Name: name, Help: help, Labels: []string{"pool"}}
}

func (pl *dedicatedPool) ReadCluster(context.Context) plugin.ClusterReading {
	set, err := pl.pools.Current()
	samples := []plugin.Sample{readablePools.OneIf(err == nil), brokenPools.Sample(0)}
	for _, pool := range set.All() {
		samples = append(samples, brokenPools.OneIf(pool.Broken != nil))
		for _, gauge := range poolGauges {
			samples = append(samples, gauge.Sample(0, pool.Name))
		}
		if pool.Reclaims {
			// A counter that starts at zero shows its first increase in a rate.
			reclaimedPods().WithLabelValues(pl.handle.ProfileName(), pool.Name)
		}
	}
	return plugin.ClusterReading{Samples: samples, Err: err}
}

// ReadNode returns the node's part in the gauges of each pool.
func (pl *dedicatedPool) ReadNode(_ context.Context, info fwk.NodeInfo) plugin.Reading {
	set, err := pl.pools.Current()
	if err != nil || len(set.All()) == 0 {
		return plugin.Reading{}
	}
	var samples []plugin.Sample
	nodePools := poolIndex{pl, set}.nodePools(info.Node())
	for _, pool := range nodePools.Pools {
		add := func(cpu, memory *plugin.Gauge, amount rules.Amount) {
			samples = append(samples, cpu.Sample(float64(amount.MilliCPU)/1000, pool.Name), memory.Sample(float64(amount.Memory), pool.Name))
		}
		lent, borrowers := rules.Amount{}, 0
		for _, resident := range info.GetPods() {
			if pod := resident.GetPod(); pl.isOutsider(pool, pod) {
				lent = lent.Plus(rules.AmountIn(resident.CalculateResource().Resource))
				if pl.isEvictable(pod) {
					borrowers++
				}
			}
		}
		add(allocatableCPU, allocatableMemory, rules.AmountIn(info.GetAllocatable()))
		add(requestedCPU, requestedMemory, rules.AmountIn(info.GetRequested()))
		add(lentCPU, lentMemory, lent)
		samples = append(samples, borrowerPods.Sample(float64(borrowers), pool.Name))
	}
	for _, resident := range info.GetPods() {
		pod := resident.GetPod()
		if pl.peers[pod.Spec.SchedulerName] == nil || pod.DeletionTimestamp != nil || pl.comesWithNode(pod) {
			continue
		}
		if membership, err := pl.membership(set, pod); err == nil && membership.PoolTier(nodePools) != rules.TierOwnPool {
			for _, pool := range membership.Own {
				samples = append(samples, spilledPods.OneIf(!slices.Contains(nodePools.Pools, pool), pool.Name))
			}
		}
	}
	return plugin.Reading{Samples: samples}
}
