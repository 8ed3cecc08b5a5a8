package pools

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/internal/rules"
)

// IsReservedKey reports whether the CRD refuses the key for a pool's taint, because it guards a node's health or the
// control plane.
func IsReservedKey(key string) bool {
	return strings.HasPrefix(key, "node.kubernetes.io/") || strings.HasPrefix(key, "node.cloudprovider.kubernetes.io/") ||
		slices.Contains(rules.DefaultControlPlane().Taints, key)
}

// passing holds parts of the keys of taints that controllers put on a node while it starts or drains.
var passing = []string{"not-ready", "notready", "uninitialized", "clusterautoscaler", "cluster-autoscaler.kubernetes.io/", "karpenter.sh/", "node-termination"}

// CanBePoolTaint reports whether a node's taint looks like a reservation, and the CRD would take it as a pool's.
func CanBePoolTaint(taint *v1.Taint) bool {
	key := strings.ToLower(taint.Key)
	return taint.Effect == v1.TaintEffectNoSchedule && !IsReservedKey(taint.Key) && taint.Key != "CriticalAddonsOnly" &&
		!slices.ContainsFunc(passing, func(part string) bool { return strings.Contains(key, part) }) &&
		len(validation.IsQualifiedName(taint.Key))+len(validation.IsValidLabelValue(taint.Value)) == 0
}
