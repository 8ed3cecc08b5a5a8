package explain

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
)

// These bound the search, so that its cost does not grow with the cluster.
const (
	maxSteps      = 4
	maxTargets    = 12
	maxTrials     = 40 // for each target
	maxCandidates = 10
	maxSearches   = 5 // for each workload
)

// search looks for the steps that open one node or another to a group of like pods.
type search struct {
	*Explainer
	pods   []*v1.Pod
	owner  cluster.Object
	trials int
	found  []candidate
}

// candidate is a list of steps that lets the first pod fit. It has yet to be proved for the whole workload.
type candidate struct {
	steps []plugin.Remedy
	// reserved is set if the steps open a master, a system node or an accelerator node.
	reserved bool
}

func (e *Explainer) newSearch(pods []*v1.Pod) *search {
	return &search{Explainer: e, pods: pods, owner: workload.Owner(e.State, pods[0])}
}

// fixes returns the best fixes that start with the steps in first. If first is nil, groups must hold the nodes' reasons.
func (s *search) fixes(first []plugin.Remedy, groups []NodeGroup) []Fix {
	// A StatefulSet's pods differ by their claims, and are explained one by one.
	if known := s.wholeFixes[s.owner.GetUID()]; len(known) > 0 || s.NoFixes || s.searches[s.owner.GetUID()] == maxSearches {
		return known
	}
	s.searches[s.owner.GetUID()]++

	if first != nil {
		trial := s.Try()
		groups = s.groupNodes([]*v1.Pod{s.sample(first)})
		trial.Undo()
	}
	for _, step := range s.workloadRemedies(groups) {
		s.found = append(s.found, candidate{steps: with(first, step)})
	}
	for _, group := range groups[:min(len(groups), maxTargets)] {
		s.trials = 0
		// A reason that is put right may show a lack of room, so the group's emptiest node stands for it.
		emptiest := slices.MinFunc(group.Names, func(a, b string) int { return cmp.Compare(len(s.Node(a).GetPods()), len(s.Node(b).GetPods())) })
		if target := s.Node(cmp.Or(workload.DaemonNode(s.pods[0]), emptiest)); target != nil {
			s.extend(first, target.Node())
		}
		// An advisory reason's remedies leave the node full, and have the pod make its own room there.
		for _, reason := range slices.DeleteFunc(slices.Clone(group.Reasons), func(r Reason) bool { return !r.advisory }) {
			for _, remedy := range reason.remedies() {
				s.found = append(s.found, candidate{steps: with(first, remedy)})
			}
		}
	}
	slices.SortStableFunc(s.found, func(a, b candidate) int {
		return cmp.Or(compareBools(a.reserved, b.reserved), cmp.Compare(costOf(a.steps), costOf(b.steps)))
	})

	fixes := s.proveAll()
	if first == nil {
		fixes = append(fixes, s.makeRoom()...)
	}
	fixes = s.best(fixes)
	s.wholeFixes[s.owner.GetUID()] = slices.DeleteFunc(slices.Clone(fixes), func(f Fix) bool { return !f.whole })
	return fixes
}

