package controller

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// Only the leader sets these.
var (
	poolEnforced = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "berth_controller_pool_enforced",
		Help: "For each pool with enforcement Warn or Deny, 1 if its Enforced condition is True and 0 if not.",
	}, []string{"pool"})
	poolsReadable = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "berth_controller_pools_readable",
		Help: "0 while the controller can't read DedicatedPool objects, and so enforces no change to them.",
	}, nil)

	rebalanceRounds = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "berth_rebalance_rounds_total",
		Help: "Rounds of the rebalance loop, by result: idle if no pod was out of place, planned or error.",
	}, []string{"result"})
	rebalanceMoves = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "berth_rebalance_moves_total",
		Help: "Moves that the rebalance loop has finished, by cause, method and result: helped, no-better or failed.",
	}, []string{"cause", "method", "result"})
	rebalanceBackoffs = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "berth_rebalance_workloads_backed_off",
		Help: "Workloads that the rebalance loop is leaving alone for now.",
	})
)
