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
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"berth.dev/berth/internal/rules"
)

// taint is the policy that taints a node, and records that it did, in the write that puts the node in the pool.
func (s Settings) taint(pool *Pool) Policy {
	key, effect, entry := quote(pool.Taint.Key), quote(pool.Taint.Effect), quote(pool.Taint.ToString())
	// An objectSelector also matches the old object, and would taint a node that is leaving the pool.
	inPool := func(vs *variables) string { return vs.selects(&pool.Object.Spec.NodeSelector, objectLabels) }
	m := mutation{
		meta:  poolMeta("taint", pool),
		match: matching("nodes", admissionv1.Create, admissionv1.Update),
		conditions: []admissionv1.MatchCondition{
			// NodeRestriction refuses a kubelet's update that changes a taint, even if a policy made the change.
			{Name: "not-a-kubelet-update", Expression: fmt.Sprintf(`request.operation == "CREATE" || !(%s)`, fromKubelet)},
			{Name: "not-control-plane", Expression: "!(" + s.isControlPlane() + ")"},
			// A second taint with this key and effect would make the node invalid, whatever its value.
			{Name: "taint-key-is-free", Expression: fmt.Sprintf("!object.spec.?taints.orValue([]).exists(t, t.key == %s && t.effect == %s)", key, effect)},
		},
		variables: variables{
			{Name: "annotations", Expression: "object.metadata.?annotations.orValue({})"},
			{Name: "record", Expression: fmt.Sprintf(`(variables.annotations[?%[1]s].orValue("").split(",").filter(t, t != "" && t != %[2]s) + [%[2]s]).join(",")`,
				quote(RecordAnnotation), entry)},
		},
		patch: fmt.Sprintf(`!variables.inPool ? [] : [%s,
variables.annotations.size() == 0
  ? JSONPatch{op: "add", path: "/metadata/annotations", value: {%s: variables.record}}
  : JSONPatch{op: "add", path: %s, value: variables.record}]`,
			appendTo("taints", fmt.Sprintf(`{"key": %s, "value": %s, "effect": %s}`, key, quote(pool.Taint.Value), effect)),
			quote(RecordAnnotation), quote("/metadata/annotations/"+strings.ReplaceAll(RecordAnnotation, "/", "~1"))),
	}
	m.narrow("in-the-pool", inPool)
	m.variables.define("inPool", inPool(&m.variables))
	return m.withProbe(pool)
}

// toleration is the policy that lets a member of any scheduler past the pool's taint.
//
// Once a mutating policy matches a pod, the server encodes, patches and decodes the pod even if the patch is empty.
// So the bindings and match conditions rule out other pods first, and the patch makes the exact decision.
func toleration(pool *Pool) Policy {
	key, value, effect := quote(pool.Taint.Key), quote(pool.Taint.Value), quote(pool.Taint.Effect)
	m := mutation{
		meta:       poolMeta("toleration", pool),
		match:      matching("pods", admissionv1.Create),
		namespaces: memberNamespaces(pool),
		conditions: []admissionv1.MatchCondition{
			{Name: "not-a-mirror-pod", Expression: "!(" + hasMirrorAnnotation + ")"},
			{Name: "lacks-the-toleration", Expression: fmt.Sprintf(`!object.spec.?tolerations.orValue([]).exists(t,
  t.?key.orValue("") == %s && t.?operator.orValue("") in ["", "Equal"] && t.?value.orValue("") == %s && t.?effect.orValue("") in ["", %s])`, key, value, effect)},
		},
	}
	m.narrow("may-be-a-member", func(vs *variables) string {
		var terms []string
		for _, member := range pool.Object.Spec.Members {
			terms = append(terms, vs.podMatches(member))
		}
		return vs.anyOf(terms...)
	})
	m.patch = fmt.Sprintf("!%s ? [] : [%s]", m.variables.define("member", m.variables.isMember(pool)),
		appendTo("tolerations", fmt.Sprintf(`{"key": %s, "operator": "Equal", "value": %s, "effect": %s}`, key, value, effect)))
	return m.withProbe(pool)
}

// narrow puts a match condition first, unless it is so long that it needs variables, which match conditions can't use.
func (m *mutation) narrow(name string, build func(*variables) string) {
	var vs variables
	if expression := build(&vs); len(vs) == 0 && expression != "true" {
		m.conditions = slices.Insert(m.conditions, 0, admissionv1.MatchCondition{Name: name, Expression: expression})
	}
}

