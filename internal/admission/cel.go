package admission

import (
	"cmp"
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

const (
	// maxExpression is half of the 100,000 characters that CEL parses.
	maxExpression = 50_000
	// valuesPerList keeps a list of the longest node names within maxExpression.
	valuesPerList = 190
)

// Expressions that several policies use.
var (
	objectLabels        = "object.metadata.?labels.orValue({})"
	namespaceLabels     = "namespaceObject.metadata.?labels.orValue({})"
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

// variables collects a policy's variables. Its methods return expressions that are safe to use as operands of && and
// ||, and move parts into variables where one expression would be too long.
type variables []admissionv1.Variable

// define adds a variable, which is evaluated only if it is read, and returns a reference to it.
func (vs *variables) define(name, expression string) string {
	*vs = append(*vs, admissionv1.Variable{Name: name, Expression: expression})
	return "variables." + name
}

func (vs *variables) allOf(terms ...string) string {
	return vs.join(terms, " && ", "true")
}

func (vs *variables) anyOf(terms ...string) string {
	return vs.join(terms, " ||\n", "false")
}

func (vs *variables) join(terms []string, operator, empty string) string {
	if len(terms) < 2 {
		return cmp.Or(strings.Join(terms, ""), empty)
	}
	if joined := strings.Join(terms, operator); len(joined) <= maxExpression {
		return "(" + joined + ")"
	}
	var halves []string
	for half := range slices.Chunk(terms, (len(terms)+1)/2) {
		expression := vs.join(half, operator, empty)
		halves = append(halves, vs.define("part"+strconv.Itoa(len(*vs)), expression))
	}
	return vs.join(halves, operator, empty)
}

// oneOf is true if the operand equals one of the values.
func (vs *variables) oneOf(operand string, values []string) string {
	var terms []string
	for chunk := range slices.Chunk(values, valuesPerList) {
		terms = append(terms, operand+" in "+list(chunk))
	}
	return vs.anyOf(terms...)
}

func hasLabel(labels, key, value string) string {
	return fmt.Sprintf("%s[?%s] == optional.of(%s)", labels, quote(key), quote(value))
}

// selects is true if the selector, which must be valid, matches the map that labels evaluates to.
func (vs *variables) selects(selector *v1alpha1.Selector, labels string) string {
	if selector == nil {
		return "true"
	}
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		terms = append(terms, hasLabel(labels, key, string(selector.MatchLabels[key])))
	}
	for _, r := range selector.LabelSelector().MatchExpressions {
		term := quote(r.Key) + " in " + labels
		if len(r.Values) > 0 {
			term = vs.allOf(term, vs.oneOf(fmt.Sprintf("%s[%s]", labels, quote(r.Key)), r.Values))
		}
		if r.Operator == metav1.LabelSelectorOpNotIn || r.Operator == metav1.LabelSelectorOpDoesNotExist {
			term = "!(" + term + ")"
		}
		terms = append(terms, term)
	}
	return vs.allOf(terms...)
}

// isMember is true of a member's pod. It can't be a match condition, where there is no namespaceObject.
func (vs *variables) isMember(pool *Pool) string {
	var terms []string
	for _, member := range pool.Object.Spec.Members {
		terms = append(terms, vs.allOf(vs.selects(member.NamespaceSelector, namespaceLabels), vs.podMatches(member)))
	}
	return vs.anyOf(terms...)
}

// podMatches is the part of a members entry that depends on the pod alone.
func (vs *variables) podMatches(member v1alpha1.Member) string {
	var terms []string
	if member.PodSelector != nil {
		terms = append(terms, vs.selects(member.PodSelector, objectLabels))
	}
	for _, name := range sortedSet(member.Requests) {
		terms = append(terms, requests(name))
	}
	if member.ResourceClaims {
		terms = append(terms, "dyn(object).spec.?resourceClaims.orValue([]).size() > 0")
	}
	return vs.allOf(terms...)
}

// requests is pools.Requests in CEL. The server writes every zero as "0", so no quantity has to be parsed.
func requests(name v1.ResourceName) string {
	asks := func(holder string) string {
		return fmt.Sprintf(`%[1]s.?resources.?requests[?%[2]s].or(%[1]s.?resources.?limits[?%[2]s]).orValue("0") != "0"`, holder, quote(name))
	}
	return fmt.Sprintf(`(dyn(object).spec.?containers.orValue([]).exists(c, %[1]s) ||
dyn(object).spec.?initContainers.orValue([]).exists(c, %[1]s) ||
%[2]s)`, asks("c"), asks("dyn(object).spec"))
}

// appendTo returns a patch that adds an entry to a list under spec, which may be absent. Taints and tolerations
// are atomic lists, which an apply configuration can't add to.
func appendTo(field, entry string) string {
	return fmt.Sprintf(`object.spec.?%[1]s.orValue([]).size() == 0
  ? JSONPatch{op: "add", path: "/spec/%[1]s", value: [%[2]s]}
  : JSONPatch{op: "add", path: "/spec/%[1]s/-", value: %[2]s}`, field, entry)
}
