package explain

import (
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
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
