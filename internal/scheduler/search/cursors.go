package search

import "k8s.io/utils/lru"

const cursorsKept = 4096

// cursors remembers where the next sample of each list of nodes starts, so that all its nodes get their turn. One tier
// is a different list for each pool's pods, and they must not move one another's cursors.
type cursors struct {
	byList *lru.Cache
	// covered counts the nodes of all samples. A new list starts there, or one that grew a node at a time would have
	// only its first nodes sampled.
	covered int
}

// listKey tells lists apart well enough: two that share a key only share their turns.
type listKey struct {
	length      int
	first, last int32
}

func keyOf(positions []int32) listKey {
	return listKey{len(positions), positions[0], positions[len(positions)-1]}
}

func (c *cursors) start(positions []int32) int {
	if start, found := c.byList.Get(keyOf(positions)); found {
		return start.(int)
	}
	return c.covered % len(positions)
}

func (c *cursors) advance(positions []int32, start, covered int) {
	c.covered += covered
	c.byList.Add(keyOf(positions), (start+covered)%len(positions))
}
