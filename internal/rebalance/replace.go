package rebalance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// replacement returns the pod that would follow this one. For a better tier, that is if Berth scheduled it.
func (p *planner) replacement(pod *v1.Pod, cause Cause) *v1.Pod {
	replacement := workload.Recreated(p.State, pod)
	if !cause.withinTier() && !p.IsBerth(replacement.Spec.SchedulerName) {
		replacement.Spec.SchedulerName = p.Berth.Name
	}
	return replacement
}

// improves reports whether the node is what the move is for. The move must not have begun.
func (p *planner) improves(move Move, node string) bool {
	switch {
	case node == "" || node == move.From:
		return false
	case move.cause == Overload:
		return true
	case move.cause.withinTier():
		return p.evensOut(move, node)
	}
	return p.Ranking(p.replacement(move.pod, move.cause)).Tier(p.Node(node).Node()) < move.fromTier
}

// beginMove puts the cluster as it will be when the replacement is scheduled, and returns the replacement.
func (p *planner) beginMove(move Move) (*v1.Pod, simulator.Undo) {
	replacement := p.replacement(move.pod, move.cause)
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

// tryMove returns where the pod's replacement would go, and changes nothing. If that is no better, the outcome has no node.
func (p *planner) tryMove(move Move) simulator.Outcome {
	replacement, undo := p.beginMove(move)
	outcome, unplace := p.PlaceOrReclaim(replacement)
	starts := outcome.Node != "" && p.starts(replacement)
	if undo.Then(unplace)(); !starts || !p.improves(move, outcome.Node) {
		return simulator.Outcome{}
	}
	return outcome
}

// starts reports whether a pod that has just been placed could start there, which kube-scheduler does not ask.
func (p *planner) starts(pod *v1.Pod) bool {
	_, refusal := p.WhyNoStart(cluster.Get[*v1.Pod](p.State, pod.Namespace, pod.Name))
	return refusal == nil
}

// commit makes a move that tryMove has found, and leaves the cluster as it will be once the samples show it.
func (p *planner) commit(move *Move, tried simulator.Outcome) bool {
	replacement, undo := p.beginMove(*move)
	if len(tried.Victims) == 0 {
		replacement.Status.NominatedNodeName = tried.Node // A tie between nodes must fall the same way.
	}
	outcome, unplace := p.PlaceOrReclaim(replacement)
	if outcome.Node != tried.Node || !slices.Equal(outcome.Victims, tried.Victims) {
		undo.Then(unplace)()
		return false
	}
	// The replacement takes over the pod's name, by which the plan knows it.
	placed := cluster.Get[*v1.Pod](p.State, replacement.Namespace, replacement.Name)
	settled := placed.DeepCopy()
	settled.Name, settled.UID, settled.CreationTimestamp, settled.Status = move.Name, move.pod.UID, move.pod.CreationTimestamp, move.pod.Status
	settled.Status.PodIP, settled.Status.PodIPs = "", nil
	p.Remove(placed)
	p.Put(settled)
	p.adjustSample(move.From, rules.Amount{}, move.used)
	p.adjustSample(outcome.Node, move.used, rules.Amount{})

	move.To, p.coolest = outcome.Node, nil
	var recreated []*v1.Pod
	for _, victim := range outcome.Victims {
		move.Reclaims = append(move.Reclaims, cluster.NameOf(victim).String())
		if workload.Controller(p.State, victim) != nil {
			recreated = append(recreated, p.replacement(victim, Outsider))
		}
	}
	p.placePending(recreated)
	return true
}

// explainWaiting gives each move an Obstacle that says what keeps its pod off the better nodes.
func (p *planner) explainWaiting(moves []Move) {
	reasons := map[string]string{}
	for i, move := range moves {
		key := fmt.Sprint(workload.Likeness(move.pod), move.fromTier)
		if reasons[key] == "" {
			reasons[key] = p.whyWaiting(move)
		}
		moves[i].Reason, moves[i].Obstacle = NoRoom, reasons[key]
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
