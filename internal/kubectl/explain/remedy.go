package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/text"
)

// Kind names a sort of remedy.
type Kind = plugin.RemedyKind

// The kinds of remedy for the refusals of the in-tree plugins and of admission. Berth's plugins name their own.
const (
	UseScheduler       Kind = "UseScheduler"
	MakeRoom           Kind = "MakeRoom"
	Reschedule         Kind = "Reschedule"
	RemoveGates        Kind = "RemoveGates"
	CorrectSelector    Kind = "CorrectSelector"
	DropSelector       Kind = "DropSelector"
	LabelNode          Kind = "LabelNode"
	CorrectToleration  Kind = "CorrectToleration"
	AddToleration      Kind = "AddToleration"
	Uncordon           Kind = "Uncordon"
	LowerResources     Kind = "LowerResources"
	DropHostPort       Kind = "DropHostPort"
	RelaxAffinity      Kind = "RelaxAffinity"
	RelaxSpread        Kind = "RelaxSpread"
	CorrectTopologyKey Kind = "CorrectTopologyKey"
	CorrectClaim       Kind = "CorrectClaim"
	SetStorageClass    Kind = "SetStorageClass"
	AddNode            Kind = "AddNode"
	HonorTaints        Kind = "HonorTaints"
	CorrectResource    Kind = "CorrectResource"
	CorrectClass       Kind = "CorrectClass"
	ReleaseClaim       Kind = "ReleaseClaim"
	ChangeStrategy     Kind = "ChangeStrategy"
	EvictOldPods       Kind = "EvictOldPods"
	ScaleDown          Kind = "ScaleDown"
	SetPriorityClass   Kind = "SetPriorityClass"
	SetResources       Kind = "SetResources"
	RaiseQuota         Kind = "RaiseQuota"
	SetSecurityContext Kind = "SetSecurityContext"
	DropToleration     Kind = "DropToleration"
)

// remediesOf wraps remedies that are already known.
func remediesOf(remedies ...plugin.Remedy) func() []plugin.Remedy {
	return func() []plugin.Remedy { return remedies }
}

// reasonOf completes a refusal by one of Berth's plugins with the remedies that explain works out for any plugin.
func (t *podDiagnosis) reasonOf(refusal plugin.Refusal, node *v1.Node) Reason {
	taint := refusal.Taint
	if refusal.Text == "" && taint != nil {
		return t.taint(node, *taint)
	}
	// A plugin counts on any guest leaving, but a node that the pod's own siblings have filled stays full.
	filledBySiblings := refusal.Topic != "" && t.hasOnlySiblings(node)
	return Reason{
		Text: refusal.Text, Temporary: refusal.Temporary && !filledBySiblings, topic: refusal.Topic, shortfall: refusal.Shortfall, advice: refusal.Advice,
		duplicate:       taint != nil && !rules.Tolerates(t.pod.Spec.Tolerations, *taint),
		endsWithRollout: refusal.Shrink != nil && refusal.Shrink.Limits && t.hasLargerSibling(node, refusal.Shrink),
		remedies: func() []plugin.Remedy {
			var remedies []plugin.Remedy
			if refusal.Shrink != nil {
				remedies = t.shrink(*refusal.Shrink)
			}
			if taint != nil {
				wrong, typo := t.nearToleration(node, *taint)
				remedies = append(remedies, t.tolerate(node, *taint, wrong, typo != ""))
			}
			return append(remedies, refusal.Remedies...)
		},
	}
}

// advice returns what plugins that let the pod on a node of its own pool know of why that node is full.
func (t *podDiagnosis) advice(info fwk.NodeInfo) []Reason {
	if !t.IsBerth(t.pod.Spec.SchedulerName) {
		return t.adviseBerth(info)
	}
	if plugin.RankingOf(t.diagnosis.State).Tier(info.Node()) != rules.TierOwnPool {
		return nil
	}
	var all []Reason
	for _, explainer := range t.diagnosis.Profile.Explainers {
		for _, refusal := range explainer.Explain(t.Context(), t.ForPlugins(t.kubectl.On), t.diagnosis.State, t.pod, info) {
			if refusal.Reason == "" {
				reason := t.reasonOf(refusal, info.Node())
				reason.Rule, reason.duplicate, reason.advisory = explainer.Name(), true, true
				all = append(all, reason)
			}
		}
	}
	return all
}

// adviseBerth says who has the room of a member that can't reclaim it, because it does not name Berth.
func (t *podDiagnosis) adviseBerth(info fwk.NodeInfo) []Reason {
	own := t.Membership(t.pod).Own
	if t.remediesOnly || !slices.ContainsFunc(own, func(pool *pools.Pool) bool { return pool.Reclaims && pool.Selects(info.Node()) }) {
		return nil
	}
	borrowers := slices.DeleteFunc(t.OrdinaryPods(info), func(pod *v1.Pod) bool {
		return !t.IsBerth(pod.Spec.SchedulerName) || slices.ContainsFunc(t.Membership(pod).Own, func(pool *pools.Pool) bool { return slices.Contains(own, pool) })
	})
	if len(borrowers) == 0 {
		return nil
	}
	return []Reason{{
		Rule: ruleSchedulerName, Temporary: true, topic: "lent", duplicate: true, advisory: true, remedies: remediesOf(t.useScheduler(t.Berth.Name)),
		Text: fmt.Sprintf("is lent to %s; only a member that names Berth takes the room back", text.List(kube.FullNames(borrowers))),
	}}
}

// borrowersInTheWay says who has the room of a member that has spilled, on the first node of its pool that is lent.
func (e *Explainer) borrowersInTheWay(pod *v1.Pod, node *v1.Node) []string {
	if len(e.Membership(pod).Own) == 0 || e.Ranking(pod).Tier(node) == rules.TierOwnPool {
		return nil
	}
	t := e.diagnose(e.NextPod(pod))
	for _, info := range e.Nodes() {
		if advice := t.advice(info); len(advice) > 0 && len(t.diagnosis.Refusals(info)) > 0 {
			hint := fmt.Sprintf("In its pool, %s %s.", info.Node().Name, advice[0].Text)
			for _, remedy := range advice[0].remedies() {
				hint += " You could " + remedy.Summary + "."
			}
			return []string{hint}
		}
	}
	return nil
}
