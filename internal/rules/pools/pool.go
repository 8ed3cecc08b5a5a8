// Package pools is the rule for who may use the nodes of a dedicated pool.
package pools

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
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
	// MaxPercent is how much of each node outsiders may request.
	MaxPercent int64
	// Reclaims is set if members evict borrowers.
	Reclaims bool
	// Broken says why the pool can't be evaluated. Such a pool has no members and admits no one.
	Broken error

	nodes              labels.Selector
	members, borrowers entries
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

	nodes, errs := compileSelector(&spec.NodeSelector, path.Child("nodeSelector"))
	if nodes.Empty() {
		nodes = labels.Nothing()
		errs = append(errs, field.Required(path.Child("nodeSelector"), "an empty selector would reserve every node"))
	}
	members, memberErrs := compileEntries(spec.Members, path.Child("members"))
	pool.nodes, pool.members = nodes, members
	errs = slices.Concat(errs, memberErrs, pool.compileLending(spec.Lending, path.Child("lending")))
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

func (p *Pool) compileLending(terms *v1alpha1.Lending, path *field.Path) field.ErrorList {
	p.borrowers, p.MaxPercent = everyone, 100
	if terms == nil {
		return nil
	}
	var errs field.ErrorList
	if terms.Borrowers != nil {
		p.borrowers, errs = compileEntries(terms.Borrowers, path.Child("borrowers"))
	}
	if terms.MaxPercent != nil {
		p.MaxPercent = int64(*terms.MaxPercent)
	}
	if p.MaxPercent < 0 || p.MaxPercent > 100 {
		errs = append(errs, field.Invalid(path.Child("maxPercent"), p.MaxPercent, "must be from 0 to 100"))
	}
	if !p.LastResort {
		errs = append(errs, field.Forbidden(path, "needs outsiders: LastResort"))
	}
	reclaim := cmp.Or(terms.Reclaim, v1alpha1.ReclaimAlways)
	p.Reclaims = reclaim == v1alpha1.ReclaimAlways
	return append(errs, rules.OneOf(path.Child("reclaim"), reclaim, v1alpha1.ReclaimAlways, v1alpha1.ReclaimNever)...)
}

// closeFor closes the pool's nodes to everyone.
func (p *Pool) closeFor(cause error) {
	p.Broken = cause
	p.members, p.Required, p.LastResort, p.Reclaims = nil, false, false, false
}

// Selects reports whether the node is in the pool.
func (p *Pool) Selects(node *v1.Node) bool {
	return p.nodes.Matches(labels.Set(node.Labels))
}

// HasMember reports whether the pod, whose namespace has these labels, is a member.
func (p *Pool) HasMember(pod *v1.Pod, namespace labels.Set) bool {
	return p.members.match(pod, namespace)
}

// HasNamespace reports whether some pods of a namespace with these labels can be members.
func (p *Pool) HasNamespace(namespace labels.Set) bool {
	return p.members.matchNamespace(namespace)
}

// LendsTo reports whether the pool admits the pod as an outsider.
func (p *Pool) LendsTo(pod *v1.Pod, namespace labels.Set) bool {
	return p.LastResort && p.MaxPercent > 0 && p.borrowers.match(pod, namespace)
}

// LendsToNamespace reports whether some pods of a namespace with these labels can borrow.
func (p *Pool) LendsToNamespace(namespace labels.Set) bool {
	return p.LastResort && p.MaxPercent > 0 && p.borrowers.matchNamespace(namespace)
}

