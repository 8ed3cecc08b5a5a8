package admission

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// maxHint bounds the description of a pool's members, which is repeated in every warning and event.
const maxHint = 400

// bindsPods is true of the write in which Berth gives a bound borrower its toleration. Whoever may bind pods could put
// one on the node anyway, so the account needs no name.
const bindsPods = `request.operation == "UPDATE" &&
authorizer.group("").resource("pods").subresource("binding").namespace(request.namespace).check("create").allowed()`

// mayBorrow is true of a pod in a namespace that the pool lends to. It goes by the namespace alone, since kubectl debug
// drops the labels of the pod that it copies.
func (vs *variables) mayBorrow(pool *Pool) string {
	lending, namespaces := pool.Object.Spec.Lending, []string{"true"}
	if !pool.LastResort || pool.MaxPercent == 0 {
		return "false"
	} else if lending != nil && lending.Borrowers != nil {
		namespaces = nil
		for _, borrower := range lending.Borrowers {
			namespaces = append(namespaces, vs.selects(borrower.NamespaceSelector, namespaceLabels))
		}
	}
	return vs.anyOf(namespaces...)
}

// guard is the policy that warns of, or denies, an outsider's pod.
func (s Settings) guard(pool *Pool, nodes []string) Policy {
	meta := poolMeta("guard", pool)
	match := matching("pods", admissionv1.Create, admissionv1.Update)
	if len(s.ExemptNamespaces) > 0 {
		match.NamespaceSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
			{Key: v1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: sortedSet(s.ExemptNamespaces)},
		}
	}
	var vs variables
	member := vs.define("member", vs.isMember(pool))
	mayTolerate := []string{member}
	for _, other := range pool.SameTaint {
		// Berth gives these pods the toleration, so it can't refuse them for having it.
		if other != pool && other.Enforced() {
			mayTolerate = append(mayTolerate, vs.isMember(other))
		}
	}
	vs.define("mayTolerate", vs.anyOf(mayTolerate...))
	vs.define("mayBorrow", vs.mayBorrow(pool))
	gainsToleration := fmt.Sprintf("(%s &&\n!(request.operation == \"UPDATE\" && %s))", tolerates("object", pool.Taint), tolerates("oldObject", pool.Taint))
	vs.define("gainsToleration", gainsToleration)
	nodeName := vs.define("nodeName", `dyn(object).spec.?nodeName.orValue("")`)

	refusal := func(expression, message string) admissionv1.Validation {
		return admissionv1.Validation{Expression: expression, Message: message + " " + howToJoin(pool), Reason: new(metav1.StatusReasonForbidden)}
	}
	spec := admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: match,
		MatchConditions:  guardConditions(gainsToleration),
		Variables:        vs,
		Validations: []admissionv1.Validation{
			// A pod that is bound to a node outside the pool can never reach it, whatever it tolerates.
			// A copy of a borrower has the toleration that Berth gave it. That earns it nothing, as long as Berth places it.
			refusal(fmt.Sprintf(`!variables.gainsToleration || variables.mayTolerate || (variables.nodeName == "" ?
variables.mayBorrow && dyn(object).spec.?schedulerName.orValue("") == %s :
!variables.namesPoolNode || variables.mayBorrow && %s)`, quote(SchedulerName), bindsPods), fmt.Sprintf(
				"the pod tolerates %s, the taint of dedicated pool %q, and is not a member. Remove or narrow the toleration: one with no key tolerates every taint.",
				pool.Taint.ToString(), pool.Name)),
			refusal(`request.operation != "CREATE" || !variables.namesPoolNode || variables.member`, fmt.Sprintf(
				"the pod's spec.nodeName is a node of dedicated pool %q, and it is not a member. Leave nodeName to the scheduler.", pool.Name)),
		},
		// Under Ignore, a pod that is too large to evaluate would get in.
		FailurePolicy: new(admissionv1.Fail),
	}
	binding := admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny, admissionv1.Audit}}
	expected := denial
	if pool.Object.Spec.Enforcement == v1alpha1.EnforcementWarn {
		binding.ValidationActions[0], expected = admissionv1.Warn, warning
	}
	// The names are left out of the probe's revision, so that a pool stays Enforced while its nodes come and go.
	probe := newProbe(pool, meta.Name, expected, spec.String())
	vs.define("namesPoolNode", vs.oneOf(nodeName, sortedSet(nodes)))
	spec.Variables = vs
	probe.addToValidation(&spec)
	return Policy{
		Definition: &admissionv1.ValidatingAdmissionPolicy{TypeMeta: typeMeta("ValidatingAdmissionPolicy"), ObjectMeta: meta, Spec: spec},
		Bindings:   []Object{&admissionv1.ValidatingAdmissionPolicyBinding{TypeMeta: typeMeta("ValidatingAdmissionPolicyBinding"), ObjectMeta: *meta.DeepCopy(), Spec: binding}},
		Probe:      probe,
	}
}

