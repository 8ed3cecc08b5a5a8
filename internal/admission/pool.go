package admission

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Pool is a DedicatedPool, with what enforcement needs to know of it and of the others.
type Pool struct {
	*pools.Pool
	// Invalid says why no policy can be built for the pool. The CRD refuses such pools, but a file or a looser schema may hold one.
	Invalid error
	// SameTaint are the valid pools that have this pool's taint. That includes this one, if it is valid.
	SameTaint []*Pool

	// entries is spec.members, each entry as JSON.
	entries sets.Set[string]
}

// Compile returns the pools in order of name.
func Compile(objects []*v1alpha1.DedicatedPool) []*Pool {
	all := make([]*Pool, len(objects))
	for i, object := range objects {
		all[i] = &Pool{Pool: pools.Compile(object), entries: sets.New[string]()}
		for _, member := range object.Spec.Members {
			entry, _ := json.Marshal(member) // This type always encodes.
			all[i].entries.Insert(string(entry))
		}
		all[i].Invalid = errors.Join(all[i].Broken, all[i].validate().ToAggregate())
	}
	slices.SortFunc(all, func(a, b *Pool) int { return strings.Compare(a.Name, b.Name) })
	byTaint := map[v1.Taint][]*Pool{}
	for _, pool := range all {
		if pool.Invalid == nil {
			byTaint[pool.Taint] = append(byTaint[pool.Taint], pool)
		}
	}
	for _, pool := range all {
		pool.SameTaint = byTaint[pool.Taint]
	}
	return all
}

// validate covers what goes into a policy's output. A policy that adds an invalid taint stops nodes from
// registering, whatever its failurePolicy.
func (p *Pool) validate() field.ErrorList {
	if !p.Enforced() || p.Malformed() {
		return nil
	}
	var errs field.ErrorList
	check := func(path *field.Path, value string, problems func(string) []string) {
		for _, problem := range problems(value) {
			errs = append(errs, field.Invalid(path, value, problem))
		}
	}
	spec := field.NewPath("spec")
	check(field.NewPath("metadata", "name"), p.Name, validation.IsDNS1123Subdomain)
	check(spec.Child("taint", "key"), p.Taint.Key, validation.IsQualifiedName)
	check(spec.Child("taint", "value"), p.Taint.Value, validation.IsValidLabelValue)
	if pools.IsReservedKey(p.Taint.Key) {
		errs = append(errs, field.Forbidden(spec.Child("taint", "key"), "this taint guards a node's health or the control plane"))
	}
	return append(errs, rules.OneOf(spec.Child("enforcement"), p.Object.Spec.Enforcement,
		v1alpha1.EnforcementNone, v1alpha1.EnforcementWarn, v1alpha1.EnforcementDeny)...)
}

// Enforced reports whether the pool asks for enforcement, or may do so in a field that could not be read.
func (p *Pool) Enforced() bool {
	if p.Object.Spec.Enforcement == "" {
		return p.Malformed()
	}
	return p.Object.Spec.Enforcement != v1alpha1.EnforcementNone
}

// Malformed reports whether the stored spec had the wrong shape, so that only parts of it were read.
func (p *Pool) Malformed() bool {
	return metav1.HasAnnotation(p.Object.ObjectMeta, pools.MalformedAnnotation)
}

// HasMembersBeyond reports whether the pool has an entry under members that the other lacks.
func (p *Pool) HasMembersBeyond(other *Pool) bool {
	return !other.entries.IsSuperset(p.entries)
}

// NodeNames returns the names of those nodes that are in the pool.
func (p *Pool) NodeNames(nodes []*v1.Node) []string {
	var names []string
	for _, node := range nodes {
		if p.Selects(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

// CoversAllWorkers reports whether there are workers among the nodes, and the pool selects every one.
func (s Settings) CoversAllWorkers(pool *Pool, nodes []*v1.Node) bool {
	workers := slices.DeleteFunc(slices.Clone(nodes), s.IsControlPlane)
	return len(workers) > 0 && len(pool.NodeNames(workers)) == len(workers)
}
