package counts

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"berth.dev/berth/internal/rules"
)

// These bound memory and the work for each pod that changes. Going over one costs a recount, which stock pays for every pod.
const (
	selectionsKept = 256
	partitionsKept = 128
	talliesKept    = 512
	labelKeysKept  = 8
)

// group is a set of pods, counted by node.
type group struct {
	onNode  map[*node]int32
	tallies []*tally
}

func (g *group) add(n *node, delta int32) {
	g.onNode[n] += delta
	if g.onNode[n] == 0 {
		delete(g.onNode, n)
	}
	for _, t := range g.tallies {
		t.add(n.position, delta)
	}
}

type label struct{ key, value string }

// selection is the pods that a selector of a recently scheduled pod matches.
type selection struct {
	group
	// namespace is the only one in which pods can match, or NamespaceAll.
	namespace string
	matches   func(*v1.Pod) bool
	// anchor is a label that every match has, or the zero label.
	anchor   label
	lastUsed int64
}

func (s *selection) has(r *resident) bool {
	return (s.namespace == r.namespace || s.namespace == v1.NamespaceAll) && s.matches(r.info.GetPod())
}

// selected returns the pods that match. key must say all that decides which those are.
func (x *Index) selected(key, namespace string, anchor label, matches func(*v1.Pod) bool) *group {
	s := x.selections[key]
	if s == nil {
		s = &selection{group: group{onNode: map[*node]int32{}}, namespace: namespace, matches: matches, anchor: anchor}
		nodes := x.nodes
		if anchor != (label{}) {
			nodes = slices.Collect(maps.Keys(x.nodesByValue(anchor.key)[anchor.value]))
		}
		found := make([]int32, len(nodes))
		const chunk = 256
		workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(nodes), func(i int) {
			for r := range nodes[i].residents {
				if s.has(&nodes[i].residents[r]) {
					found[i]++
				}
			}
		}, workqueue.WithChunkSize(chunk))
		for i, count := range found {
			if count > 0 {
				s.add(nodes[i], count)
			}
		}
		if x.selections == nil {
			x.selections, x.anchored = map[string]*selection{}, map[label][]*selection{}
		}
		x.selections[key], x.anchored[anchor] = s, append(x.anchored[anchor], s)
	}
	s.lastUsed = x.updates
	return &s.group
}

// anchorOf returns a label that the selector requires. It takes a key that is indexed already, or a new one while there are few.
func (x *Index) anchorOf(selector labels.Selector) (anchor label) {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		value, exact := selector.RequiresExactMatch(r.Key())
		switch {
		case exact && x.byLabel[r.Key()] != nil:
			return label{r.Key(), value}
		case exact && len(x.byLabel) < labelKeysKept:
			anchor = label{r.Key(), value}
		}
	}
	return anchor
}

// byValue counts, for each value of one label key, the pods on each node.
type byValue map[string]map[*node]int32

func (v byValue) add(value string, n *node, delta int32) {
	if v[value] == nil {
		v[value] = map[*node]int32{}
	}
	if v[value][n] += delta; v[value][n] == 0 {
		delete(v[value], n)
	}
	if len(v[value]) == 0 {
		delete(v, value)
	}
}

// nodesByValue spares a new workload's first pod a pass over every pod in the cluster.
func (x *Index) nodesByValue(key string) byValue {
	if x.byLabel[key] != nil {
		return x.byLabel[key]
	}
	values := byValue{}
	for _, n := range x.nodes {
		for _, r := range n.residents {
			if value, has := r.info.GetPod().Labels[key]; has {
				values.add(value, n, 1)
			}
		}
	}
	if x.byLabel == nil {
		x.byLabel = map[string]byValue{}
	}
	x.byLabel[key] = values
	return values
}

func (x *Index) countSelections(n *node, r *resident, delta int32) {
	count := func(anchor label) {
		for _, s := range x.anchored[anchor] {
			if s.has(r) {
				s.add(n, delta)
			}
		}
	}
	count(label{})
	for key, values := range x.byLabel {
		if value, has := r.info.GetPod().Labels[key]; has {
			values.add(value, n, delta)
			count(label{key, value})
		}
	}
}

// trim runs between cycles, so that a cycle loses nothing that it holds.
func (x *Index) trim() {
	if len(x.selections) > selectionsKept {
		oldestFirst := slices.SortedFunc(maps.Keys(x.selections), func(a, b string) int {
			return cmp.Compare(x.selections[a].lastUsed, x.selections[b].lastUsed)
		})
		for _, key := range oldestFirst[:len(oldestFirst)-selectionsKept*3/4] {
			delete(x.selections, key)
		}
		clear(x.anchored)
		for _, s := range x.selections {
			x.anchored[s.anchor] = append(x.anchored[s.anchor], s)
		}
	}
	if len(x.partitions) > partitionsKept || len(x.tallied) > talliesKept {
		x.dropPartitions()
	}
}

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
