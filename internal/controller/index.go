package controller

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// label is a key with one value, or with any.
type label struct {
	key, value string
	anyValue   bool
}

// poolIndex finds the pools whose selector may match some labels, without trying every pool.
type poolIndex struct {
	byLabel map[label][]*admission.Pool
	// always holds the pools with a selector that requires no label.
	always []*admission.Pool
}

// newPoolIndex indexes each pool by the selectors that selectorsOf returns. A nil selector matches nothing.
func newPoolIndex(pools []*admission.Pool, selectorsOf func(*v1alpha1.DedicatedPoolSpec) []*v1alpha1.Selector) *poolIndex {
	index := &poolIndex{byLabel: map[label][]*admission.Pool{}}
	for _, pool := range pools {
		for _, selector := range selectorsOf(&pool.Object.Spec) {
			if selector != nil {
				index.add(pool, selector)
			}
		}
	}
	return index
}

// add files the pool under one of the selector's requirements. It takes the one with the fewest pools so far, since
// a label that every pool requires would rule out none.
func (x *poolIndex) add(pool *admission.Pool, selector *v1alpha1.Selector) {
	requirements := text.Map(slices.Sorted(maps.Keys(selector.MatchLabels)), func(key string) []label { return []label{{key: key, value: string(selector.MatchLabels[key])}} })
	for _, r := range selector.MatchExpressions {
		switch r.Operator {
		case metav1.LabelSelectorOpExists:
			requirements = append(requirements, []label{{key: r.Key, anyValue: true}})
		case metav1.LabelSelectorOpIn:
			requirements = append(requirements, text.Map(r.Values, func(value v1alpha1.LabelValue) label { return label{key: r.Key, value: string(value)} }))
		}
	}
	if len(requirements) == 0 {
		x.always = append(x.always, pool)
		return
	}
	size := func(alternatives []label) (pools int) {
		for _, l := range alternatives {
			pools += len(x.byLabel[l])
		}
		return pools
	}
	for _, l := range slices.MinFunc(requirements, func(a, b []label) int { return size(a) - size(b) }) {
		x.byLabel[l] = append(x.byLabel[l], pool)
	}
}

// find returns, in order of name, the pools that may match the labels and that matches accepts.
func (x *poolIndex) find(labels map[string]string, matches func(*admission.Pool) bool) []*admission.Pool {
	found := slices.Clone(x.always)
	for key, value := range labels {
		found = append(found, x.byLabel[label{key: key, value: value}]...)
		found = append(found, x.byLabel[label{key: key, anyValue: true}]...)
	}
	found = slices.DeleteFunc(found, func(pool *admission.Pool) bool { return !matches(pool) })
	slices.SortFunc(found, func(a, b *admission.Pool) int { return strings.Compare(a.Name, b.Name) })
	return slices.Compact(found)
}

// poolSet is a cluster's pools at one moment.
type poolSet struct {
	// all is in order of name.
	all, invalid []*admission.Pool
	byNode       *poolIndex
}

func newPoolSet(objects []*v1alpha1.DedicatedPool) *poolSet {
	all := admission.Compile(objects)
	return &poolSet{
		all:     all,
		invalid: slices.DeleteFunc(slices.Clone(all), func(pool *admission.Pool) bool { return pool.Invalid == nil }),
		byNode: newPoolIndex(all, func(spec *v1alpha1.DedicatedPoolSpec) []*v1alpha1.Selector {
			return []*v1alpha1.Selector{&spec.NodeSelector}
		}),
	}
}

func (s *poolSet) selecting(node *v1.Node) []*admission.Pool {
	return s.byNode.find(node.Labels, func(pool *admission.Pool) bool { return pool.Selects(node) })
}

// retaint is Settings.Retaint with only the pools that can matter. An invalid pool keeps its taint on any node.
func (s *poolSet) retaint(settings admission.Settings, node *v1.Node) *v1.Node {
	return settings.Retaint(node, append(s.selecting(node), s.invalid...))
}
