package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// These bound the search, so that its cost does not grow with the cluster.
const (
	maxSteps      = 4
	maxTargets    = 12
	maxTrials     = 40 // for each target
	maxCandidates = 10
	maxFixes      = 3
	maxProved     = 50 // replicas
)

// Fix is a set of changes with which the scheduler placed the pod.
type Fix struct {
	Kinds   []Kind `json:"kinds"`
	Summary string `json:"summary"`
	// Node is where the first pod went.
	Node string `json:"node"`
	// Placed is how many pods found a node, of the Tried that were scheduled again.
	Placed   int          `json:"placed"`
	Tried    int          `json:"tried"`
	Cautions []string     `json:"cautions,omitempty"`
	Changes  []fix.Change `json:"changes,omitempty"`

	cost float64
	keys sets.Set[string]
}

// search looks for the steps that open one node or another to a group of like pods.
type search struct {
	*Explainer
	pods   []*v1.Pod
	owner  cluster.Object
	trials int
	found  [][]plugin.Remedy
}

// fixes returns the cheapest fixes that start with the given steps. groups is the survey, if there are none.
func (e *Explainer) fixes(pods []*v1.Pod, first []plugin.Remedy, groups []NodeGroup) []Fix {
	s := &search{Explainer: e, pods: pods, owner: workload.Owner(e.State, pods[0])}
	if first != nil {
		edited, undo := s.apply(first, 1)
		groups = e.try(edited[0]).survey()
		undo()
	}
	for _, group := range groups[:min(len(groups), maxTargets)] {
		s.trials = 0
		s.extend(first, group.Names[0])
		s.found = append(s.found, append(slices.Clone(first), e.addNodeLike(e.Node(group.Names[0]).Node())))
	}
	slices.SortStableFunc(s.found, func(a, b []plugin.Remedy) int { return cmp.Compare(costOf(a), costOf(b)) })

	var proved []Fix
	for _, steps := range s.found {
		keys := sets.New[string]()
		for _, step := range steps {
			keys.Insert(step.Key())
		}
		// What holds all of a cheaper fix is not among the smallest.
		if len(proved) == maxCandidates || slices.ContainsFunc(proved, func(f Fix) bool { return keys.IsSuperset(f.keys) }) {
			continue
		}
		if f, works := s.prove(steps); works {
			f.keys = keys
			proved = append(proved, f)
		}
	}
	slices.SortStableFunc(proved, func(a, b Fix) int { return cmp.Compare(a.cost, b.cost) })
	// Beside a small fix, drastic ones are noise.
	proved = slices.DeleteFunc(slices.Clone(proved), func(f Fix) bool { return f.cost > proved[0].cost+plugin.CostPolicy })
	return proved[:min(len(proved), maxFixes)]
}

// extend tries each remedy for the first thing that is still in the way on the node. It asks the plugins afresh
// after each step, because one step can remove several reasons, or bring in new ones.
func (s *search) extend(steps []plugin.Remedy, node string) {
	s.trials++
	if s.trials > maxTrials {
		return
	}
	edited, undo := s.apply(steps, 1)
	t := s.try(edited[0])
	t.owner = s.owner
	reasons := slices.Concat(t.blockers(), t.reasons(s.Node(node)))
	var remedies []plugin.Remedy
	if len(reasons) > 0 && reasons[0].remedies != nil {
		remedies = reasons[0].remedies()
	}
	undo()

	if len(reasons) == 0 && len(steps) > 0 {
		s.found = append(s.found, steps)
	}
	for _, remedy := range remedies {
		next := append(slices.DeleteFunc(slices.Clone(steps), func(earlier plugin.Remedy) bool {
			return earlier.Key() == remedy.Key() || (earlier.Kind == UseScheduler && remedy.Kind == UseScheduler)
		}), remedy)
		if len(next) <= maxSteps {
			s.extend(next, node)
		}
	}
}

// apply makes the steps in memory, and returns up to count of the pods as they would be made again.
func (s *search) apply(steps []plugin.Remedy, count int) ([]*v1.Pod, offline.Undo) {
	undo := offline.Nothing
	for _, step := range steps {
		switch {
		case step.NewNode != nil:
			undo = undo.Then(s.Put(step.NewNode))
		case step.Object != nil:
			undo = undo.Then(s.Put(editedBy(step, s.State.Find(step.Object))))
		}
	}
	pods := make([]*v1.Pod, min(count, len(s.pods)))
	for i := range pods {
		pods[i] = fix.Edited(workload.Replacement(s.pods[i]), podEdits(steps)...)
		switch {
		case s.pods[i].Spec.NodeName != "":
			undo = undo.Then(s.Put(pods[i]))
		case len(podEdits(steps)) == 0:
			pods[i] = s.pods[i] // It stays, with what its status shows of its scheduler.
		}
	}
	return pods, undo
}

