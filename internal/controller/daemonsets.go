package controller

import (
	"context"
	"errors"
	"fmt"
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
