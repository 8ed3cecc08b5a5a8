package admission

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// maxExpression is half of the 100,000 characters that CEL parses.
const maxExpression = 50_000

// Expressions that several policies use.
var (
	objectLabels        = "object.metadata.?labels.orValue({})"
	fromKubelet         = quote(user.NodesGroup) + " in request.userInfo.?groups.orValue([])"
	hasMirrorAnnotation = quote(v1.MirrorPodAnnotationKey) + " in object.metadata.?annotations.orValue({})"
	ownedByDaemonSet    = `object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "DaemonSet" && o.?controller.orValue(false))`
)

// quote is the only way that a name, key or value gets into an expression. Go's escapes are all CEL's too.
func quote[T ~string](text T) string {
	return strconv.QuoteToASCII(string(text))
}

func list[T ~string](values []T) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// allOf joins terms, none of which may have || or ?: outside brackets.
func allOf(terms []string) string {
	if len(terms) == 0 {
		return "true"
	}
	return strings.Join(terms, " && ")
}

// anyOf defines a variable that is true if any term is. Where one expression can't hold the terms, each gets a
// variable of its own. Variables are evaluated only when they are read.
func anyOf(name string, terms []string) []admissionv1.Variable {
	if len(terms) == 0 {
		return []admissionv1.Variable{{Name: name, Expression: "false"}}
	}
	if joined := strings.Join(terms, " ||\n"); len(joined) <= maxExpression {
		return []admissionv1.Variable{{Name: name, Expression: joined}}
	}
	var parts []admissionv1.Variable
	var names []string
	for i, term := range terms {
		parts = append(parts, admissionv1.Variable{Name: name + strconv.Itoa(i), Expression: term})
		names = append(names, "variables."+parts[i].Name)
	}
	return append(parts, admissionv1.Variable{Name: name, Expression: strings.Join(names, " || ")})
}

// selects returns the terms that all hold if the selector matches the map that labels evaluates to. The selector
// must be valid.
func selects(selector *v1alpha1.Selector, labels string) []string {
	if selector == nil {
		return nil
	}
	has := func(key string) string { return quote(key) + " in " + labels }
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		terms = append(terms, fmt.Sprintf("%s[?%s] == optional.of(%s)", labels, quote(key), quote(selector.MatchLabels[key])))
	}
	for _, r := range selector.MatchExpressions {
		term := has(r.Key)
		if len(r.Values) > 0 {
			term += fmt.Sprintf(" && %s[%s] in %s", labels, quote(r.Key), list(r.Values))
		}
		if r.Operator == metav1.LabelSelectorOpNotIn || r.Operator == metav1.LabelSelectorOpDoesNotExist {
			term = "!(" + term + ")"
		}
		terms = append(terms, term)
	}
	return terms
}

// membership defines variables.member for a pod. It can't be a match condition, where there is no namespaceObject.
func membership(pool *Pool) []admissionv1.Variable {
	return append([]admissionv1.Variable{
		{Name: "namespaceLabels", Expression: "namespaceObject.metadata.?labels.orValue({})"},
		{Name: "podLabels", Expression: objectLabels},
	}, anyOf("member", memberTerms(pool))...)
}

func memberTerms(pool *Pool) []string {
	var terms []string
	for _, member := range pool.Object.Spec.Members {
		terms = append(terms, allOf(slices.Concat(
			selects(member.NamespaceSelector, "variables.namespaceLabels"), selects(member.PodSelector, "variables.podLabels"))))
	}
	return terms
}

// appendTo returns a patch that adds an entry to a list under spec, which may be absent. Taints and tolerations
// are atomic lists, which an apply configuration can't add to.
func appendTo(field, entry string) string {
	return fmt.Sprintf(`object.spec.?%[1]s.orValue([]).size() == 0
  ? JSONPatch{op: "add", path: "/spec/%[1]s", value: [%[2]s]}
  : JSONPatch{op: "add", path: "/spec/%[1]s/-", value: %[2]s}`, field, entry)
}
