package admission

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Probe asks the API server whether one revision of a policy acts yet.
//
// The question is a dry run of a write to the pool's own status, which the policy matches beside its pods or nodes.
// A dry run of a pod or a node would take the right to create real ones, and a pool may have no outsider to try.
type Probe struct {
	pool, token string
	expected    reaction
}

// reaction is what a policy does to a probe.
type reaction string

const (
	patch   reaction = "patch"
	warning reaction = "warning"
	denial  reaction = "denial"
)

const (
	probeType = "Probe"
	isProbe   = `request.resource.resource == "dedicatedpools"`
)

func newProbe(pool *Pool, policy string, expected reaction, content string) *Probe {
	return &Probe{pool: pool.Name, token: policy + "@" + digest([]byte(string(expected)+content)), expected: expected}
}

// String is the same for two probes that ask the same.
func (p *Probe) String() string {
	return p.token
}

// Question returns the conditions to write to the pool's status, as a dry run.
func (p *Probe) Question() []metav1.Condition {
	return []metav1.Condition{{Type: probeType, Status: metav1.ConditionFalse, Reason: probeType, Message: p.token, LastTransitionTime: metav1.Now()}}
}

// Answered reports whether the response to Question shows the policy acting, and acting as its binding should.
func (p *Probe) Answered(conditions []metav1.Condition, warnings []string, err error) bool {
	switch p.expected {
	case denial:
		return err != nil && strings.Contains(err.Error(), p.answer())
	case warning:
		return err == nil && slices.ContainsFunc(warnings, func(text string) bool { return strings.Contains(text, p.answer()) })
	default:
		return err == nil && len(conditions) == 1 && conditions[0].Status == metav1.ConditionTrue
	}
}

func (p *Probe) answer() string {
	return "answered the probe " + p.token
}

// admit widens what a policy matches to this probe, and to no other write of a pool.
func (p *Probe) admit(match *admissionv1.MatchResources, conditions []admissionv1.MatchCondition) []admissionv1.MatchCondition {
	status := rule(v1alpha1.GroupVersion.Group, v1alpha1.GroupVersion.Version, "dedicatedpools/status", admissionv1.Update)
	status.ResourceNames = []string{p.pool}
	match.ResourceRules = append(match.ResourceRules, status)
	for i := range conditions {
		conditions[i].Expression = fmt.Sprintf("%s || (\n%s)", isProbe, conditions[i].Expression)
	}
	return append(conditions, admissionv1.MatchCondition{Name: "no-pool-but-the-probe", Expression: fmt.Sprintf(
		"!(%s) ||\nrequest.dryRun == true && object.?status.?conditions.orValue([]).exists(c, c.message == %s)", isProbe, quote(p.token))})
}

func (p *Probe) addToValidation(spec *admissionv1.ValidatingAdmissionPolicySpec) {
	spec.MatchConditions = p.admit(spec.MatchConstraints, spec.MatchConditions)
	for i := range spec.Validations {
		spec.Validations[i].Expression = fmt.Sprintf("%s || (\n%s)", isProbe, spec.Validations[i].Expression)
	}
	spec.Validations = append(spec.Validations, admissionv1.Validation{Expression: "!(" + isProbe + ")", Message: p.answer()})
}

// probed returns the mutation as a policy that answers a probe.
func (m mutation) probed(pool *Pool) Policy {
	probe := newProbe(pool, m.meta.Name, patch, fmt.Sprint(m.match, m.conditions, m.variables, m.patch))
	m.conditions = probe.admit(m.match, m.conditions)
	m.patch = fmt.Sprintf(`%s ? [JSONPatch{op: "replace", path: "/status/conditions/0/status", value: "True"}] : (`+"\n%s)", isProbe, m.patch)
	policy := m.policy()
	policy.Probe = probe
	return policy
}
