package audit

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// auditOptIn finds the namespaces whose opt-in label does not send their pods to Berth.
func auditOptIn(s *simulator.Scheduler) []plugin.Finding {
	// As the only scheduler, Berth has every pod already.
	if s.IsBerth(v1.DefaultSchedulerName) {
		return nil
	}
	var findings []plugin.Finding
	var labelled, uncovered []*v1.Namespace
	for _, namespace := range cluster.All[*v1.Namespace](s.State) {
		switch value, has := namespace.Labels[admission.ScheduleLabel]; {
		case !has, value == "false":
		case value != "true":
			findings = append(findings, optInFinding([]*v1.Namespace{namespace}, plugin.BreaksPolicy,
				fmt.Sprintf("its value is %q", value), `Set the label to "true" or "false"`))
		default:
			labelled = append(labelled, namespace)
			if !admit.HasOptInPolicy(s.State, namespace) {
				uncovered = append(uncovered, namespace)
			}
		}
	}
	if len(labelled) > 0 && !s.IsBerth(admission.SchedulerName) {
		findings = append(findings, optInFinding(labelled, plugin.StrandsPods,
			"the scheduler's config has no profile named "+admission.SchedulerName+", and a pod that is sent there stays Pending",
			"Add that profile, or remove the label"))
	}
	return append(findings, auditMissingPolicy(s.State, uncovered)...)
}

// auditMissingPolicy reports on labelled namespaces for which the state has no policy.
func auditMissingPolicy(state *cluster.State, namespaces []*v1.Namespace) []plugin.Finding {
	why := "the admission policy " + admission.OptInName + " or its binding is missing"
	fix := "Set the chart's controller.managePolicies, or apply what kubectl berth policies prints"
	switch server, err := version.ParseGeneric(state.ServerVersion); {
	case err == nil && !server.AtLeast(admission.MutatingSince):
		why = fmt.Sprintf("it needs a mutating admission policy, and so Kubernetes %s, where this cluster has %s", admission.MutatingSince, state.ServerVersion)
		fix = "Set schedulerName: " + admission.SchedulerName + " in the workloads, or run Berth as the only scheduler"
	case !state.HoldsAll(&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{}):
		// The policy may exist unseen, so only a pod that it would have changed is evidence.
		missed := cluster.Where(state, func(pod *v1.Pod) bool {
			return pod.Spec.SchedulerName == v1.DefaultSchedulerName && rules.DaemonSetRef(pod) == nil && !rules.IsStatic(pod) &&
				admission.SchedulerFor(pod.Spec.SchedulerName, pod.Labels) == admission.SchedulerName
		})
		withMissed := sets.New(text.Map(missed, (*v1.Pod).GetNamespace)...)
		namespaces = slices.DeleteFunc(namespaces, func(namespace *v1.Namespace) bool { return !withMissed.Has(namespace.Name) })
		why = "some pods there name " + v1.DefaultSchedulerName + ", and the admission policy " + admission.OptInName + " was not seen"
		fix += ". If the policy is there, the pods are older than it or the label, and need a restart"
	}
	if len(namespaces) == 0 {
		return nil
	}
	return []plugin.Finding{optInFinding(namespaces, plugin.BreaksPolicy, why, fix)}
}

func optInFinding(namespaces []*v1.Namespace, severity plugin.Severity, why, fix string) plugin.Finding {
	return plugin.Finding{
		Check: "OptInIgnored", Severity: severity, Fix: fix, Objects: text.Map(namespaces, func(n *v1.Namespace) kube.Object { return n }),
		Text: fmt.Sprintf("the label %s does not opt %s in to Berth: %s", admission.ScheduleLabel, text.List(kube.Names(namespaces)), why),
	}
}
