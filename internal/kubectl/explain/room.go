package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/text"
)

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