// guardConditions exempt pods by the requesting user, since anyone can write an owner reference or the mirror annotation.
func guardConditions(gainsToleration string) []admissionv1.MatchCondition {
	return []admissionv1.MatchCondition{
		{Name: "names-a-node-or-gains-the-toleration", Expression: `request.operation == "CREATE" && has(object.spec.nodeName) ||` + "\n" + gainsToleration},
		{Name: "not-from-the-daemonset-controller", Expression: fmt.Sprintf("request.userInfo.username != %s &&\n!(request.userInfo.username == %s && %s)",
			quote(serviceaccount.MakeUsername(metav1.NamespaceSystem, "daemon-set-controller")),
			// Without --use-service-account-credentials, all of Kubernetes' controllers are this one user.
			quote(user.KubeControllerManager), ownedByDaemonSet)},
		{Name: "not-a-mirror-pod", Expression: fmt.Sprintf("!(%s && %s)", fromKubelet, hasMirrorAnnotation)},
	}
}

// tolerates follows the stock scheduler, for which a toleration with no key matches every taint. The numeric
// operators count as Exists.
func tolerates(pod string, taint v1.Taint) string {
	return fmt.Sprintf(`dyn(%s).spec.?tolerations.orValue([]).exists(t,
  t.?key.orValue("") in ["", %s] && t.?effect.orValue("") in ["", %s] &&
  (!(t.?operator.orValue("") in ["", "Equal"]) || t.?value.orValue("") == %s))`, pod, quote(taint.Key), quote(taint.Effect), quote(taint.Value))
}

func howToJoin(pool *Pool) string {
	var entries []string
	for _, member := range pool.Object.Spec.Members {
		entry := "in any namespace"
		if selector := describe(member.NamespaceSelector); selector != "" {
			entry = "in namespaces labelled " + selector
		}
		if selector := describe(member.PodSelector); selector != "" {
			entry = "labelled " + selector + " " + entry
		}
		for i, name := range sortedSet(member.Requests) {
			if i == 0 {
				entry += " that request " + string(name)
			} else {
				entry += " and " + string(name)
			}
		}
		if member.ResourceClaims {
			entry += " with a ResourceClaim"
		}
		entries = append(entries, "pods "+entry)
	}
	edit := "an entry under spec.members (kubectl edit dedicatedpool " + pool.Name + ")."
	if members := strings.Join(entries, ", and "); members != "" && len(members) <= maxHint {
		return "Members are " + members + ". To join, get those labels, or ask an administrator for " + edit
	}
	return "To join, ask an administrator for " + edit
}

// describe returns a selector as kubectl's -l takes it.
func describe(selector *v1alpha1.Selector) string {
	converted := selector.LabelSelector()
	if converted == nil {
		return ""
	}
	// One term at a time, because the library's order is not stable when a key comes twice.
	var terms []string
	if len(converted.MatchLabels) > 0 {
		terms = append(terms, metav1.FormatLabelSelector(&metav1.LabelSelector{MatchLabels: converted.MatchLabels}))
	}
	for i := range converted.MatchExpressions {
		terms = append(terms, metav1.FormatLabelSelector(&metav1.LabelSelector{MatchExpressions: converted.MatchExpressions[i : i+1]}))
	}
	return strings.Join(terms, ",")
}
