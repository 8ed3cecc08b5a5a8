package admit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// keyedSelector is a selector, and the keys whose values on the pod are to be merged into it.
type keyedSelector struct {
	selector *metav1.LabelSelector
	keys     []string
	operator metav1.LabelSelectorOperator
}

func keyedSelectors(spec *v1.PodSpec) []keyedSelector {
	var all []keyedSelector
	add := func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		if selector != nil && len(keys) > 0 {
			all = append(all, keyedSelector{selector, keys, operator})
		}
	}
	addTerms := func(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) {
		terms := slices.Clone(required)
		for _, weighted := range preferred {
			terms = append(terms, weighted.PodAffinityTerm)
		}
		for _, term := range terms {
			add(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
			add(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
		}
	}
	if a := spec.Affinity; a != nil && a.PodAffinity != nil {
		addTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if a := spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		addTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution, a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	for _, constraint := range spec.TopologySpreadConstraints {
		add(constraint.LabelSelector, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	return all
}

// UsesLabelKeys reports whether the API server merges any of a pod's labels into its selectors.
func UsesLabelKeys(spec *v1.PodSpec) bool { return len(keyedSelectors(spec)) > 0 }

func (k keyedSelector) requirements(labels map[string]string) []metav1.LabelSelectorRequirement {
	var all []metav1.LabelSelectorRequirement
	for _, key := range k.keys {
		if value, has := labels[key]; has {
			all = append(all, metav1.LabelSelectorRequirement{Key: key, Operator: k.operator, Values: []string{value}})
		}
	}
	return all
}

// mergeLabelKeys stands in for the pod registry's PrepareForCreate, whose package would bring in the API server's storage.
func mergeLabelKeys(pod *v1.Pod) {
	UnmergeLabelKeys(pod)
	for _, keyed := range keyedSelectors(&pod.Spec) {
		keyed.selector.MatchExpressions = append(keyed.selector.MatchExpressions, keyed.requirements(pod.Labels)...)
	}
}

// UnmergeLabelKeys takes out of a stored pod's selectors what matchLabelKeys and mismatchLabelKeys put there. The API
// server refuses a new pod that has both.
func UnmergeLabelKeys(pod *v1.Pod) {
	for _, keyed := range keyedSelectors(&pod.Spec) {
		for _, merged := range keyed.requirements(pod.Labels) {
			keyed.selector.MatchExpressions = slices.DeleteFunc(keyed.selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
				return equality.Semantic.DeepEqual(r, merged)
			})
		}
	}
}
