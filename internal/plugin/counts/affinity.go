package counts

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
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