// memberNamespaces returns selectors, by binding name, that together match every namespace that can hold members.
func memberNamespaces(pool *Pool) map[string]*metav1.LabelSelector {
	distinct := map[string]*metav1.LabelSelector{}
	for _, member := range pool.Object.Spec.Members {
		selector := member.NamespaceSelector.LabelSelector()
		// The server parses a binding's selector again for every request, so long lists are left to the patch.
		selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
			return len(r.Values) > valuesPerList
		})
		if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
			return nil
		}
		distinct[selector.String()] = selector
	}
	if len(distinct) == 0 {
		return nil
	}
	byName := map[string]*metav1.LabelSelector{}
	for i, key := range slices.Sorted(maps.Keys(distinct)) {
		role := "toleration"
		if i > 0 {
			role += strconv.Itoa(i + 1)
		}
		byName[poolMeta(role, pool).Name] = distinct[key]
	}
	return byName
}

const (
	// ScheduleLabel opts a namespace's new pods in to Berth with "true", and a pod or a namespace out with "false".
	ScheduleLabel = "berth.dev/schedule"
	// OptInName names the policy and the binding for namespaces with ScheduleLabel.
	OptInName = "berth-schedule"
	// OptInAllName names those that the chart makes for scheduleAllNamespaces.
	OptInAllName = "berth-schedule-all"
	// SchedulerName is the profile that both send pods to.
	SchedulerName = "berth"

	appLabel = "app.kubernetes.io/name"
)

// MutatingSince is the first Kubernetes that serves MutatingAdmissionPolicy as v1.
var MutatingSince = version.MajorMinor(1, 36)

// OptIn returns the mutating policy that sends the new pods of a namespace with ScheduleLabel to Berth.
func OptIn() Policy {
	m := schedule()
	m.meta = metav1.ObjectMeta{Name: OptInName, Labels: map[string]string{RoleLabel: "schedule"}}
	m.match.NamespaceSelector.MatchLabels = map[string]string{ScheduleLabel: "true"}
	return m.policy()
}

// OptInAll returns the spec of a policy that does the same in every namespace that its binding selects. Nobody has
// chosen those namespaces, so it leaves alone a pod that maintains its node.
func OptInAll() admissionv1.MutatingAdmissionPolicySpec {
	m := schedule()
	m.conditions = append(m.conditions, admissionv1.MatchCondition{Name: "not-maintaining-its-node", Expression: "!(" + maintainsNode + ")"})
	return m.policy().Definition.(*admissionv1.MutatingAdmissionPolicy).Spec
}

// maintainsNode is rules.MaintainsNode in CEL.
const maintainsNode = `(object.spec.?hostNetwork.orValue(false) || object.spec.?hostPID.orValue(false) || object.spec.?hostIPC.orValue(false) ||
object.spec.?volumes.orValue([]).exists(v, has(v.hostPath)) ||
[object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, list.exists(c, c.?securityContext.?privileged.orValue(false)))) &&
("kubernetes.io/hostname" in object.spec.?nodeSelector.orValue({}) ||
[object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])].exists(terms,
  terms.size() > 0 && terms.all(t, [t.?matchExpressions.orValue([]), t.?matchFields.orValue([])].exists(list, list.exists(r,
    r.key in ["kubernetes.io/hostname", "metadata.name"] && r.operator == "In" && r.?values.orValue([]).size() == 1)))))`

func schedule() mutation {
	match := matching("pods", admissionv1.Create)
	match.ObjectSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
		{Key: ScheduleLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"false"}},
		// Berth's own pods can't wait for Berth.
		{Key: appLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"berth"}},
	}
	return mutation{
		match: match,
		// The pod's own metadata is trusted here: a forged owner only opts the pod out, which a label can do too.
		conditions: []admissionv1.MatchCondition{
			{Name: "default-scheduler", Expression: `object.spec.?schedulerName.orValue("") in ` + list([]string{"", v1.DefaultSchedulerName})},
			{Name: "not-a-daemonset-pod", Expression: "!" + ownedByDaemonSet},
			{Name: "not-a-mirror-pod", Expression: "!(" + hasMirrorAnnotation + ")"},
		},
		patch: fmt.Sprintf(`[JSONPatch{op: "add", path: "/spec/schedulerName", value: %s}]`, quote(SchedulerName)),
	}
}

// Binds reports whether a binding, which may be nil, applies to the namespace.
func Binds(binding *admissionv1.MutatingAdmissionPolicyBinding, namespace *v1.Namespace) bool {
	if binding == nil {
		return false
	}
	match := binding.Spec.MatchResources
	if match == nil || match.NamespaceSelector == nil {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(match.NamespaceSelector)
	return err == nil && selector.Matches(labels.Set(namespace.Labels))
}

// SchedulerFor returns the scheduler of a new pod with this name and these labels, in a namespace that is opted in.
// The pod must be neither a DaemonSet's nor a mirror pod.
func SchedulerFor(schedulerName string, podLabels map[string]string) string {
	name := cmp.Or(schedulerName, v1.DefaultSchedulerName)
	if name == v1.DefaultSchedulerName && podLabels[ScheduleLabel] != "false" && !rules.IsBerthsOwn(podLabels) {
		return SchedulerName
	}
	return name
}
