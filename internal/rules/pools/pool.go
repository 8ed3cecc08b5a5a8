// Package pools is the rule for who may use the nodes of a dedicated pool.
package pools

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// TaintKey is the key of a pool's default taint, and of the taints that form pools with no object.
const TaintKey = "dedicated"

// Pool is a DedicatedPool made ready to evaluate.
type Pool struct {
	// Object has at least the name and the spec.
	Object     *v1alpha1.DedicatedPool
	Name       string
	Taint      v1.Taint
	Required   bool
	LastResort bool
	// Broken says why the pool can't be evaluated. Such a pool has no members and admits no one.
	Broken error

	nodes   labels.Selector
	members []member
}

type member struct {
	namespaces, pods labels.Selector
}

// Compile never fails: the API server validates pools, but one from a file or an older schema may still be Broken.
func Compile(object *v1alpha1.DedicatedPool) *Pool {
	spec, path := &object.Spec, field.NewPath("spec")
	pool := &Pool{
		Object:     object,
		Name:       object.Name,
		Taint:      v1.Taint{Key: TaintKey, Value: object.Name, Effect: v1.TaintEffectNoSchedule},
		Required:   spec.Placement == v1alpha1.PlacementRequired,
		LastResort: spec.Outsiders == v1alpha1.OutsidersLastResort,
	}
	if spec.Taint != nil {
		pool.Taint.Key, pool.Taint.Value = spec.Taint.Key, string(spec.Taint.Value)
	}

	var errs field.ErrorList
	compile := func(selector *v1alpha1.Selector, path *field.Path) labels.Selector {
		compiled, err := metav1.LabelSelectorAsSelector(selector.LabelSelector())
		if err != nil {
			errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
			return labels.Nothing()
		}
		return compiled
	}
	pool.nodes = compile(&spec.NodeSelector, path.Child("nodeSelector"))
	if pool.nodes.Empty() {
		pool.nodes = labels.Nothing()
		errs = append(errs, field.Required(path.Child("nodeSelector"), "an empty selector would reserve every node"))
	}
	for i, entry := range spec.Members {
		path := path.Child("members").Index(i)
		if entry.NamespaceSelector == nil {
			errs = append(errs, field.Required(path.Child("namespaceSelector"), "use {} for every namespace"))
		}
		compiled := member{namespaces: compile(entry.NamespaceSelector, path.Child("namespaceSelector")), pods: labels.Everything()}
		if entry.PodSelector != nil {
			compiled.pods = compile(entry.PodSelector, path.Child("podSelector"))
		}
		pool.members = append(pool.members, compiled)
	}
	errs = append(errs, rules.OneOf(path.Child("placement"), cmp.Or(spec.Placement, v1alpha1.PlacementPreferred), v1alpha1.PlacementPreferred, v1alpha1.PlacementRequired)...)
	errs = append(errs, rules.OneOf(path.Child("outsiders"), cmp.Or(spec.Outsiders, v1alpha1.OutsidersRefuse), v1alpha1.OutsidersRefuse, v1alpha1.OutsidersLastResort)...)
	if len(errs) > 0 {
		pool.closeFor(errs.ToAggregate())
	}
	if cause, malformed := object.Annotations[MalformedAnnotation]; malformed {
		pool.closeFor(errors.New(cause))
	}
	return pool
}

// closeFor closes the pool's nodes to everyone.
func (p *Pool) closeFor(cause error) {
	p.Broken = cause
	p.members, p.Required, p.LastResort = nil, false, false
}

// Selects reports whether the node is in the pool.
func (p *Pool) Selects(node *v1.Node) bool {
	return p.nodes.Matches(labels.Set(node.Labels))
}

// HasMember reports whether a pod with these labels, in a namespace with those, is a member.
func (p *Pool) HasMember(pod, namespace labels.Set) bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return m.namespaces.Matches(namespace) && m.pods.Matches(pod) })
}

// HasNamespace reports whether some pods of a namespace with these labels can be members.
func (p *Pool) HasNamespace(namespace labels.Set) bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return m.namespaces.Matches(namespace) })
}

// Set is a cluster's pools at one moment. It never changes.
type Set struct {
	pools []*Pool
}

// NewSet returns a set of the pools.
func NewSet(pools ...*Pool) *Set {
	byName := func(a, b *Pool) int { return strings.Compare(a.Name, b.Name) }
	return &Set{pools: slices.SortedFunc(slices.Values(pools), byName)}
}

// All returns the pools in order of name.
func (s *Set) All() []*Pool {
	return s.pools
}
