package rebalance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// replacement returns the pod that would follow this one if Berth scheduled it.
func (p *planner) replacement(pod *v1.Pod) *v1.Pod {
	replacement := workload.Recreated(p.State, pod)
	if !p.IsBerth(replacement.Spec.SchedulerName) {
		replacement.Spec.SchedulerName = p.Berth.Name
	}
	return replacement
}

// improves reports whether the node is what the move is for.
func (p *planner) improves(move Move, replacement *v1.Pod, node string) bool {
	if node == "" || move.cause == Overload {
		return node != "" && node != move.From
	}
	return p.Ranking(replacement).Tier(p.Node(node).Node()) < move.fromTier
}

// beginMove puts the cluster as it will be when the replacement is scheduled, and returns the replacement.
func (p *planner) beginMove(move Move) (*v1.Pod, simulator.Undo) {
	replacement := p.replacement(move.pod)
	if _, ordered := move.owner.(*appsv1.StatefulSet); ordered || move.owner == cluster.Object(move.pod) {
		return replacement, p.Remove(move.pod)
	}
	// A ReplicaSet does not wait for the old pod to go, and a rolling restart keeps it running.
	replacement.Name, replacement.UID = replacement.Name+"-replacement", replacement.UID+"-replacement"
	if move.restart != nil {
		return replacement, simulator.Nothing
	}
	leaving := move.pod.DeepCopy()
	leaving.DeletionTimestamp = new(metav1.Now())
	return replacement, p.Put(leaving)
}

// tryMove makes the move if Berth would give the pod's replacement a better node. If not, the outcome has no node.
func (p *planner) tryMove(move Move) (simulator.Outcome, simulator.Undo) {
	replacement, undo := p.beginMove(move)
	outcome, unplace := p.PlaceOrReclaim(replacement)
	undo = undo.Then(unplace)
	if !p.improves(move, replacement, outcome.Node) {
		undo()
		return simulator.Outcome{}, simulator.Nothing
	}
	if replacement.Name == move.Name {
		return outcome, undo
	}
	// The replacement takes over the pod's name, by which the plan knows it.
	placed := cluster.Get[*v1.Pod](p.State, replacement.Namespace, replacement.Name)
	renamed := placed.DeepCopy()
	renamed.Name, renamed.UID = move.Name, move.pod.UID
	return outcome, undo.Then(p.Remove(placed)).Then(p.Put(renamed))
}

// explainWaiting gives each move an Obstacle that says what keeps its pod off the better nodes.
func (p *planner) explainWaiting(moves []Move) {
	reasons := map[string]string{}
	for i, move := range moves {
		key := fmt.Sprint(workload.Likeness(move.pod), move.fromTier)
		if reasons[key] == "" {
			reasons[key] = p.whyWaiting(move)
		}
		moves[i].Obstacle = reasons[key]
	}
}

func (p *planner) whyWaiting(move Move) string {
	replacement, undo := p.beginMove(move)
	defer undo()
	ranking, diagnosis := p.Ranking(replacement), p.Diagnose(replacement)
	better, takenByPending, refused := 0, false, map[string][]string{}
	for _, info := range p.Nodes() {
		if ranking.Tier(info.Node()) >= move.fromTier {
			continue
		}
		better++
		for _, status := range diagnosis.Refusals(info) {
			for _, reason := range status.Reasons() {
				refused[reason] = append(refused[reason], info.Node().Name)
			}
		}
		for _, other := range info.GetPods() {
			takenByPending = takenByPending || p.placed.Has(other.GetPod().UID)
		}
	}
	switch {
	case better == 0 && move.cause == Spilled:
		return "its pool has no node that is open to it"
	case better == 0:
		return "the cluster has no better node that is open to it"
	case len(diagnosis.Blockers) > 0:
		return "its replacement could not be scheduled: " + diagnosis.Blockers[0].Message()
	case len(refused) == 0:
		return "no better node could reserve its volumes or devices"
	}
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(refused)) {
		parts = append(parts, text.List(refused[reason])+": "+reason)
	}
	if takenByPending {
		parts = append(parts, "Pending pods take their room first")
	}
	return strings.Join(parts, "; ")
}
