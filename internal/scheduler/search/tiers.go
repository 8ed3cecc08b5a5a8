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

// tiersOfEach ranks every node by itself, which suits a short list.
func tiersOfEach(nodes []fwk.NodeInfo, ranking *plugin.Ranking) tiers {
	var sorted tiers
	for i, info := range nodes {
		t := ranking.Tier(info.Node())
		sorted[t] = append(sorted[t], int32(i))
	}
	return sorted
}

// tiers ranks one node of each class, so a pod costs as many rankings as there are pools and roles. The result holds
// until the next call.
func (x *index) tiers(nodes []fwk.NodeInfo, ranking *plugin.Ranking) tiers {
	classifiers := ranking.Classifiers()
	if len(classifiers) == 0 {
		// A DaemonSet's pod has none. Indexing by none would discard the index that the other pods use.
		return tiersOfEach(nodes, ranking)
	}
	groups := x.refresh(nodes, classifiers)
	for t := range x.sorted {
		x.sorted[t] = x.sorted[t][:0]
	}
	for _, group := range groups {
		t := ranking.Tier(nodes[group[0]].Node())
		x.sorted[t] = append(x.sorted[t], group...)
	}
	return x.sorted
}

// index groups a snapshot's nodes by class. It classifies a node again only when the node or the pools change.
type index struct {
	classifiers []plugin.Classifier
	nodes       []*v1.Node
	classes     []string
	groups      [][]int32
	sorted      tiers
}

func (x *index) refresh(nodes []fwk.NodeInfo, classifiers []plugin.Classifier) [][]int32 {
	regroup := len(nodes) != len(x.nodes) || !slices.Equal(classifiers, x.classifiers)
	if regroup {
		*x = index{classifiers: classifiers, nodes: make([]*v1.Node, len(nodes)), classes: make([]string, len(nodes))}
	}
	for i, info := range nodes {
		if node := info.Node(); node != x.nodes[i] {
			class := classify(node, classifiers)
			regroup = regroup || class != x.classes[i]
			x.nodes[i], x.classes[i] = node, class
		}
	}
	if regroup {
		x.groups = groupBy(x.classes)
	}
	return x.groups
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
