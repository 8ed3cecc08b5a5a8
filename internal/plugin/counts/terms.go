package counts

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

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

// audience narrows down the pods that a term can match. An empty field rules out none.
type audience struct {
	namespace, label, value string
}

func audienceOf(t *fwk.AffinityTerm) audience {
	requirements, _ := t.Selector.Requirements()
	for _, requirement := range requirements {
		if value, exact := t.Selector.RequiresExactMatch(requirement.Key()); exact {
			return audience{namespaceOf(t), requirement.Key(), value}
		}
	}
	return audience{namespace: namespaceOf(t)}
}

// termsMatching returns the running pods' terms that apply to the pod.
func (x *Index) termsMatching(pod *v1.Pod, namespaceLabels labels.Set) (matching []*term) {
	x.trackTerms()
	collect := func(in audience) {
		for _, t := range x.terms[in] {
			if t.Matches(pod, namespaceLabels) {
				matching = append(matching, t)
			}
		}
	}
	for _, namespace := range slices.Compact([]string{pod.Namespace, v1.NamespaceAll}) {
		collect(audience{namespace: namespace})
		for label, value := range pod.Labels {
			collect(audience{namespace, label, value})
		}
	}
	return matching
}

// trackTerms starts to keep x.terms, if it is not kept yet.
func (x *Index) trackTerms() {
	if x.terms != nil {
		return
	}
	x.terms = map[audience]map[termKey]*term{}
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
		in, key := audienceOf(&parsed), termKey{role, weight, parsed.TopologyKey, describeTerm(&parsed)}
		if x.terms[in] == nil {
			x.terms[in] = map[termKey]*term{}
		}
		t := x.terms[in][key]
		if t == nil {
			t = &term{group{onNode: map[*node]int32{}}, parsed, key}
			x.terms[in][key] = t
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
		in := audienceOf(&t.AffinityTerm)
		delete(x.terms[in], t.key)
		if len(x.terms[in]) == 0 {
			delete(x.terms, in)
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