// Share returns how much of a node's allocatable resources outsiders may request.
func (p *Pool) Share(allocatable rules.Amount) rules.Amount {
	return rules.Amount{MilliCPU: allocatable.MilliCPU * p.MaxPercent / 100, Memory: allocatable.Memory * p.MaxPercent / 100}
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

// Get returns the pool of that name, or nil.
func (s *Set) Get(name string) *Pool {
	i, found := slices.BinarySearchFunc(s.pools, name, func(pool *Pool, name string) int { return strings.Compare(pool.Name, name) })
	if !found {
		return nil
	}
	return s.pools[i]
}

// InNamespace returns the pools that can have members in a namespace with these labels. Its pods have the same
// Membership in both sets.
func (s *Set) InNamespace(namespace labels.Set) *Set {
	narrowed := &Set{}
	for _, pool := range s.pools {
		if pool.HasNamespace(namespace) {
			narrowed.pools = append(narrowed.pools, pool)
		}
	}
	return narrowed
}

// MalformedAnnotation says why a decoded pool's spec has the wrong shape, and makes the pool compile as Broken. It
// is on the object so that a snapshot keeps it, and is never written to a server.
const MalformedAnnotation = "berth.dev/malformed-spec"

// Decode reads a pool as an API server sent it. It never fails, since one pool that was stored under a looser schema
// must not hide the others. Such a pool compiles as Broken, and still selects its nodes if that much can be read.
func Decode(data json.RawMessage) *v1alpha1.DedicatedPool {
	stored := decodeOrZero[struct {
		Metadata     metav1.ObjectMeta
		Spec, Status json.RawMessage
	}](data)
	object := &v1alpha1.DedicatedPool{ObjectMeta: stored.Metadata, Status: decodeOrZero[v1alpha1.DedicatedPoolStatus](stored.Status)}
	object.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("DedicatedPool"))
	object.ManagedFields = nil
	delete(object.Annotations, MalformedAnnotation)
	decodeSpec(object, stored.Spec)
	return object
}

func decodeSpec(into *v1alpha1.DedicatedPool, spec json.RawMessage) {
	err := json.Unmarshal(spec, &into.Spec)
	if err == nil {
		return
	}
	// Only what keeps the pool's nodes closed is rescued. Half of a member's selector would match too much.
	parts := decodeOrZero[struct{ NodeSelector, Taint, Enforcement json.RawMessage }](spec)
	into.Spec = v1alpha1.DedicatedPoolSpec{
		NodeSelector: decodeOrZero[v1alpha1.Selector](parts.NodeSelector),
		Taint:        decodeOrZero[*v1alpha1.Taint](parts.Taint),
		Enforcement:  decodeOrZero[v1alpha1.Enforcement](parts.Enforcement),
	}
	cause := "spec: " + err.Error()
	if misfit, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		cause = fmt.Sprintf("%s: wrong type: found %s", strings.TrimSuffix("spec."+misfit.Field, "."), misfit.Value)
	}
	metav1.SetMetaDataAnnotation(&into.ObjectMeta, MalformedAnnotation, cause)
}

// decodeOrZero returns all of a value or none of it.
func decodeOrZero[T any](data json.RawMessage) T {
	var value, none T
	if json.Unmarshal(data, &value) != nil {
		return none
	}
	return value
}

// IsReservedKey reports whether the CRD refuses the key for a pool's taint, because it guards a node's health or the
// control plane.
func IsReservedKey(key string) bool {
	return strings.HasPrefix(key, "node.kubernetes.io/") || strings.HasPrefix(key, "node.cloudprovider.kubernetes.io/") ||
		slices.Contains(rules.DefaultControlPlane().Taints, key)
}

// passing holds parts of the keys of taints that controllers put on a node while it starts or drains.
var passing = []string{"not-ready", "notready", "uninitialized", "clusterautoscaler", "cluster-autoscaler.kubernetes.io/", "karpenter.sh/", "node-termination"}

// CanBePoolTaint reports whether a node's taint looks like a reservation, and the CRD would take it as a pool's.
func CanBePoolTaint(taint *v1.Taint) bool {
	key := strings.ToLower(taint.Key)
	return taint.Effect == v1.TaintEffectNoSchedule && !IsReservedKey(taint.Key) && taint.Key != "CriticalAddonsOnly" &&
		!slices.ContainsFunc(passing, func(part string) bool { return strings.Contains(key, part) }) &&
		len(validation.IsQualifiedName(taint.Key))+len(validation.IsValidLabelValue(taint.Value)) == 0
}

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
