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
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	fwk "k8s.io/kube-scheduler/framework"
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

// role is what a running pod's term does to the pods that it matches.
type role int

const (
	requiredAffinity role = iota
	requiredAntiAffinity
	preferred
)

// term is the running pods that have one affinity term. Replicas share theirs, so there are few to match a pod against.
type term struct {
	group
	fwk.AffinityTerm
	key termKey
}

type termKey struct {
	role role
	// weight is negative for anti-affinity.
	weight            int32
	topology, matches string
}

// trackTerms starts to keep x.terms, if it is not kept yet.
func (x *Index) trackTerms() {
	if x.terms != nil {
		return
	}
	x.terms = map[string]map[termKey]*term{}
	for _, n := range x.nodes {
		for i := range n.residents {
			x.addTerms(n, &n.residents[i])
		}
	}
}

func (x *Index) addTerms(n *node, r *resident) {
	if x.terms == nil {
		return
	}
	add := func(parsed fwk.AffinityTerm, role role, weight int32) {
		namespace, key := namespaceOf(&parsed), termKey{role, weight, parsed.TopologyKey, describeTerm(&parsed)}
		if x.terms[namespace] == nil {
			x.terms[namespace] = map[termKey]*term{}
		}
		t := x.terms[namespace][key]
		if t == nil {
			t = &term{group{onNode: map[*node]int32{}}, parsed, key}
			x.terms[namespace][key] = t
		}
		t.add(n, 1)
		r.terms = append(r.terms, t)
	}
	for _, t := range r.info.GetRequiredAffinityTerms() {
		add(t, requiredAffinity, 0)
	}
	for _, t := range r.info.GetRequiredAntiAffinityTerms() {
		add(t, requiredAntiAffinity, 0)
	}
	for _, t := range r.info.GetPreferredAffinityTerms() {
		add(t.AffinityTerm, preferred, t.Weight)
	}
	for _, t := range r.info.GetPreferredAntiAffinityTerms() {
		add(t.AffinityTerm, preferred, -t.Weight)
	}
}

func (x *Index) removeTerms(n *node, r *resident) {
	for _, t := range r.terms {
		t.add(n, -1)
		if len(t.onNode) > 0 {
			continue
		}
		namespace := namespaceOf(&t.AffinityTerm)
		delete(x.terms[namespace], t.key)
		if len(x.terms[namespace]) == 0 {
			delete(x.terms, namespace)
		}
	}
}

// namespaceOf returns the only namespace that a term applies to, or NamespaceAll.
func namespaceOf(t *fwk.AffinityTerm) string {
	if len(t.Namespaces) == 1 && labels.MatchesNothing(t.NamespaceSelector) {
		for namespace := range t.Namespaces {
			return namespace
		}
	}
	return v1.NamespaceAll
}

// describeTerm is equal for terms that match the same pods in the same way.
func describeTerm(t *fwk.AffinityTerm) string {
	return describe(t.Selector) + "\n" + describe(t.NamespaceSelector) + "\n" + strings.Join(sets.List(t.Namespaces), ",") + "\n"
}

// describe tells the selector of nothing from that of everything, which print alike.
func describe(selector labels.Selector) string {
	if labels.MatchesNothing(selector) {
		return "!"
	}
	return selector.String()
}
