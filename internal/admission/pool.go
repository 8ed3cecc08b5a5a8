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

// RecordAnnotation lists the taints that Berth added to a node, as comma-separated key=value:NoSchedule. It is on
// the node so that it outlives the pool.
const RecordAnnotation = "berth.dev/added-taints"

// Added reports whether this taint of the node is one that Berth added. A kubelet can write the annotation, so it
// is ignored for a taint that no pool could have.
func Added(node *v1.Node, taint *v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoSchedule &&
		slices.Contains(strings.Split(node.Annotations[RecordAnnotation], ","), taint.ToString()) && !pools.IsReservedKey(taint.Key)
}

// Retaint returns the node with the taints that the pools ask for, and the record of them. It removes only taints
// that Berth added, and never replaces another's. If nothing is to change, it returns the node itself.
func (s Settings) Retaint(node *v1.Node, all []*Pool) *v1.Node {
	var wanted, kept []v1.Taint
	keepAll := false
	for _, pool := range all {
		switch {
		case !pool.Enforced() || s.IsControlPlane(node):
		case pool.Invalid != nil:
			// A pool that can't be read is no reason to open its nodes. Either its selector or its taint may be the invalid part.
			kept = append(kept, pool.Taint)
			keepAll = keepAll || pool.Selects(node)
		case pool.Selects(node):
			wanted, kept = append(wanted, pool.Taint), append(kept, pool.Taint)
		}
	}
	var taints []v1.Taint
	var record []string
	for _, taint := range node.Spec.Taints {
		if Added(node, &taint) {
			if !keepAll && !slices.ContainsFunc(kept, func(t v1.Taint) bool { return t.ToString() == taint.ToString() }) {
				continue
			}
			record = append(record, taint.ToString())
		}
		taints = append(taints, taint)
	}
	changed := len(taints) != len(node.Spec.Taints)
	for _, taint := range wanted {
		if !slices.ContainsFunc(taints, func(t v1.Taint) bool { return t.MatchTaint(&taint) }) {
			taints, record, changed = append(taints, taint), append(record, taint.ToString()), true
		}
	}
	recorded := strings.FieldsFunc(node.Annotations[RecordAnnotation], func(r rune) bool { return r == ',' })
	if !changed && slices.Equal(sortedSet(recorded), sortedSet(record)) {
		return node
	}
	node = node.DeepCopy()
	node.Spec.Taints = taints
	delete(node.Annotations, RecordAnnotation)
	if len(record) > 0 {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, RecordAnnotation, strings.Join(record, ","))
	}
	return node
}
