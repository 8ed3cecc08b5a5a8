package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const (
	// ruleSchedulerName is the one rule that is no plugin's.
	ruleSchedulerName = "SchedulerName"
	ruleGates         = names.SchedulingGates

	alphaPrefix = "scheduler.alpha.kubernetes.io/"
)

// blockers returns what is in the pod's way whatever the node.
func (t *podDiagnosis) blockers() []Reason {
	all := slices.Clone(t.typos())
	if refusal := workload.RefusalOf(t.pod); refusal != nil {
		all = append(all, t.refused(refusal))
	}
	if why := t.Unserved(t.pod); why != "" {
		all = append(all, t.unserved(why))
	}
	// Several plugins report the same bad claim.
	addNew := func(reasons []Reason) {
		for _, reason := range reasons {
			if !slices.ContainsFunc(all, func(known Reason) bool { return known.Text == reason.Text }) {
				all = append(all, reason)
			}
		}
	}
	for _, status := range t.diagnosis.Blockers {
		var reasons []Reason
		switch status.Plugin() {
		case names.SchedulingGates:
			reasons = t.gates()
		case names.VolumeBinding, names.VolumeRestrictions, names.VolumeZone, names.NodeVolumeLimits:
			reasons = t.claims()
		case names.DynamicResources:
			reasons = t.deviceClaims()
		case names.NodeAffinity:
			reasons = []Reason{{Text: "its node affinity names no node that every term allows"}}
		}
		// Validation has said what is wrong with a rule that a plugin can't parse.
		if len(reasons) > 0 || workload.RefusalOf(t.pod) == nil {
			addNew(withRule(status, reasons))
		}
	}
	addNew(t.unbindableClaims(t.pod))
	return append(all, t.staleClaims()...)
}

func (t *podDiagnosis) unserved(why string) Reason {
	name := t.pod.Spec.SchedulerName
	reason := Reason{Rule: ruleSchedulerName, Text: why}
	if why == t.StockStopped {
		reason.advice = "See why kube-scheduler has stopped, on a control-plane node: its pod's log, or that of the service which runs it."
		return reason
	}
	known := append([]string{v1.DefaultSchedulerName}, t.ProfileNames()...)
	meant, misspelt := text.NearMiss(name, known)
	if t.IsBerth(name) {
		known, misspelt = known[:1], false
		reason.advice = "Start or install Berth, and the pod needs no change of scheduler."
	} else if misspelt {
		reason.Text += fmt.Sprintf("; did you mean %s?", meant)
	}
	reason.remedies = func() []plugin.Remedy {
		return text.Map(known, func(name string) plugin.Remedy {
			use := t.useScheduler(name)
			if misspelt && name == meant {
				use.Cost = plugin.CostTypo
			}
			return use
		})
	}
	return reason
}

func (t *podDiagnosis) useScheduler(name string) plugin.Remedy {
	use := plugin.Remedy{Kind: UseScheduler, Subject: name, Cost: plugin.CostSmall, Summary: "set schedulerName: " + name, EditPod: workload.UseScheduler(name)}
	if t.IsBerth(name) && t.Unserved(&v1.Pod{Spec: v1.PodSpec{SchedulerName: name}}) != "" {
		use.Cost, use.Caution = plugin.CostPolicy+plugin.CostTypo/2, "this needs Berth, which was not seen running in this cluster"
	}
	return use
}

func (t *podDiagnosis) gates() []Reason {
	gates := text.List(text.Map(t.pod.Spec.SchedulingGates, func(gate v1.PodSchedulingGate) string { return gate.Name }))
	return []Reason{{
		Text: "held by scheduling gate " + gates, Temporary: true,
		remedies: remediesOf(plugin.Remedy{
			Kind: RemoveGates, Cost: plugin.CostTypo, Summary: "remove scheduling gate " + gates,
			Caution: "whatever set the gate normally removes it, and may be waiting for quota or approval",
			EditPod: func(p *v1.PodTemplateSpec) { p.Spec.SchedulingGates = nil },
		}),
	}}
}

// successors are the fields that took over from the alpha annotations.
var successors = map[string]string{
	"affinity":     "spec.affinity",
	"tolerations":  "spec.tolerations",
	"name":         "spec.schedulerName",
	"critical-pod": "spec.priorityClassName",
}

// hints returns what looks wrong in a pod but refuses no node.
func (e *Explainer) hints(pod *v1.Pod) []string {
	var hints []string
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		if name, alpha := strings.CutPrefix(key, alphaPrefix); alpha {
			hint := fmt.Sprintf("Nothing reads the pod's annotation %s any more", key)
			if field := successors[name]; field != "" {
				hint += ": use " + field
			}
			hints = append(hints, hint+".")
		}
	}
	if name := pod.Spec.SchedulerName; name != v1.DefaultSchedulerName && !e.IsBerth(name) {
		hints = append(hints, fmt.Sprintf("The rules of scheduler %q are unknown, so these are kube-scheduler's answers.", name))
	}
	return hints
}

// lastRefusal returns what the running scheduler wrote on a pod that it could not place.
func lastRefusal(pod *v1.Pod) string {
	if _, condition := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); condition != nil && condition.Status == v1.ConditionFalse {
		return condition.Message
	}
	return ""
}
