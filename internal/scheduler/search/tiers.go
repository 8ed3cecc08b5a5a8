package search

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/lru"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// tiers holds the positions of each tier's nodes.
type tiers [rules.TierClosed + 1][]int32

func (t *tiers) add(tier rules.Tier, position int32) { t[tier] = append(t[tier], position) }

// classes groups a snapshot's nodes by class. It classifies a node again only when the node or the pools change.
type classes struct {
	classifiers []plugin.Classifier
	nodeChanges int64
	nodes       []*v1.Node
	classOf     []string
	// groupOf numbers each position's class, and firsts holds the first position of each.
	groupOf, firsts []int32
	// sorted is the result for pods that give the classes the tiers in ranks.
	ranks  []rules.Tier
	sorted tiers
}

// tiers ranks one node of each class, so a pod costs as many rankings as there are pools and roles. The result holds
// until the next call.
func (c *classes) tiers(nodes []fwk.NodeInfo, nodeChanges int64, ranking *plugin.Ranking) tiers {
	classifiers := ranking.Classifiers()
	if len(classifiers) == 0 {
		// A DaemonSet's pod has none. Grouping by none would discard the groups that the other pods use.
		tier := ranking.Tier(nodes[0].Node())
		c.ranks = nil
		c.sort(len(nodes), func(int) rules.Tier { return tier })
		return c.sorted
	}
	if nodeChanges != c.nodeChanges || !slices.Equal(classifiers, c.classifiers) {
		c.refresh(nodes, classifiers)
		c.nodeChanges = nodeChanges
	}
	ranks := make([]rules.Tier, len(c.firsts))
	for i, position := range c.firsts {
		ranks[i] = ranking.Tier(nodes[position].Node())
	}
	if !slices.Equal(ranks, c.ranks) {
		c.ranks = ranks
		c.sort(len(nodes), func(position int) rules.Tier { return ranks[c.groupOf[position]] })
	}
	return c.sorted
}

// sort keeps the snapshot's order within a tier, whatever pools it is made of, because that order alternates between zones.
func (c *classes) sort(nodes int, tierOf func(position int) rules.Tier) {
	for t := range c.sorted {
		c.sorted[t] = c.sorted[t][:0]
	}
	for position := range nodes {
		c.sorted.add(tierOf(position), int32(position))
	}
}

func (c *classes) refresh(nodes []fwk.NodeInfo, classifiers []plugin.Classifier) {
	regroup := len(nodes) != len(c.nodes) || !slices.Equal(classifiers, c.classifiers)
	if regroup {
		*c = classes{classifiers: classifiers, nodes: make([]*v1.Node, len(nodes)), classOf: make([]string, len(nodes))}
	}
	for i, info := range nodes {
		if node := info.Node(); node != c.nodes[i] {
			class := classify(node, classifiers)
			regroup = regroup || class != c.classOf[i]
			c.nodes[i], c.classOf[i] = node, class
		}
	}
	if regroup {
		c.groupOf, c.firsts = groupBy(c.classOf)
		c.ranks = nil
	}
}

func classify(node *v1.Node, classifiers []plugin.Classifier) string {
	parts := make([]string, len(classifiers))
	for i, classifier := range classifiers {
		parts[i] = classifier.Class(node)
	}
	return strings.Join(parts, "|")
}

func groupBy(classes []string) (groupOf, firsts []int32) {
	numbers := map[string]int32{}
	for position, class := range classes {
		if _, known := numbers[class]; !known {
			numbers[class], firsts = int32(len(firsts)), append(firsts, int32(position))
		}
		groupOf = append(groupOf, numbers[class])
	}
	return groupOf, firsts
}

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
