// Package rules is the pure logic that more than one program needs.
package rules

import "cmp"

// Tier is a node's rank for one pod. Lower is better.
type Tier int8

// The tiers, best first.
const (
	TierOwnPool Tier = iota + 1
	TierShared
	TierLastResort
	TierControlPlane
	// TierClosed is for nodes that refuse the pod however much room they have.
	TierClosed
)

// CombineTiers returns the tier of a node that two rules have ranked. A rule with no view says TierShared.
func CombineTiers(a, b Tier) Tier {
	if worse := max(a, b); worse == TierClosed || min(a, b) != TierOwnPool {
		return worse
	}
	return TierOwnPool
}

// String returns the tier's name in metrics and reports.
func (t Tier) String() string { return cmp.Or(tierNames[t], "closed") }

var tierNames = map[Tier]string{TierOwnPool: "own-pool", TierShared: "shared", TierLastResort: "last-resort", TierControlPlane: "control-plane"}
