package counts

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"berth.dev/berth/internal/rules"
)

// scope says which nodes' pods count towards their domains.
type scope struct {
	// keys are labels that such a node has.
	keys []string
	// affinityOf, if set, is a pod whose required node affinity it meets.
	affinityOf *v1.Pod
}

// partition sorts the nodes into the domains of one topology key.
type partition struct {
	// places goes by position.
	places  []place
	domains int
	// eligible holds the domains that have a node in scope.
	eligible []int32
}

type place struct {
	// domain is that of the empty value on a node that lacks the label.
	domain                        int32
	hasLabel, hasAllKeys, inScope bool
}

type partitionKey struct {
	topology, keys, nodeSelector, nodeAffinity string
}

func (x *Index) partition(topology string, in scope) *partition {
	key := partitionKey{topology: topology, keys: strings.Join(in.keys, "\n")}
	if pod := in.affinityOf; pod != nil {
		key.nodeSelector = labels.Set(pod.Spec.NodeSelector).String()
		if required := rules.RequiredAffinity(&pod.Spec); required != nil {
			key.nodeAffinity = required.String()
		}
	}
	if x.partitions[key] == nil {
		if x.partitions == nil {
			x.partitions = map[partitionKey]*partition{}
		}
		x.partitions[key] = newPartition(x.nodes, topology, in)
	}
	return x.partitions[key]
}

func newPartition(nodes []*node, topology string, in scope) *partition {
	var required nodeaffinity.RequiredNodeAffinity
	if in.affinityOf != nil {
		required = nodeaffinity.GetRequiredNodeAffinity(in.affinityOf)
	}
	p, numbers, eligible := &partition{places: make([]place, len(nodes))}, map[string]int32{}, make([]bool, len(nodes))
	for position, n := range nodes {
		value, hasLabel := n.object.Labels[topology]
		domain, known := numbers[value]
		if !known {
			domain = int32(len(numbers))
			numbers[value] = domain
		}
		// An affinity that can't be parsed matches nothing, as in PodTopologySpread.
		wanted, _ := required.Match(n.object)
		hasAllKeys := hasLabels(n.object, in.keys)
		p.places[position] = place{domain: domain, hasLabel: hasLabel, hasAllKeys: hasAllKeys, inScope: hasAllKeys && wanted}
		if p.places[position].inScope && !eligible[domain] {
			eligible[domain], p.eligible = true, append(p.eligible, domain)
		}
	}
	p.domains = len(numbers)
	return p
}

func hasLabels(node *v1.Node, keys []string) bool {
	for _, key := range keys {
		if _, found := node.Labels[key]; !found {
			return false
		}
	}
	return true
}

// dropPartitions forgets all that rests on the nodes' labels and positions. The groups stay, so no pod is matched again.
func (x *Index) dropPartitions() {
	for _, g := range x.tallied {
		g.tallies = nil
	}
	x.partitions, x.tallied = nil, nil
}

// tally counts a group's pods in each domain of a partition.
type tally struct {
	*partition
	inDomain []int32
	total    int32
}

func (x *Index) tally(g *group, p *partition) *tally {
	for _, t := range g.tallies {
		if t.partition == p {
			return t
		}
	}
	t := &tally{partition: p, inDomain: make([]int32, p.domains)}
	for n, count := range g.onNode {
		t.add(n.position, count)
	}
	g.tallies, x.tallied = append(g.tallies, t), append(x.tallied, g)
	return t
}

func (t *tally) add(position, delta int32) {
	if at := t.places[position]; at.inScope {
		t.inDomain[at.domain] += delta
		t.total += delta
	}
}

// around returns the count in a node's domain, which is 0 if the node is in none.
func (t *tally) around(position int32) int32 {
	if at := t.places[position]; at.hasLabel {
		return t.inDomain[at.domain]
	}
	return 0
}

// UniqueHostnames reports whether every node has a hostname label, and one of its own.
func (x *Index) UniqueHostnames() bool {
	return len(x.partition(v1.LabelHostname, scope{keys: []string{v1.LabelHostname}}).eligible) == len(x.nodes)
}
