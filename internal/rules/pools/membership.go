package pools

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	corehelper "k8s.io/kubernetes/pkg/apis/core/helper"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// NodePools is the pools that one node is in. At most one of its fields is set, since a node that an object selects
// follows the object alone.
type NodePools struct {
	Pools []*Pool
	// Taints are the node's dedicated=<name> taints, each of which forms a pool.
	Taints []v1.Taint
}

// PoolsOf finds a node's pools.
func (s *Set) PoolsOf(node *v1.Node) NodePools {
	var nodePools NodePools
	for _, pool := range s.pools {
		if pool.Selects(node) {
			nodePools.Pools = append(nodePools.Pools, pool)
		}
	}
	if len(nodePools.Pools) > 0 {
		return nodePools
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == TaintKey && taint.Value != "" {
			nodePools.Taints = append(nodePools.Taints, taint)
		}
	}
	return nodePools
}

// Names returns the names of the pools, in order.
func (n NodePools) Names() []string {
	var names []string
	for _, pool := range n.Pools {
		names = append(names, pool.Name)
	}
	for _, taint := range n.Taints {
		names = append(names, taint.Value)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Key is equal for two nodes under one Set that treat every pod alike. It is empty for a node in no pool.
func (n NodePools) Key() string {
	var parts []string
	for _, pool := range n.Pools {
		parts = append(parts, pool.Name)
	}
	for _, taint := range n.Taints {
		parts = append(parts, taint.ToString())
	}
	return strings.Join(parts, ",")
}

// Membership is a pod, with what the pools make of it.
type Membership struct {
	// Own is the pool objects that the pod is a member of.
	Own []*Pool
	// Required is set when one of them is Required.
	Required bool

	pod       *v1.Pod
	namespace labels.Set
}

// MembershipOf finds the pools of a pod whose namespace has these labels.
func (s *Set) MembershipOf(pod *v1.Pod, namespace labels.Set) *Membership {
	membership := &Membership{pod: pod, namespace: namespace}
	for _, pool := range s.pools {
		if pool.HasMember(pod, namespace) {
			membership.Own = append(membership.Own, pool)
			membership.Required = membership.Required || pool.Required
		}
	}
	return membership
}

// Tier ranks a node for the pod, taking account of a Required pool that confines it.
func (m *Membership) Tier(nodePools NodePools) rules.Tier {
	poolTier := m.PoolTier(nodePools)
	if m.Required && poolTier != rules.TierOwnPool {
		return rules.TierClosed
	}
	return poolTier
}

// PoolTier is what the node's own pools make of the pod. It is Closed if any of them refuses.
func (m *Membership) PoolTier(nodePools NodePools) rules.Tier {
	poolTier := rules.TierShared
	for _, pool := range nodePools.Pools {
		poolTier = rules.CombineTiers(poolTier, m.TierIn(pool))
	}
	for i := range nodePools.Taints {
		poolTier = rules.CombineTiers(poolTier, m.TierInTaintPool(&nodePools.Taints[i]))
	}
	return poolTier
}

// In reports whether the pod is a member of the pool.
func (m *Membership) In(pool *Pool) bool {
	return slices.Contains(m.Own, pool)
}

// Reclaims reports whether one of the pod's pools evicts its borrowers.
func (m *Membership) Reclaims() bool {
	return slices.ContainsFunc(m.Own, func(pool *Pool) bool { return pool.Reclaims })
}

// TierIn returns the pod's tier in one pool: OwnPool, LastResort or Closed.
func (m *Membership) TierIn(pool *Pool) rules.Tier {
	switch {
	case m.In(pool):
		return rules.TierOwnPool
	case pool.LendsTo(m.pod, m.namespace):
		return rules.TierLastResort
	default:
		return rules.TierClosed
	}
}

// TierInTaintPool returns the pod's tier in the pool that a taint forms: OwnPool, LastResort or Closed.
func (m *Membership) TierInTaintPool(taint *v1.Taint) rules.Tier {
	poolTier := rules.TierClosed
	if taint.Effect == v1.TaintEffectPreferNoSchedule {
		poolTier = rules.TierLastResort
	}
	for _, toleration := range m.pod.Spec.Tolerations {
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
			poolTier = rules.TierLastResort
		}
	}
	return poolTier
}

// Lifts reports whether the pod may pass this taint of the node with no toleration.
func (m *Membership) Lifts(nodePools NodePools, taint *v1.Taint) bool {
	return slices.ContainsFunc(nodePools.Pools, func(pool *Pool) bool {
		return pool.Taint.MatchTaint(taint) && pool.Taint.Value == taint.Value && m.TierIn(pool) != rules.TierClosed
	})
}

// MayEvict reports whether the pod may preempt victim from the node: not from a pool of the victim's in which the
// pod is an outsider.
func (m *Membership) MayEvict(victim *Membership, nodePools NodePools) bool {
	for _, pool := range nodePools.Pools {
		if victim.In(pool) && !m.In(pool) {
			return false
		}
	}
	for i := range nodePools.Taints {
		if taint := &nodePools.Taints[i]; victim.TierInTaintPool(taint) == rules.TierOwnPool && m.TierInTaintPool(taint) != rules.TierOwnPool {
			return false
		}
	}
	return true
}

// ClaimsTaintPool reports whether the pod would be a member of a pool formed by some taint.
func (m *Membership) ClaimsTaintPool() bool {
	return slices.ContainsFunc(m.pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.Key == TaintKey && t.Value != "" })
}

