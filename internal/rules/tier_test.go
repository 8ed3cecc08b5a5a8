package rules

import "testing"

func TestCombine(t *testing.T) {
	for _, tc := range []struct{ pools, role, want Tier }{
		{TierOwnPool, TierShared, TierOwnPool},
		{TierOwnPool, TierControlPlane, TierOwnPool},
		{TierOwnPool, TierLastResort, TierOwnPool},
		{TierOwnPool, TierClosed, TierClosed},
		{TierShared, TierShared, TierShared},
		{TierShared, TierControlPlane, TierControlPlane},
		{TierLastResort, TierShared, TierLastResort},
		{TierLastResort, TierControlPlane, TierControlPlane},
		{TierClosed, TierControlPlane, TierClosed},
	} {
		if got, swapped := CombineTiers(tc.pools, tc.role), CombineTiers(tc.role, tc.pools); got != tc.want || swapped != tc.want {
			t.Errorf("%v with %v is %v, and %v the other way round; want %v", tc.pools, tc.role, got, swapped, tc.want)
		}
	}
}
