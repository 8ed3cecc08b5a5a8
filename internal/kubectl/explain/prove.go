package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/rollout"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// maxRounds is how many times a fix that places only some of the pods is added to.
const maxRounds = 4

// Fix is a set of changes that the API server would accept, and with which the workload's rollout placed its pods.
type Fix struct {
	Kinds   []Kind `json:"kinds"`
	Summary string `json:"summary"`
	// Node is where the first pod went.
	Node string `json:"node"`
	// Placed is how many pods found a node, of the Tried that needed one.
	Placed int `json:"placed"`
	Tried  int `json:"tried"`
	// Truncated is set if the workload has more pods, which were not followed.
	Truncated bool         `json:"truncated,omitempty"`
	Cautions  text.Notes   `json:"cautions,omitempty"`
	Changes   []fix.Change `json:"changes,omitempty"`

	cost     float64
	keys     sets.Set[string]
	reserved bool
	// whole is set if it leaves none of the workload's pods waiting.
	whole bool
}

func (f Fix) partial() bool { return f.Placed < f.Tried }

// proof is a rollout with some steps applied.
type proof struct {
	*rollout.Result
	steps  []plugin.Remedy
	served bool
	// further holds steps that may place more of the pods.
	further []plugin.Remedy
}

func (p *proof) gain() int { return p.Placed - p.Lost }

func keysOf(steps []plugin.Remedy) sets.Set[string] {
	return sets.New(text.Map(steps, plugin.Remedy.Key)...)
}

// proveAll returns the candidates that work.
func (s *search) proveAll() []Fix {
	var proved []Fix
	tried := sets.New[string]()
	// A candidate that contains a cheaper fix that works is needless.
	redundant := func(keys sets.Set[string]) bool {
		return slices.ContainsFunc(proved, func(f Fix) bool { return !f.partial() && keys.IsSuperset(f.keys) })
	}
	for _, c := range s.found {
		if len(proved) == maxCandidates || tried.Has(summarize(c.steps)) || redundant(keysOf(c.steps)) {
			continue
		}
		tried.Insert(summarize(c.steps))
		p := s.trim(s.complete(s.roll(c.steps)))
		if tried.Has(summarize(p.steps)) && summarize(p.steps) != summarize(c.steps) {
			continue
		}
		tried.Insert(summarize(p.steps))
		if f, works := s.fixOf(p); works && !redundant(f.keys) {
			f.reserved = c.reserved
			proved = append(proved, f)
		}
	}
	return proved
}

// roll makes the steps in memory, and follows the workload's rollout to its end.
func (s *search) roll(steps []plugin.Remedy) *proof {
	// Asked afterwards, a pod that the rollout has placed would pass for a sign of its scheduler.
	wasServed := s.Unserved(s.pods[0]) == ""
	defer s.Try().Undo()
	s.changeCluster(steps)
	result := rollout.Run(s.Scheduler, s.plan(steps))
	p := &proof{Result: result, steps: steps}
	p.served = wasServed || has(steps, UseScheduler) || result.First == nil || result.First.Spec.SchedulerName != s.pods[0].Spec.SchedulerName
	if !p.Finished() {
		p.further = s.further(p)
	}
	return p
}

// further returns steps that may unblock a stalled rollout: removing its old pods, or more of what has helped so far.
func (s *search) further(p *proof) []plugin.Remedy {
	var steps []plugin.Remedy
	if p.OldLeft > 0 {
		steps = s.pastOldPods()
	}
	if p.Placed == 0 {
		return steps
	}
	for _, step := range p.steps {
		if step.Stronger != nil {
			steps = append(steps, step.Stronger(float64(p.Tried)/float64(p.Placed))...)
		}
	}
	if p.Stuck == nil || (!has(p.steps, Uncordon) && !has(p.steps, LabelNode)) {
		return steps
	}
	groups := s.groupNodes([]*v1.Pod{p.Stuck})
	for _, group := range groups[:min(len(groups), groupsAdvised)] {
		if len(group.Reasons) > 0 && group.Reasons[0].remedies != nil && !group.ControlPlane {
			steps = append(steps, slices.DeleteFunc(group.Reasons[0].remedies(), func(step plugin.Remedy) bool {
				return step.Object == nil || !has(p.steps, step.Kind)
			})...)
		}
	}
	return steps
}

// complete adds to a proof that leaves pods waiting, for as long as that helps.
func (s *search) complete(best *proof) *proof {
	for range maxRounds {
		from := best
		for _, step := range from.further {
			steps := with(from.steps, step)
			if best.Finished() || len(steps) > maxSteps {
				continue
			}
			if p := s.roll(steps); p.Finished() || p.gain() > best.gain() {
				best = p
			}
		}
		if best == from {
			break
		}
	}
	return best
}