// entry is one item under members or borrowers.
type entry struct {
	namespaces, pods labels.Selector
	requests         []v1.ResourceName
	claims           bool
}

type entries []entry

var everyone = entries{{namespaces: labels.Everything(), pods: labels.Everything()}}

func (list entries) match(pod *v1.Pod, namespace labels.Set) bool {
	lacks := func(name v1.ResourceName) bool { return !Requests(pod, name) }
	return slices.ContainsFunc(list, func(e entry) bool {
		return e.namespaces.Matches(namespace) && e.pods.Matches(labels.Set(pod.Labels)) && !slices.ContainsFunc(e.requests, lacks) &&
			(!e.claims || len(pod.Spec.ResourceClaims) > 0)
	})
}

func (list entries) matchNamespace(namespace labels.Set) bool {
	return slices.ContainsFunc(list, func(e entry) bool { return e.namespaces.Matches(namespace) })
}

// Requests reports whether the pod, or any of its containers, asks for some of the resource. As in the API server's
// defaulting, a limit stands in for a request that is left out.
func Requests(pod *v1.Pod, name v1.ResourceName) bool {
	for resources := range resourcesOf(pod) {
		quantity, stated := resources.Requests[name]
		if !stated {
			quantity = resources.Limits[name]
		}
		if quantity.Sign() > 0 {
			return true
		}
	}
	return false
}

// RequestedNames returns the resources that the pod Requests, in order.
func RequestedNames(pod *v1.Pod) []v1.ResourceName {
	var names []v1.ResourceName
	for resources := range resourcesOf(pod) {
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(resources.Requests)), maps.Keys(resources.Limits))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name v1.ResourceName) bool { return !Requests(pod, name) })
}

func resourcesOf(pod *v1.Pod) iter.Seq[*v1.ResourceRequirements] {
	return func(yield func(*v1.ResourceRequirements) bool) {
		for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
			if !yield(&container.Resources) {
				return
			}
		}
		if pod.Spec.Resources != nil {
			yield(pod.Spec.Resources)
		}
	}
}

func compileEntries(members []v1alpha1.Member, path *field.Path) (entries, field.ErrorList) {
	var list entries
	var errs field.ErrorList
	for i, member := range members {
		path := path.Index(i)
		if member.NamespaceSelector == nil {
			errs = append(errs, field.Required(path.Child("namespaceSelector"), "use {} for every namespace"))
		}
		namespaces, namespaceErrs := compileSelector(member.NamespaceSelector, path.Child("namespaceSelector"))
		pods, podErrs := compileSelector(cmp.Or(member.PodSelector, &v1alpha1.Selector{}), path.Child("podSelector"))
		errs = append(errs, slices.Concat(namespaceErrs, podErrs)...)
		for j, name := range member.Requests {
			if !requestable(name) {
				errs = append(errs, field.Invalid(path.Child("requests").Index(j), name, "must be a resource that a container can request, such as memory or nvidia.com/gpu"))
			}
		}
		list = append(list, entry{namespaces, pods, member.Requests, member.ResourceClaims})
	}
	return list, errs
}

func compileSelector(selector *v1alpha1.Selector, path *field.Path) (labels.Selector, field.ErrorList) {
	compiled, err := metav1.LabelSelectorAsSelector(selector.LabelSelector())
	if err != nil {
		return labels.Nothing(), field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	return compiled, nil
}

func requestable(name v1.ResourceName) bool {
	known := strings.Contains(string(name), "/") || corehelper.IsStandardContainerResourceName(core.ResourceName(name))
	return known && len(validation.IsQualifiedName(string(name))) == 0
}