func editedBy(s plugin.Remedy, object cluster.Object) cluster.Object {
	object = object.DeepCopyObject().(cluster.Object)
	s.EditObject(object)
	return object
}

// prove schedules the pods from the start, with the steps applied and without preemption.
func (s *search) prove(steps []plugin.Remedy) (Fix, bool) {
	pods, undo := s.apply(steps, maxProved)
	f := Fix{Tried: len(pods), cost: costOf(steps)}
	served := s.Unserved(pods[0]) == ""
	for _, pod := range pods {
		node, unplace := s.Place(pod)
		undo = undo.Then(unplace)
		if node == "" {
			break
		}
		f.Node, f.Placed = cmp.Or(f.Node, node), f.Placed+1
	}
	undo()
	if f.Placed == 0 || (!served && !usesScheduler(steps)) {
		return Fix{}, false
	}
	if f.Placed < f.Tried {
		f.cost += plugin.CostSmall
	}

	var summaries []string
	for _, step := range steps {
		f.Kinds, summaries = append(f.Kinds, step.Kind), append(summaries, step.Summary)
		if step.Caution != "" && !slices.Contains(f.Cautions, step.Caution) {
			f.Cautions = append(f.Cautions, step.Caution)
		}
	}
	f.Summary = strings.Join(summaries, "; and ")
	if len(steps) > 1 {
		f.Summary = fmt.Sprintf("make %d changes together: %s", len(steps), f.Summary)
	}
	return f, s.write(&f, steps)
}

func usesScheduler(steps []plugin.Remedy) bool {
	return slices.ContainsFunc(steps, func(s plugin.Remedy) bool { return s.Kind == UseScheduler })
}

// write adds the changes that make the steps, and reports whether there are such changes.
func (s *search) write(f *Fix, steps []plugin.Remedy) bool {
	for _, step := range steps {
		if step.Object == nil {
			continue
		}
		before, change := s.State.Find(step.Object), s.kubectl.Patch
		if step.Recreate {
			change = s.kubectl.Recreate
		}
		made, err := change(before, editedBy(step, before))
		if err != nil {
			return false
		}
		f.Changes = append(f.Changes, made)
	}

	edits := podEdits(steps)
	switch {
	case len(edits) == 0 && s.pods[0].Spec.NodeName == "":
		return true
	case len(edits) == 1 && slices.Contains(f.Kinds, RemoveGates):
		// A gate is meant to come off each pod, and to stay in its template.
		for _, pod := range s.pods[:f.Tried] {
			made, err := s.kubectl.Patch(pod, fix.Edited(pod, edits...))
			if err != nil {
				return false
			}
			f.Changes = append(f.Changes, made)
		}
		return true
	case slices.ContainsFunc(edits, func(edit fix.PodEdit) bool { return !edit.Alters(s.owner) }):
		// What admission added to the pod is not in its template, and would be added again.
		return false
	}
	changes, cautions, err := s.kubectl.Replace(s.owner, s.pods, edits...)
	f.Changes, f.Cautions = append(f.Changes, changes...), append(f.Cautions, cautions...)
	return err == nil
}

func podEdits(steps []plugin.Remedy) []fix.PodEdit {
	var edits []fix.PodEdit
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

// addNodeLike is the step that adds an empty, healthy worker with the size and labels of a node.
func (e *Explainer) addNodeLike(node *v1.Node) plugin.Remedy {
	added := &v1.Node{Status: v1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable, DeclaredFeatures: node.Status.DeclaredFeatures}}
	added.Name = "new-node"
	for e.Node(added.Name) != nil {
		added.Name += "-2"
	}
	added.Labels = map[string]string{}
	maps.Copy(added.Labels, node.Labels)
	added.Labels[v1.LabelHostname] = added.Name
	cluster.MarkDraft(added)

	summary := "add a node like " + node.Name
	added.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return isConditionTaint(taint) || e.ControlPlane.Lifts(node, &taint) })
	if e.ControlPlane.Has(node) {
		e.ControlPlane.Unlabel(added)
		summary = "add a worker the size of " + node.Name
	}
	if pools := e.Pools.PoolsOf(added).Names(); len(pools) > 0 {
		summary += " to pool " + text.List(pools)
	}
	return plugin.Remedy{Kind: AddNode, Cost: plugin.CostMoney, Summary: summary, NewNode: added}
}
