package admission

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// ScheduleLabel opts a namespace's new pods in to Berth with "true", and one pod out again with "false".
	ScheduleLabel = "berth.dev/schedule"

	schedulerName = "berth"
)

// taint is the policy that taints a node, and records that it did, in the write that puts the node in the pool.
func (s Settings) taint(pool *Pool) Policy {
	key, effect, entry := quote(pool.Taint.Key), quote(pool.Taint.Effect), quote(pool.Taint.ToString())
	return mutation{
		meta:  poolMeta("taint", pool),
		match: matching("nodes", admissionv1.Create, admissionv1.Update),
		conditions: []admissionv1.MatchCondition{
			// NodeRestriction refuses a kubelet's update that changes a taint, even if a policy made the change.
			{Name: "not-a-kubelet-update", Expression: fmt.Sprintf(`request.operation == "CREATE" || !(%s)`, fromKubelet)},
			// An objectSelector also matches the old object, and would taint a node that is leaving the pool.
			{Name: "in-the-pool", Expression: allOf(selects(&pool.Object.Spec.NodeSelector, objectLabels))},
			{Name: "not-control-plane", Expression: fmt.Sprintf("!%s.exists(key, key in %s)", list(sortedSet(s.ControlPlaneLabels)), objectLabels)},
			// A second taint with this key and effect would make the node invalid, whatever its value.
			{Name: "taint-key-is-free", Expression: fmt.Sprintf("!object.spec.?taints.orValue([]).exists(t, t.key == %s && t.effect == %s)", key, effect)},
		},
		variables: []admissionv1.Variable{
			{Name: "annotations", Expression: "object.metadata.?annotations.orValue({})"},
			{Name: "record", Expression: fmt.Sprintf(`(variables.annotations[?%[1]s].orValue("").split(",").filter(t, t != "" && t != %[2]s) + [%[2]s]).join(",")`,
				quote(RecordAnnotation), entry)},
		},
		patch: fmt.Sprintf(`[%s,
variables.annotations.size() == 0
  ? JSONPatch{op: "add", path: "/metadata/annotations", value: {%s: variables.record}}
  : JSONPatch{op: "add", path: %s, value: variables.record}]`,
			appendTo("taints", fmt.Sprintf(`{"key": %s, "value": %s, "effect": %s}`, key, quote(pool.Taint.Value), effect)),
			quote(RecordAnnotation), quote("/metadata/annotations/"+strings.ReplaceAll(RecordAnnotation, "/", "~1"))),
	}.withProbe(pool)
}

// toleration is the policy that lets a member of any scheduler past the pool's taint.
func toleration(pool *Pool) Policy {
	key, value, effect := quote(pool.Taint.Key), quote(pool.Taint.Value), quote(pool.Taint.Effect)
	return mutation{
		meta:  poolMeta("toleration", pool),
		match: matching("pods", admissionv1.Create),
		conditions: []admissionv1.MatchCondition{
			{Name: "not-a-mirror-pod", Expression: "!(" + hasMirrorAnnotation + ")"},
			{Name: "lacks-the-toleration", Expression: fmt.Sprintf(`!object.spec.?tolerations.orValue([]).exists(t,
  t.?key.orValue("") == %s && t.?operator.orValue("") in ["", "Equal"] && t.?value.orValue("") == %s && t.?effect.orValue("") in ["", %s])`, key, value, effect)},
		},
		variables: membership(pool),
		patch: fmt.Sprintf("!variables.member ? [] : [%s]",
			appendTo("tolerations", fmt.Sprintf(`{"key": %s, "operator": "Equal", "value": %s, "effect": %s}`, key, value, effect))),
	}.withProbe(pool)
}

// OptIn returns the mutating policy that sends the new pods of a namespace with ScheduleLabel to Berth.
func OptIn() Policy {
	match := matching("pods", admissionv1.Create)
	match.NamespaceSelector.MatchLabels = map[string]string{ScheduleLabel: "true"}
	match.ObjectSelector.MatchExpressions = []metav1.LabelSelectorRequirement{
		{Key: ScheduleLabel, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"false"}},
		// Berth's own pods can't wait for Berth.
		{Key: "app.kubernetes.io/name", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"berth"}},
	}
	return mutation{
		meta:  metav1.ObjectMeta{Name: "berth-schedule", Labels: map[string]string{RoleLabel: "schedule"}},
		match: match,
		// The pod's own metadata is trusted here: a forged owner only opts the pod out, which a label can do too.
		conditions: []admissionv1.MatchCondition{
			{Name: "default-scheduler", Expression: `object.spec.?schedulerName.orValue("") in ` + list([]string{"", v1.DefaultSchedulerName})},
			{Name: "not-a-daemonset-pod", Expression: "!" + ownedByDaemonSet},
			{Name: "not-a-mirror-pod", Expression: "!(" + hasMirrorAnnotation + ")"},
		},
		patch: fmt.Sprintf(`[JSONPatch{op: "add", path: "/spec/schedulerName", value: %s}]`, quote(schedulerName)),
	}.policy()
}
