package rebalance

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
)

// samplesToEvict keeps one spike from costing a pod.
const samplesToEvict = 2

// Overloads follows the nodes that are measured to be over their limit. The zero value knows of none.
type Overloads struct {
	streaks map[string]streak
}

// streak is a node's unbroken run of samples over its limit.
type streak struct {
	samples int
	latest  time.Time
	// relieved is set from a move until the next look at the node, whose sample may be from before the pod left.
	relieved bool
}

func (s streak) with(sampled time.Time) streak {
	switch {
	case s.relieved:
		return streak{latest: sampled}
	case sampled.After(s.latest):
		return streak{samples: s.samples + 1, latest: sampled}
	default:
		return s
	}
}

// Relieve takes in the cluster's samples. If a node has been over its limit for long enough, it returns the move of the
// guest that is furthest above its charge and may be moved, provided that such moves can end the excess.
func (o *Overloads) Relieve(s *simulator.Scheduler, options Options) *Move {
	last, overloads := o.streaks, map[string]*plugin.Overload{}
	o.streaks = map[string]streak{}
	var due []*v1.Node
	for _, reader := range plugin.All[plugin.NodeReader](s.Berth.Framework()) {
		for _, info := range s.Nodes() {
			name := info.Node().Name
			if overload := reader.ReadNode(s.Context(), info).Overload; overload != nil {
				overloads[name], o.streaks[name] = overload, last[name].with(overload.Sampled)
				if o.streaks[name].samples >= samplesToEvict {
					due = append(due, info.Node())
				}
			}
		}
	}
	options.Recent = nil // Only the plan that follows may correct the samples, or they would be corrected twice.
	for _, node := range due {
		if move := newPlanner(s, options).relieve(node, overloads[node.Name]); move != nil {
			o.streaks[node.Name] = streak{relieved: true}
			return move
		}
	}
	return nil
}

func (p *planner) relieve(node *v1.Node, overload *plugin.Overload) *Move {
	var first *Move
	var going []*v1.Pod
	for _, pod := range overload.Guests {
		move, trial := p.newMove(pod, Overload, node.Name+" "+overload.Text), p.Try()
		p.attempt(&move)
		trial.Undo()
		// An eviction helps even if the replacement must wait, but a rolling restart would then keep the old pod. A workload
		// is left alone after one move, so a second replica does not count.
		if move.Obstacle != "" || (move.To == "" && move.Restart != "") ||
			slices.ContainsFunc(going, func(other *v1.Pod) bool { return kube.ControllerUID(other) == kube.ControllerUID(pod) }) {
			continue
		}
		if first, going = cmp.Or(first, &move), append(going, pod); overload.EndedBy(going) {
			return first
		}
	}
	return nil
}