// extend tries each remedy for the first thing that is still in the way on the node. It asks the plugins afresh
// after each step, because one step can remove several reasons, or bring in new ones.
func (s *search) extend(steps []plugin.Remedy, node *v1.Node) {
	s.trials++
	if s.trials > maxTrials {
		return
	}
	trial := s.Try()
	pod := s.sample(steps)
	t := s.diagnose(pod)
	t.owner, t.remediesOnly = s.owner, true
	blockers, reasons := t.blockers(), t.reasons(s.Node(node.Name))
	reasons = slices.DeleteFunc(reasons, func(r Reason) bool { return r.advisory })
	if has(steps, UseScheduler) {
		// The step's caution has said so if that scheduler is not running.
		blockers = slices.DeleteFunc(blockers, func(r Reason) bool { return r.Rule == ruleSchedulerName })
	}
	if len(podEdits(steps)) > 0 {
		reasons = slices.DeleteFunc(reasons, func(r Reason) bool { return r.endsWithRollout })
	}
	var remedies []plugin.Remedy
	if all := slices.Concat(blockers, reasons); len(all) > 0 && all[0].remedies != nil {
		remedies = all[0].remedies()
	}
	reserved := t.isReserved(node, has(steps, LabelNode))
	trial.Undo()

	onlyTypos := !slices.ContainsFunc(steps, func(step plugin.Remedy) bool { return step.Cost > plugin.CostTypo })
	switch {
	case len(blockers) > 0:
	case len(reasons) == 0 && len(steps) > 0:
		s.found = append(s.found, candidate{steps, reserved && !onlyTypos})
	case onlyTypos && workload.DaemonNode(pod) == "":
		s.found = append(s.found, candidate{with(steps, s.addNodesLike(node, 1)), reserved && !s.ControlPlane.Has(node)})
	}
	for _, remedy := range remedies {
		again := slices.ContainsFunc(steps, func(step plugin.Remedy) bool { return step.Summary == remedy.Summary })
		if next := with(steps, remedy); !again && len(next) <= maxSteps {
			s.extend(next, node)
		}
	}
}

// with returns the steps and one more, which takes the place of any that it supersedes.
func with(steps []plugin.Remedy, step plugin.Remedy) []plugin.Remedy {
	return append(slices.DeleteFunc(slices.Clone(steps), func(earlier plugin.Remedy) bool {
		return earlier.Key() == step.Key() || (earlier.Kind == UseScheduler && step.Kind == UseScheduler)
	}), step)
}

// sample makes the steps in memory, and returns the first pod as it would be made again.
func (s *search) sample(steps []plugin.Remedy) *v1.Pod {
	s.changeCluster(steps)
	return rollout.Sample(s.Scheduler, s.plan(steps))
}

// changeCluster makes the steps that are not about the workload.
func (s *search) changeCluster(steps []plugin.Remedy) {
	for _, step := range steps {
		if step.NodeLike != nil {
			s.addNodes(step.NodeLike, step.Nodes)
		}
		if step.Object == nil || s.editsOwner(step) {
			continue
		}
		edited := workload.Changed(s.State.Find(step.Object), step.EditObject)
		if claim, isClaim := edited.(*v1.PersistentVolumeClaim); isClaim && claim.Spec.VolumeName == "" {
			s.Claim(claim)
		} else {
			s.Put(edited)
		}
	}
}

func (s *search) editsOwner(step plugin.Remedy) bool {
	return step.Object != nil && step.Object.GetUID() == s.owner.GetUID()
}

// plan returns the steps that are about the workload.
func (s *search) plan(steps []plugin.Remedy) rollout.Plan {
	plan := rollout.Plan{
		Owner: s.owner, Pods: s.pods, Edits: podEdits(steps), EvictOld: has(steps, EvictOldPods), Preempt: has(steps, SetPriorityClass),
	}
	// A gate is meant to come off each pod, and to stay in its template.
	plan.InPlace = len(plan.Edits) == 1 && has(steps, RemoveGates)
	for _, step := range steps {
		if s.editsOwner(step) {
			plan.OwnerEdits = append(plan.OwnerEdits, step.EditObject)
		}
	}
	return plan
}

func has(steps []plugin.Remedy, kind Kind) bool {
	return slices.ContainsFunc(steps, func(step plugin.Remedy) bool { return step.Kind == kind })
}

func podEdits(steps []plugin.Remedy) []workload.PodEdit {
	var edits []workload.PodEdit
	for _, step := range steps {
		if step.EditPod != nil {
			edits = append(edits, step.EditPod)
		}
	}
	return edits
}

func costOf(steps []plugin.Remedy) float64 {
	var total float64
	for _, step := range steps {
		total += step.Cost
	}
	return total
}

// compareBools puts false first.
func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
