package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/rules"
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

// holds says, by pool name, why enforcement has yet to begin. Each is an Enforced condition's reason and message.
type holds map[string]metav1.Condition

// begunReasons are the reasons that the Enforced condition has only once enforcement has begun.
var begunReasons = []string{
	v1alpha1.ReasonAtAdmission, v1alpha1.ReasonWindowRemains, v1alpha1.ReasonTaintsPending,
	v1alpha1.ReasonPoliciesPending, v1alpha1.ReasonPolicyWriteFailed, v1alpha1.ReasonTaintConflict,
}

// holdsOf finds the pools whose taint would shut a DaemonSet out of a node that runs it. A pool that is enforced stays so.
func holdsOf(ctx context.Context, v *view, settings admission.Settings, pools *poolSet) (holds, error) {
	starting := func(pool *admission.Pool) bool {
		last := meta.FindStatusCondition(pool.Object.Status.Conditions, v1alpha1.ConditionEnforced)
		return pool.Enforced() && pool.Invalid == nil && (last == nil || !slices.Contains(begunReasons, last.Reason))
	}
	if !slices.ContainsFunc(pools.all, starting) {
		return nil, nil
	}
	nodes, nodeErr := list[*v1.Node](ctx, v, nodeKind)
	sets, setErr := list[*appsv1.DaemonSet](ctx, v, daemonSetKind)
	byPool := map[*admission.Pool][]*v1.Node{}
	for _, node := range nodes {
		for _, pool := range pools.selecting(node) {
			if starting(pool) && !settings.IsControlPlane(node) {
				byPool[pool] = append(byPool[pool], node)
			}
		}
	}
	held := holds{}
	for pool, nodes := range byPool {
		if slices.ContainsFunc(nodes, func(node *v1.Node) bool { return admission.Added(node, &pool.Taint) }) {
			continue
		}
		nodes = slices.DeleteFunc(nodes, func(node *v1.Node) bool { return findTaint(node, pool.Taint) != nil })
		if len(nodes) > 0 && !v.synced(daemonSetKind) {
			held[pool.Name] = metav1.Condition{Reason: v1alpha1.ReasonMissingRights, Message: "Enforcement waits, since its taint might shut a DaemonSet out. " + readRights(daemonSetKind).explain()}
		} else if names := shutOut(klog.FromContext(ctx), pool, nodes, sets); len(names) > 0 {
			held[pool.Name] = metav1.Condition{Reason: v1alpha1.ReasonDaemonSetsShutOut, Message: fmt.Sprintf(
				"Enforcement waits, since its taint would shut out %s. Give each the toleration {key: %q, operator: Equal, value: %q, effect: NoSchedule}, "+
					"or list it under spec.excludedDaemonSets if it is meant to go.", nameList("DaemonSet", names), pool.Taint.Key, pool.Taint.Value)}
		}
	}
	return held, errors.Join(nodeErr, setErr)
}

func shutOut(logger klog.Logger, pool *admission.Pool, nodes []*v1.Node, sets []*appsv1.DaemonSet) (names []string) {
	for _, set := range sets {
		name := klog.KObj(set).String()
		if !slices.Contains(pool.Object.Spec.ExcludedDaemonSets, name) && slices.ContainsFunc(nodes, func(node *v1.Node) bool {
			// A taint that a node has while it starts, or is down, must not hide what this one would do afterwards.
			open, tainted := *node, *node
			open.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return strings.HasPrefix(taint.Key, "node.kubernetes.io/") })
			tainted.Spec.Taints = []v1.Taint{pool.Taint}
			return rules.DaemonShouldRun(logger, set, &open) && !rules.DaemonShouldRun(logger, set, &tainted)
		}) {
			names = append(names, name)
		}
	}
	return names
}

// without returns the pools as they act now: those that are held, as if they asked for no enforcement.
func (s *poolSet) without(held holds) *poolSet {
	if len(held) == 0 {
		return s
	}
	objects := text.Map(s.all, func(pool *admission.Pool) *v1alpha1.DedicatedPool { return pool.Object })
	for i, object := range objects {
		if _, waits := held[object.Name]; waits {
			objects[i] = object.DeepCopy()
			objects[i].Spec.Enforcement = v1alpha1.EnforcementNone
		}
	}
	return newPoolSet(objects)
}
