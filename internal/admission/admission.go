// Package admission builds the admission policies that hold every scheduler's pods to a pool. It has no client, so
// berth-controller applies exactly what kubectl berth policies prints.
package admission

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// RoleLabel is on every policy and binding of Berth's. Its value says what the policy does.
	RoleLabel = "berth.dev/policy"
	// PoolAnnotation names the pool that a policy or binding serves.
	PoolAnnotation = "berth.dev/pool"
)

// Object is a policy or a binding.
type Object interface {
	metav1.Object
	runtime.Object
}

// Policy is an admission policy with its bindings. Every field that the API server defaults is filled in, so a
// stored copy compares equal.
type Policy struct {
	Definition Object
	Bindings   []Object
	// Probe tells whether the policy is in effect. Only a pool's policies have one.
	Probe *Probe
}

// Objects returns the policy and then its bindings.
func (p Policy) Objects() []Object {
	return append([]Object{p.Definition}, p.Bindings...)
}

// Policies returns the policies of an enforced, valid pool whose nodes have these names. Those that mutate are left
// out unless the server has MutatingAdmissionPolicy v1.
func (s Settings) Policies(pool *Pool, nodes []string, mutating bool) []Policy {
	policies := []Policy{s.guard(pool, nodes)}
	if mutating {
		policies = append(policies, toleration(pool), s.taint(pool))
	}
	return policies
}

func poolMeta(role string, pool *Pool) metav1.ObjectMeta {
	name := "berth-" + role + "-" + pool.Name
	if len(name) > validation.DNS1123SubdomainMaxLength {
		suffix := "-" + digest([]byte(name))
		name = strings.TrimRight(name[:validation.DNS1123SubdomainMaxLength-len(suffix)], ".") + suffix
	}
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{RoleLabel: role}, Annotations: map[string]string{PoolAnnotation: pool.Name}}
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind}
}

func rule(group, version, resource string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: operations,
		Rule: admissionv1.Rule{
			APIGroups: []string{group}, APIVersions: []string{version}, Resources: []string{resource}, Scope: new(admissionv1.AllScopes),
		},
	}}
}

// matching matches a core resource, and none of its subresources.
func matching(resource string, operations ...admissionv1.OperationType) *admissionv1.MatchResources {
	return &admissionv1.MatchResources{
		ResourceRules:     []admissionv1.NamedRuleWithOperations{rule("", "v1", resource, operations...)},
		NamespaceSelector: &metav1.LabelSelector{},
		ObjectSelector:    &metav1.LabelSelector{},
		MatchPolicy:       new(admissionv1.Equivalent),
	}
}

// mutation describes a policy that applies one JSON patch.
type mutation struct {
	meta       metav1.ObjectMeta
	match      *admissionv1.MatchResources
	conditions []admissionv1.MatchCondition
	variables  variables
	patch      string
	// namespaces holds the selector of each binding, by the binding's name. If it is nil, one binding matches everything.
	namespaces map[string]*metav1.LabelSelector
}

func (m mutation) policy() Policy {
	if m.namespaces == nil {
		m.namespaces = map[string]*metav1.LabelSelector{m.meta.Name: nil}
	}
	var bindings []Object
	// The binding that has the policy's name sorts first. It is written last, so that the others are in place before
	// an update narrows it.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(m.namespaces))) {
		binding := &admissionv1.MutatingAdmissionPolicyBinding{
			TypeMeta:   typeMeta("MutatingAdmissionPolicyBinding"),
			ObjectMeta: *m.meta.DeepCopy(),
			Spec:       admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: m.meta.Name},
		}
		binding.Name = name
		if selector := m.namespaces[name]; selector != nil {
			binding.Spec.MatchResources = &admissionv1.MatchResources{
				NamespaceSelector: selector, ObjectSelector: &metav1.LabelSelector{}, MatchPolicy: new(admissionv1.Equivalent),
			}
		}
		bindings = append(bindings, binding)
	}
	return Policy{
		Bindings: bindings,
		Definition: &admissionv1.MutatingAdmissionPolicy{
			TypeMeta:   typeMeta("MutatingAdmissionPolicy"),
			ObjectMeta: m.meta,
			Spec: admissionv1.MutatingAdmissionPolicySpec{
				MatchConstraints: m.match,
				MatchConditions:  m.conditions,
				Variables:        m.variables,
				Mutations:        []admissionv1.Mutation{{PatchType: admissionv1.PatchTypeJSONPatch, JSONPatch: &admissionv1.JSONPatch{Expression: m.patch}}},
				// Under Fail, one error would stop every node from registering, or every pod from being created.
				FailurePolicy: new(admissionv1.Ignore),
				// A later mutation may add the label that decides.
				ReinvocationPolicy: admissionv1.IfNeededReinvocationPolicy,
			},
		},
	}
}
