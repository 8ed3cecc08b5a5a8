// Package audit finds what Berth's rules would not have allowed: the work of other schedulers, installers and time.
package audit

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Finding is one thing that is wrong, and its fix.
type Finding struct {
	Check string `json:"check"`
	// Objects is what it is about, such as node/master-1.
	Objects []string `json:"objects"`
	Text    string   `json:"text"`
	// Fix says what to do. Changes is the part of it that kubectl can do.
	Fix      string       `json:"fix"`
	Cautions text.Notes   `json:"cautions,omitempty"`
	Changes  []fix.Change `json:"changes,omitempty"`
}

// Run returns what the plugins find, worst first.
func Run(s *simulator.Scheduler, kubectl fix.Kubectl) []Finding {
	return Only(s, kubectl, func(plugin.Finding) bool { return true })
}

// Find returns the findings that wanted accepts, worst first, and works out no fix.
func Find(s *simulator.Scheduler, kubectl fix.Kubectl, wanted func(plugin.Finding) bool) []plugin.Finding {
	found := auditOptIn(s)
	for _, auditor := range plugin.All[plugin.Auditor](s.Berth.Framework()) {
		found = append(found, auditor.Audit(s.Context(), s.ForPlugins(kubectl.On))...)
	}
	found = withoutHarmless(s, slices.DeleteFunc(found, func(f plugin.Finding) bool { return !wanted(f) }))
	// The findings on pools keep their order, in which a node's taint comes before the move of its outsiders.
	slices.SortStableFunc(found, func(a, b plugin.Finding) int {
		return cmp.Compare(min(a.Severity, plugin.BreachesPool), min(b.Severity, plugin.BreachesPool))
	})
	return found
}

// Only is Run for the findings that wanted accepts.
func Only(s *simulator.Scheduler, kubectl fix.Kubectl, wanted func(plugin.Finding) bool) []Finding {
	found := Find(s, kubectl, wanted)
	// Each fix is made in memory and left there, so that no two are promised the same room.
	a := &auditor{Scheduler: s, kubectl: kubectl, berthRuns: s.BerthRuns(), tolerated: sets.New[types.UID]()}
	defer s.Try().Undo()
	findings := make([]Finding, len(found))
	for i, from := range found {
		f := &findings[i]
		*f = Finding{Check: from.Check, Objects: append([]string{}, text.Map(from.Objects, cluster.Ref)...), Text: from.Text, Fix: from.Fix, Cautions: from.Cautions}
		if from.Edit != nil {
			a.edit(f, from.Objects[0], from.Edit)
		} else if len(from.Move) > 0 {
			a.move(f, from.Move)
		}
	}
	return findings
}

// withoutHarmless drops what only another scheduler could exploit, if the cluster is known to have none.
func withoutHarmless(s *simulator.Scheduler, found []plugin.Finding) []plugin.Finding {
	foreign := func(pod *v1.Pod) bool { return !s.IsBerth(pod.Spec.SchedulerName) }
	if !s.State.Berth.OnlyScheduler || s.State.Hides("pods") || len(cluster.Where(s.State, foreign)) > 0 {
		return found
	}
	checks := sets.New[string]()
	found = slices.DeleteFunc(found, func(f plugin.Finding) bool {
		if f.OtherSchedulers {
			checks.Insert(f.Check)
		}
		return f.OtherSchedulers
	})
	if len(checks) > 0 {
		s.State.Notef("Berth is the only scheduler, so findings that matter only beside another are left out: %s", text.List(sets.List(checks)))
	}
	return found
}

// auditor turns the plugins' findings into advice that does no harm.
type auditor struct {
	*simulator.Scheduler
	kubectl fix.Kubectl
	// berthRuns is found before any fix is made in memory, since a pod that Berth placed there would pass for a sign of it.
	berthRuns bool
	// tolerated holds the workloads that an earlier finding has given a toleration.
	tolerated sets.Set[types.UID]
}

func (a *auditor) edit(f *Finding, object cluster.Object, edit func(cluster.Object)) {
	before := cmp.Or(a.State.Find(object), object)
	after := workload.Changed(before, edit)
	if node, isNode := after.(*v1.Node); isNode && !a.mayTaint(f, before.(*v1.Node), node) {
		return
	}
	a.patch(f, before, after)
}

func (a *auditor) patch(f *Finding, before, after cluster.Object) {
	change, err := a.kubectl.Patch(before, after)
	if err != nil {
		f.Cautions.Add(err.Error())
		return
	}
	a.Put(after)
	f.Changes = append(f.Changes, change)
	f.Cautions.Add(fix.Ownership(before, after))
}