// trim leaves out each step that a proof can do without, and takes back as much of each other step as it can.
func (s *search) trim(p *proof) *proof {
	asGood := func(other *proof) bool {
		return other.served && other.gain() >= p.gain() && (other.Finished() || !p.Finished())
	}
	if p.Placed == 0 {
		return p
	}
	for i := len(p.steps) - 1; i >= 0 && len(p.steps) > 1; i-- {
		if shorter := s.roll(slices.Delete(slices.Clone(p.steps), i, i+1)); asGood(shorter) {
			return s.trim(shorter)
		}
	}
	for i, step := range p.steps {
		// The first try is close to the step, which is often as mild as it can be.
		for low, high, part := 0.0, 1.0, 1.0/16; step.Milder != nil && high-low > 1.0/32 && part > 1.0/32; part = (low + high) / 2 {
			if milder := step.Milder(part); len(milder) == 0 {
				high = part
			} else if other := s.roll(slices.Replace(slices.Clone(p.steps), i, i+1, milder[0])); asGood(other) {
				p, low = other, part
			} else {
				high = part
			}
		}
	}
	return p
}

// isUnsafe reports whether a fix would label a master, or take a pod away from the node that has its data.
func (s *search) isUnsafe(p *proof) bool {
	pod := s.pods[0]
	unpins := has(p.steps, DropSelector) || has(p.steps, LabelNode) || (pod.Spec.NodeName != "" && !slices.Equal(p.Nodes, []string{pod.Spec.NodeName}) && namesNode(s.owner))
	return (unpins && s.HasHostData(pod) && rules.DaemonSetRef(pod) == nil) || slices.ContainsFunc(p.steps, func(step plugin.Remedy) bool {
		node, isNode := step.Object.(*v1.Node)
		return slices.Contains(s.Without, step.Kind) || (isNode && step.Kind == LabelNode && s.ControlPlane.Has(node))
	})
}

func namesNode(owner cluster.Object) bool {
	template := workload.Template(owner)
	return template != nil && template.Spec.NodeName != ""
}

// fixOf turns a proof into a Fix, and reports whether it is worth offering.
func (s *search) fixOf(p *proof) (Fix, bool) {
	helps := p.gain() > 0 || (p.Finished() && (p.Placed > 0 || has(p.steps, ScaleDown)))
	harms := slices.ContainsFunc(p.Victims, func(victim *v1.Pod) bool { return s.ControlPlane.Pinned(victim) != "" })
	if !helps || harms || !p.served || s.isUnsafe(p) {
		return Fix{}, false
	}
	f := Fix{
		Summary: summarize(p.steps), Placed: p.Placed, Tried: p.Tried, Truncated: p.Truncated, cost: costOf(p.steps), keys: keysOf(p.steps),
		whole: p.Finished() && !p.Truncated && !has(p.steps, RemoveGates) && s.pods[0].Spec.NodeName == "" &&
			(p.NewTemplate || workload.DaemonNode(s.pods[0]) == ""),
	}
	if len(p.Nodes) > 0 {
		f.Node = p.Nodes[0]
	}
	for _, step := range p.steps {
		f.Kinds = append(f.Kinds, step.Kind)
		f.Cautions.Add(step.Caution)
	}
	if len(p.Victims) > 0 {
		f.Cautions.Add("this preempts " + text.List(kube.FullNames(p.Victims)))
	}
	return f, s.write(&f, p)
}

func summarize(steps []plugin.Remedy) string {
	summaries := text.Map(steps, func(step plugin.Remedy) string { return step.Summary })
	if len(steps) == 1 {
		return summaries[0]
	}
	return fmt.Sprintf("make %d changes together: %s", len(steps), strings.Join(summaries, "; and "))
}

// write adds the changes that make the steps, and reports whether the API server would take them.
func (s *search) write(f *Fix, p *proof) bool {
	for _, step := range p.steps {
		if step.Object == nil || s.editsOwner(step) {
			continue
		}
		before, change := s.State.Find(step.Object), s.kubectl.Patch
		if step.Recreate {
			change = s.kubectl.Recreate
		}
		if before == nil {
			return false // It came with the rollout.
		}
		after := workload.Changed(before, step.EditObject)
		made, err := change(before, after)
		if err != nil || workload.IsMadeUp(before) {
			return false
		}
		f.Changes = append(f.Changes, made)
		f.Cautions.Add(fix.Ownership(before, after))
	}
	// What admission added to the pod is not in its template, and would be added again.
	plan := s.plan(p.steps)
	if !plan.InPlace && s.pods[0].Spec.NodeName == "" && slices.ContainsFunc(plan.Edits, func(edit workload.PodEdit) bool { return !edit.Alters(s.owner) }) {
		return false
	}
	commands, err := s.kubectl.Rollout(p.Result)
	f.Changes = append(f.Changes, commands.Changes...)
	f.Cautions.Add(commands.Cautions...)
	return err == nil && (len(f.Changes)+len(commands.Cautions) > 0 || has(p.steps, AddNode))
}
