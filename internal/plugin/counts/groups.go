package counts

import (
	"cmp"
	"context"
	"maps"
	"runtime"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
)

// These bound memory and the work for each pod that changes. Going over one costs a recount, which stock pays for every pod.
const (
	selectionsKept = 256
	partitionsKept = 128
	talliesKept    = 512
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

// selection is the pods that a selector of a recently scheduled pod matches.
type selection struct {
	group
	// namespace is the only one in which pods can match, or NamespaceAll.
	namespace string
	matches   func(*v1.Pod) bool
	lastUsed  int64
}

func (s *selection) has(r *resident) bool {
	return (s.namespace == r.namespace || s.namespace == v1.NamespaceAll) && s.matches(r.info.GetPod())
}

// selected returns the pods that match. key must say all that decides which those are.
func (x *Index) selected(key, namespace string, matches func(*v1.Pod) bool) *group {
	s := x.selections[key]
	if s == nil {
		s = &selection{group: group{onNode: map[*node]int32{}}, namespace: namespace, matches: matches}
		found := make([]int32, len(x.nodes))
		const chunk = 256
		workqueue.ParallelizeUntil(context.Background(), runtime.GOMAXPROCS(0), len(x.nodes), func(position int) {
			for i := range x.nodes[position].residents {
				if s.has(&x.nodes[position].residents[i]) {
					found[position]++
				}
			}
		}, workqueue.WithChunkSize(chunk))
		for position, count := range found {
			if count > 0 {
				s.add(x.nodes[position], count)
			}
		}
		if x.selections == nil {
			x.selections = map[string]*selection{}
		}
		x.selections[key] = s
	}
	s.lastUsed = x.updates
	return &s.group
}

func (x *Index) countSelections(n *node, r *resident, delta int32) {
	for _, s := range x.selections {
		if s.has(r) {
			s.add(n, delta)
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
	}
	if len(x.partitions) > partitionsKept || len(x.tallied) > talliesKept {
		x.dropPartitions()
	}
}
