package controller

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

func poolSelecting(name string, selector v1alpha1.Selector) *v1alpha1.DedicatedPool {
	return &v1alpha1.DedicatedPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.DedicatedPoolSpec{NodeSelector: selector}}
}

func TestIndexFindsWhatAScanDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return string(rune('a' + random.IntN(3))) }
	var objects []*v1alpha1.DedicatedPool
	for i := range 200 {
		selector := v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{}}
		for range 1 + random.IntN(3) {
			values := []v1alpha1.LabelValue{v1alpha1.LabelValue(word()), v1alpha1.LabelValue(word())}
			switch operator := []metav1.LabelSelectorOperator{"", "In", "NotIn", "Exists", "DoesNotExist"}[random.IntN(5)]; operator {
			case "":
				selector.MatchLabels[word()] = values[0]
			case "In", "NotIn":
				selector.MatchExpressions = append(selector.MatchExpressions, v1alpha1.Requirement{Key: word(), Operator: operator, Values: values})
			default:
				selector.MatchExpressions = append(selector.MatchExpressions, v1alpha1.Requirement{Key: word(), Operator: operator})
			}
		}
		objects = append(objects, poolSelecting(fmt.Sprint("p", i), selector))
	}
	pools := newPoolSet(objects)
	for range 100 {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{word(): word(), word(): word()}}}
		want := slices.DeleteFunc(slices.Clone(pools.all), func(pool *admission.Pool) bool { return !pool.Selects(node) })
		if got := pools.selecting(node); len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("a node with %v is in %d pools, want %d", node.Labels, len(got), len(want))
		}
	}
}

func TestIndexTriesFewPools(t *testing.T) {
	var objects []*v1alpha1.DedicatedPool
	for i := range 2000 {
		name := fmt.Sprint("p", i)
		objects = append(objects, poolSelecting(name, v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{"env": "prod", "pool": v1alpha1.LabelValue(name)}}))
	}
	tried := newPoolSet(objects).byNode.find(map[string]string{"env": "prod", "pool": "p7"}, func(*admission.Pool) bool { return true })
	if len(tried) > 2 {
		t.Errorf("a node of one pool is tried against %d", len(tried))
	}
}
