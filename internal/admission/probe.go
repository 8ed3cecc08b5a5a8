package admission

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Probe tests whether one revision of a policy is in effect on the API server.
//
// It is a dry-run write of the pool's status, which the policy matches as well as pods or nodes. A dry run of a pod
// or node would need the right to create real ones, and a pool may have no outsider to test with.
type Probe struct {
	pool, token string
	expected    probeResult
}

// probeResult is what a policy does to a probe.
type probeResult string

const (
	patch   probeResult = "patch"
	warning probeResult = "warning"
	denial  probeResult = "denial"
)

const (
	probeType = "Probe"
	isProbe   = `request.resource.resource == "dedicatedpools"`
)

func newProbe(pool *Pool, policy string, expected probeResult, content string) *Probe {
	return &Probe{pool: pool.Name, token: policy + "@" + digest([]byte(string(expected)+content)), expected: expected}
}

// String identifies the policy and its revision.
func (p *Probe) String() string {
	return p.token
}

// Conditions returns the conditions to write to the pool's status, as a dry run.
func (p *Probe) Conditions() []metav1.Condition {
	return []metav1.Condition{{Type: probeType, Status: metav1.ConditionFalse, Reason: probeType, Message: p.token, LastTransitionTime: metav1.Now()}}
}

// Succeeded reports whether the response to Conditions shows the policy in effect, with the expected action.
func (p *Probe) Succeeded(conditions []metav1.Condition, warnings []string, err error) bool {
	switch p.expected {
	case denial:
		return err != nil && strings.Contains(err.Error(), p.message())
	case warning:
		return err == nil && slices.ContainsFunc(warnings, func(text string) bool { return strings.Contains(text, p.message()) })
	default:
		return err == nil && len(conditions) == 1 && conditions[0].Status == metav1.ConditionTrue
	}
}

func (p *Probe) message() string {
	return "answered the probe " + p.token
}

// addToMatch makes a policy match this probe, but no other write of a pool.
func (p *Probe) addToMatch(match *admissionv1.MatchResources, conditions []admissionv1.MatchCondition) []admissionv1.MatchCondition {
	status := rule(v1alpha1.GroupVersion.Group, v1alpha1.GroupVersion.Version, "dedicatedpools/status", admissionv1.Update)
	status.ResourceNames = []string{p.pool}
	match.ResourceRules = append(match.ResourceRules, status)
	// The server evaluates every match condition, even after one is false. As one expression, they stop at the first.
	var terms []string
	for _, condition := range conditions {
		terms = append(terms, fmt.Sprintf("// %s\n(%s)", condition.Name, condition.Expression))
	}
	return []admissionv1.MatchCondition{{Name: "applies", Expression: fmt.Sprintf(
		"%s\n? request.dryRun == true && object.?status.?conditions.orValue([]).exists(c, c.message == %s)\n: %s",
		isProbe, quote(p.token), strings.Join(terms, " &&\n"))}}
}

func (p *Probe) addToValidation(spec *admissionv1.ValidatingAdmissionPolicySpec) {
	spec.MatchConditions = p.addToMatch(spec.MatchConstraints, spec.MatchConditions)
	for i := range spec.Validations {
		spec.Validations[i].Expression = fmt.Sprintf("%s || (\n%s)", isProbe, spec.Validations[i].Expression)
	}
	spec.Validations = append(spec.Validations, admissionv1.Validation{Expression: "!(" + isProbe + ")", Message: p.message()})
}

// withProbe returns the mutation as a policy that answers a probe.
func (m mutation) withProbe(pool *Pool) Policy {
	probe := newProbe(pool, m.meta.Name, patch, fmt.Sprint(m.match, m.namespaces, m.conditions, m.variables, m.patch))
	m.conditions = probe.addToMatch(m.match, m.conditions)
	m.patch = fmt.Sprintf(`%s ? [JSONPatch{op: "replace", path: "/status/conditions/0/status", value: "True"}] : (`+"\n%s)", isProbe, m.patch)
	policy := m.policy()
	policy.Probe = probe
	return policy
}
