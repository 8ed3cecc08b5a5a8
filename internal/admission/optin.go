package admission

import (
	"cmp"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/version"

	"berth.dev/berth/internal/rules"
)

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
