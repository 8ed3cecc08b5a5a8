package pools

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
)

// Change is two versions of a pool. Before is nil if it was created, and After if it was deleted.
type Change struct {
	Before, After *Pool
}

// Diff returns the pools that differ between two sets.
func Diff(before, after *Set) []Change {
	var changes []Change
	for _, pool := range before.pools {
		if now := after.Get(pool.Name); now != pool {
			changes = append(changes, Change{pool, now})
		}
	}
	for _, pool := range after.pools {
		if before.Get(pool.Name) == nil {
			changes = append(changes, Change{After: pool})
		}
	}
	return changes
}

// MayAdmit reports whether the change may open a node that the pools had closed to the pod.
func (c Change) MayAdmit(pod *v1.Pod, namespace labels.Set) bool {
	switch {
	case c.After == nil, c.After.admits(pod, namespace):
		return true
	case c.Before == nil:
		return false
	default:
		return c.movesNodes() || (c.Before.Required && c.Before.HasMember(pod, namespace))
	}
}

// MayClearWay reports whether the change may help a pod that other rules refuse: by lifting a taint, by letting it
// reclaim, or by narrowing the nodes over which it must spread.
func (c Change) MayClearWay(pod *v1.Pod, namespace labels.Set) bool {
	if c.After == nil || !c.After.admits(pod, namespace) {
		return false
	}
	if c.Before == nil || c.Before.Taint != c.After.Taint || c.movesNodes() {
		return true
	}
	return (c.After.Reclaims || c.After.Required) && c.After.HasMember(pod, namespace)
}

func (c Change) movesNodes() bool {
	return !equality.Semantic.DeepEqual(c.Before.Object.Spec.NodeSelector, c.After.Object.Spec.NodeSelector)
}

func (p *Pool) admits(pod *v1.Pod, namespace labels.Set) bool {
	return p.HasMember(pod, namespace) || p.LendsTo(pod, namespace)
}

// TreatsAlike reports whether a namespace's pods are treated the same by the pool under either set of its labels.
func (p *Pool) TreatsAlike(a, b labels.Set) bool {
	differs := func(e entry) bool { return e.namespaces.Matches(a) != e.namespaces.Matches(b) }
	return !slices.ContainsFunc(p.members, differs) && !slices.ContainsFunc(p.borrowers, differs)
}
