package search

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// tiers holds the positions of each tier's nodes.
type tiers [rules.TierClosed + 1][]int32

func (t *tiers) add(tier rules.Tier, positions ...int32) { t[tier] = append(t[tier], positions...) }

// classes groups a snapshot's nodes by class. It classifies a node again only when the node or the pools change.
type classes struct {
	classifiers []plugin.Classifier
	nodeChanges int64
	nodes       []*v1.Node
	classOf     []string
	groups      [][]int32
	sorted      tiers
}

// tiers ranks one node of each class, so a pod costs as many rankings as there are pools and roles. The result holds
// until the next call.
func (c *classes) tiers(nodes []fwk.NodeInfo, nodeChanges int64, ranking *plugin.Ranking) tiers {
	for t := range c.sorted {
		c.sorted[t] = c.sorted[t][:0]
	}
	classifiers := ranking.Classifiers()
	if len(classifiers) == 0 {
		// A DaemonSet's pod has none. Grouping by none would discard the groups that the other pods use.
		tier := ranking.Tier(nodes[0].Node())
		for position := range nodes {
			c.sorted.add(tier, int32(position))
		}
		return c.sorted
	}
	if nodeChanges != c.nodeChanges || !slices.Equal(classifiers, c.classifiers) {
		c.refresh(nodes, classifiers)
		c.nodeChanges = nodeChanges
	}
	for _, group := range c.groups {
		c.sorted.add(ranking.Tier(nodes[group[0]].Node()), group...)
	}
	return c.sorted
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
		c.groups = groupBy(c.classOf)
	}
}

func classify(node *v1.Node, classifiers []plugin.Classifier) string {
	parts := make([]string, len(classifiers))
	for i, classifier := range classifiers {
		parts[i] = classifier.Class(node)
	}
	return strings.Join(parts, "|")
}

// groupBy keeps the snapshot's order within a group, because that order alternates between zones.
func groupBy(classes []string) [][]int32 {
	var groups [][]int32
	numbers := map[string]int{}
	for position, class := range classes {
		number, known := numbers[class]
		if !known {
			number = len(groups)
			numbers[class] = number
			groups = append(groups, nil)
		}
		groups[number] = append(groups[number], int32(position))
	}
	return groups
}
