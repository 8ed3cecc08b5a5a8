package pools

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"berth.dev/berth/internal/rules"
)

// Site is the pools that one node is in. At most one of its fields is set, since a node that an object selects
// follows the object alone.
type Site struct {
	Pools []*Pool
	// Taints are the node's dedicated=<name> taints, each of which forms a pool.
	Taints []v1.Taint
}

// SiteOf finds a node's pools.
func (s *Set) SiteOf(node *v1.Node) Site {
	var site Site
	for _, pool := range s.pools {
		if pool.Selects(node) {
			site.Pools = append(site.Pools, pool)
		}
	}
	if len(site.Pools) > 0 {
		return site
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == TaintKey && taint.Value != "" {
			site.Taints = append(site.Taints, taint)
		}
	}
	return site
}

// Names returns the names of the site's pools, in order.
func (s Site) Names() []string {
	var names []string
	for _, pool := range s.Pools {
		names = append(names, pool.Name)
	}
	for _, taint := range s.Taints {
		names = append(names, taint.Value)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Key is equal for two sites of one Set that treat every pod alike. It is empty for a node in no pool.
func (s Site) Key() string {
	var parts []string
	for _, pool := range s.Pools {
		parts = append(parts, pool.Name)
	}
	for _, taint := range s.Taints {
		parts = append(parts, taint.ToString())
	}
	return strings.Join(parts, ",")
}

// Applicant is a pod, with what the pools make of it.
type Applicant struct {
	// Own is the pool objects that the pod is a member of.
	Own []*Pool
	// Confined is set when one of them is Required.
	Confined    bool
	tolerations []v1.Toleration
}

// ApplicantFor finds the pools of a pod whose namespace has these labels.
func (s *Set) ApplicantFor(pod *v1.Pod, namespace labels.Set) *Applicant {
	applicant := &Applicant{tolerations: pod.Spec.Tolerations}
	for _, pool := range s.pools {
		if pool.HasMember(pod.Labels, namespace) {
			applicant.Own = append(applicant.Own, pool)
			applicant.Confined = applicant.Confined || pool.Required
		}
	}
	return applicant
}

// Tier ranks a site for the pod, taking account of a Required pool that confines it.
func (a *Applicant) Tier(site Site) rules.Tier {
	standing := a.Standing(site)
	if a.Confined && standing != rules.TierOwnPool {
		return rules.TierClosed
	}
	return standing
}

// Standing is what the site's own pools make of the pod. It is Closed if any of them refuses.
func (a *Applicant) Standing(site Site) rules.Tier {
	standing := rules.TierShared
	for _, pool := range site.Pools {
		standing = rules.CombineTiers(standing, a.InPool(pool))
	}
	for i := range site.Taints {
		standing = rules.CombineTiers(standing, a.InTaintPool(&site.Taints[i]))
	}
	return standing
}

// InPool returns the pod's standing in one pool: OwnPool, LastResort or Closed.
func (a *Applicant) InPool(pool *Pool) rules.Tier {
	switch {
	case slices.Contains(a.Own, pool):
		return rules.TierOwnPool
	case pool.LastResort:
		return rules.TierLastResort
	default:
		return rules.TierClosed
	}
}

// InTaintPool returns the pod's standing in the pool that a taint forms: OwnPool, LastResort or Closed.
func (a *Applicant) InTaintPool(taint *v1.Taint) rules.Tier {
	standing := rules.TierClosed
	if taint.Effect == v1.TaintEffectPreferNoSchedule {
		standing = rules.TierLastResort
	}
	for _, toleration := range a.tolerations {
		// A toleration with no key is for agents that run everywhere, and says nothing of this pool.
		if toleration.Key != taint.Key || (toleration.Effect != "" && toleration.Effect != taint.Effect) {
			continue
		}
		switch toleration.Operator {
		case "", v1.TolerationOpEqual:
			if toleration.Value == taint.Value {
				return rules.TierOwnPool
			}
		case v1.TolerationOpExists:
			standing = rules.TierLastResort
		}
	}
	return standing
}

// Lifts reports whether the pod may pass this taint of the site's node with no toleration.
func (a *Applicant) Lifts(site Site, taint *v1.Taint) bool {
	return slices.ContainsFunc(site.Pools, func(pool *Pool) bool {
		return pool.Taint.MatchTaint(taint) && pool.Taint.Value == taint.Value && a.InPool(pool) != rules.TierClosed
	})
}

// MayEvict reports whether the pod may preempt victim from the site: not from a pool of the victim's in which the
// pod is an outsider.
func (a *Applicant) MayEvict(victim *Applicant, site Site) bool {
	for _, pool := range site.Pools {
		if victim.InPool(pool) == rules.TierOwnPool && a.InPool(pool) != rules.TierOwnPool {
			return false
		}
	}
	for i := range site.Taints {
		if taint := &site.Taints[i]; victim.InTaintPool(taint) == rules.TierOwnPool && a.InTaintPool(taint) != rules.TierOwnPool {
			return false
		}
	}
	return true
}

// ClaimsTaintPool reports whether the pod would be a member of a pool formed by some taint.
func (a *Applicant) ClaimsTaintPool() bool {
	return slices.ContainsFunc(a.tolerations, func(t v1.Toleration) bool { return t.Key == TaintKey && t.Value != "" })
}
