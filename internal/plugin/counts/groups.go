package counts

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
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
