package counts

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// maxTerms is the most terms or constraints that a pod is judged by here. Each can take a table as long as the list of nodes.
const maxTerms = 64

// Affinity is InterPodAffinity's view of one pod.
type Affinity struct {
	required, forbidden []*tally
	// first is set for the first pod of a group that wants its own kind, which may go to any domain.
	first     bool
	preferred []preference
}

type preference struct {
	*tally
	weight int64
}

// Affinity fails for a pod that is left to InterPodAffinity: one with a malformed term, or too many.
func (x *Index) Affinity(pod *v1.Pod, args *config.InterPodAffinityArgs, namespaces corelisters.NamespaceLister) (_ *Affinity, ok bool) {
	own, err := framework.NewPodInfo(pod)
	if err != nil {
		return nil, false
	}
	var namespaceLabels labels.Set
	// One that is not known has no labels, as in InterPodAffinity.
	if namespace, err := namespaces.Get(pod.Namespace); err == nil {
		namespaceLabels = namespace.Labels
	}
	theirs, preferences := x.termsMatching(pod, namespaceLabels), len(own.PreferredAffinityTerms)+len(own.PreferredAntiAffinityTerms)
	if len(own.RequiredAffinityTerms)+len(own.RequiredAntiAffinityTerms)+preferences+len(theirs) > maxTerms {
		return nil, false
	}

	a := &Affinity{}
	by := func(g *group, topology string) *tally {
		return x.tally(g, x.partition(topology, scope{keys: []string{topology}}))
	}
	matching := func(t fwk.AffinityTerm) *tally {
		return by(x.matchingAll(resolve(namespaces, t)), t.TopologyKey)
	}
	if terms := resolve(namespaces, own.RequiredAffinityTerms...); len(terms) > 0 {
		// One pod has to match all of these.
		wanted := x.matchingAll(terms)
		for _, t := range terms {
			a.required = append(a.required, by(wanted, t.TopologyKey))
		}
		a.first = matchesAll(terms, pod) && !slices.ContainsFunc(a.required, func(t *tally) bool { return t.total > 0 })
	}
	for _, t := range own.RequiredAntiAffinityTerms {
		a.forbidden = append(a.forbidden, matching(t))
	}
	for _, t := range own.PreferredAffinityTerms {
		a.preferred = append(a.preferred, preference{matching(t.AffinityTerm), int64(t.Weight)})
	}
	for _, t := range own.PreferredAntiAffinityTerms {
		a.preferred = append(a.preferred, preference{matching(t.AffinityTerm), -int64(t.Weight)})
	}
	for _, t := range theirs {
		switch {
		case t.key.role == requiredAntiAffinity:
			a.forbidden = append(a.forbidden, by(&t.group, t.TopologyKey))
		case args.IgnorePreferredTermsOfExistingPods && preferences == 0:
		case t.key.role == preferred:
			a.preferred = append(a.preferred, preference{by(&t.group, t.TopologyKey), int64(t.key.weight)})
		case args.HardPodAffinityWeight > 0:
			a.preferred = append(a.preferred, preference{by(&t.group, t.TopologyKey), int64(args.HardPodAffinityWeight)})
		}
	}
	return a, true
}

// resolve replaces each term's namespace selector with the namespaces that it matches now.
func resolve(namespaces corelisters.NamespaceLister, terms ...fwk.AffinityTerm) []fwk.AffinityTerm {
	for i := range terms {
		t := &terms[i]
		if t.NamespaceSelector.Empty() || labels.MatchesNothing(t.NamespaceSelector) {
			continue
		}
		selected, _ := namespaces.List(t.NamespaceSelector) // A lister's List can't fail.
		for _, namespace := range selected {
			t.Namespaces.Insert(namespace.Name)
		}
		t.NamespaceSelector = labels.Nothing()
	}
	return terms
}

// matchingAll takes terms that are resolved.
func (x *Index) matchingAll(terms []fwk.AffinityTerm) *group {
	var key strings.Builder
	key.WriteString("affinity\n")
	for i := range terms {
		key.WriteString(describeTerm(&terms[i]))
	}
	return x.selected(key.String(), namespaceOf(&terms[0]), x.anchorOf(terms[0].Selector), func(pod *v1.Pod) bool { return matchesAll(terms, pod) })
}

func matchesAll(terms []fwk.AffinityTerm, pod *v1.Pod) bool {
	for i := range terms {
		if !terms[i].Matches(pod, nil) {
			return false
		}
	}
	return true
}

// Fits reports whether InterPodAffinity's Filter passes the node.
func (a *Affinity) Fits(position int32) bool {
	for _, t := range a.required {
		if !t.places[position].hasLabel || (!a.first && t.around(position) == 0) {
			return false
		}
	}
	for _, t := range a.forbidden {
		if t.around(position) > 0 {
			return false
		}
	}
	return true
}

// Score writes InterPodAffinity's normalized score of each candidate, or reports that it has none for the pod.
func (a *Affinity) Score(candidates []int32, scores []int64) (scored bool) {
	if len(candidates) == 0 || !slices.ContainsFunc(a.preferred, func(p preference) bool { return p.total > 0 }) {
		return false
	}
	clear(scores)
	for _, p := range a.preferred {
		for i, position := range candidates {
			scores[i] += p.weight * int64(p.around(position))
		}
	}
	least, span := slices.Min(scores), slices.Max(scores)-slices.Min(scores)
	for i, score := range scores {
		scores[i] = 0
		if span > 0 {
			scores[i] = int64(float64(fwk.MaxScore) * (float64(score-least) / float64(span)))
		}
	}
	return true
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
