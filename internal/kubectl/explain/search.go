package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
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

const (
	maxFixes = 3

	workerRole      = "node-role.kubernetes.io/worker"
	systemPoolTaint = "CriticalAddonsOnly"
)

// best orders fixes, and keeps the few worth reading. Those that place every pod come first, and among them those that
// keep off reserved nodes.
func (s *search) best(fixes []Fix) []Fix {
	slices.SortStableFunc(fixes, func(a, b Fix) int {
		return cmp.Or(compareBools(a.partial(), b.partial()), compareBools(a.reserved, b.reserved), cmp.Compare(a.cost, b.cost))
	})
	var kept []Fix
	for _, f := range fixes {
		if f.partial() {
			f.Summary = fmt.Sprintf("for only %d of the %d pods: %s", f.Placed, f.Tried, f.Summary)
		}
		switch first := fixes[0]; {
		// Beside a small fix, drastic ones are noise.
		case f.cost > first.cost+plugin.CostPolicy, f.reserved && !first.reserved && first.cost <= plugin.CostTypo:
		case f.partial() && !first.partial() && f.cost >= first.cost:
		case slices.ContainsFunc(kept, func(better Fix) bool {
			return f.keys.IsSuperset(better.keys) || (f.partial() && better.keys.Equal(f.keys))
		}):
		case len(kept) < maxFixes:
			kept = append(kept, f)
		case len(kept) == maxFixes && !s.berthSeen() && s.toleratesMaster(f) && !slices.ContainsFunc(kept, s.toleratesMaster):
			// With no Berth, it is the only way onto a control-plane node.
			kept = append(kept, f)
		}
	}
	return kept
}

// berthSeen reports whether the cluster shows that Berth is running. Plain files show nothing, and count as false.
func (e *Explainer) berthSeen() bool {
	return (e.State.Observed || e.State.Berth.Deployment != nil) && e.BerthRuns()
}

func (s *search) toleratesMaster(f Fix) bool {
	return f.reserved && !slices.Contains(f.Kinds, UseScheduler) && slices.ContainsFunc(s.ControlPlane.Taints, func(key string) bool {
		return f.keys.Has(plugin.Remedy{Kind: AddToleration, Subject: key + ":" + string(v1.TaintEffectNoSchedule)}.Key())
	})
}

var acceleratorName = regexp.MustCompile(`(?i)gpu|nvidia|\btpu\b|neuron|gaudi|accelerator`)

// HasAccelerator reports whether the node has a GPU or the like.
func HasAccelerator(node *v1.Node) bool {
	for name, quantity := range node.Status.Allocatable {
		if !quantity.IsZero() && acceleratorName.MatchString(string(name)) {
			return true
		}
	}
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return acceleratorName.MatchString(taint.Key + "=" + taint.Value) })
}

// UsesAccelerator reports whether the pod asks for a GPU or the like, or claims any device.
func UsesAccelerator(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pools.RequestedNames(pod), func(name v1.ResourceName) bool { return acceleratorName.MatchString(string(name)) })
}

// isKept reports whether a node is for the control plane, for system add-ons, or for accelerators that the pod has no use for.
func (t *podDiagnosis) isKept(node *v1.Node, accelerated bool) bool {
	if _, alsoWorker := node.Labels[workerRole]; t.ControlPlane.Has(node) && !alsoWorker {
		return true
	}
	return node.Labels["kubernetes.azure.com/mode"] == "system" || (!accelerated && HasAccelerator(node)) ||
		slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == systemPoolTaint })
}

// isReserved reports whether a node is kept for other pods, where the pod's own selector would settle for one that is not.
// relabelled is set if the selector matches the node only by a label that a fix adds.
func (t *podDiagnosis) isReserved(node *v1.Node, relabelled bool) bool {
	accelerated := UsesAccelerator(t.pod)
	if workload.DaemonNode(t.pod) != "" || !t.isKept(node, accelerated) {
		return false
	}
	required := nodeaffinity.GetRequiredNodeAffinity(t.pod)
	return slices.ContainsFunc(t.nodes, func(other *v1.Node) bool {
		allowed, _ := required.Match(other) // An invalid term matches nothing.
		return (allowed || relabelled) && !t.isKept(other, accelerated)
	})
}

// maxRoomPods is how many of a workload's pods room is looked for.
const maxRoomPods = 20

// makeRoom returns the fix that moves other pods out of the way, if there is one. It takes a service down only if it must.
func (s *search) makeRoom() []Fix {
	if slices.Contains(s.Without, MakeRoom) || s.Unserved(s.pods[0]) != "" {
		return nil
	}
	pods := s.pods[:min(len(s.pods), maxRoomPods)]
	for _, options := range []rebalance.Options{{}, {Downtime: true}} {
		trial := s.Try()
		plan := rebalance.RoomFor(s.Scheduler, pods, options)
		started := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return !s.Starts(pod) })
		if trial.Undo(); len(plan.Moves) > 0 {
			return []Fix{s.roomFix(plan.Moves, len(started), len(pods))}
		} else if len(plan.Hints) == 0 {
			break
		}
	}
	return nil
}

func (s *search) roomFix(moves []rebalance.Move, placed, tried int) Fix {
	f := Fix{
		Kinds: []Kind{MakeRoom}, Node: moves[0].From, Placed: placed, Tried: tried, Truncated: tried < len(s.pods),
		cost: plugin.CostSmall, keys: sets.New(string(MakeRoom)),
	}
	var steps, flags []string
	for _, move := range moves {
		steps = append(steps, fmt.Sprintf("%s/%s from %s to %s", move.Namespace, move.Name, move.From, move.To))
		if move.Down {
			f.cost, flags = plugin.CostGiveUp, []string{"--allow-downtime"}
			f.Cautions.Add(fmt.Sprintf("%s/%s is down while it moves", move.Namespace, move.Name))
		}
	}
	f.Summary = "make room, by moving " + text.List(steps)
	f.Changes = []fix.Change{s.kubectl.MakeRoom(s.owner, flags...)}
	return f
}
