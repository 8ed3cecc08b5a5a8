// Package rebalance chooses which pods to move, and moves them. The simulator says what a move would do and what stands in its
// way. kubectl berth and berth-controller both plan and move with this package.
package rebalance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// Cause is why a pod should move. It is a metric's label.
type Cause string

// The values of Cause.
const (
	OnControlPlane Cause = "control-plane"
	Spilled        Cause = "spilled"
	Outsider       Cause = "outsider"
	Overload       Cause = "overload"
	Crowded        Cause = "crowded"
	Hot            Cause = "hot"
	Tainted        Cause = "tainted"
	MakesRoom      Cause = "makes-room"
	Drained        Cause = "drained"
)

// Causes lists those of the unattended loop.
var Causes = []Cause{OnControlPlane, Spilled, Outsider, Overload, Crowded, Hot, Tainted}

// evensOut reports whether the move only makes a tier more even. Such a move must cost its workload nothing.
func (c Cause) evensOut() bool { return c == Crowded || c == Hot }

// changesTier reports whether the move is to a better tier.
func (c Cause) changesTier() bool { return c == OnControlPlane || c == Spilled || c == Outsider }

// Reason is why a pod stays: a kind of obstacle that the simulator knows, or one of those below.
type Reason = simulator.ObstacleKind

// The values of Reason that a plan adds.
const (
	NotOptedIn Reason = "not scheduled by Berth"
	TooYoung   Reason = "too young"
	BackedOff  Reason = "backed off"
	Refusal    Reason = "replacement refused by admission"
	Borrower   Reason = "a borrower must stay"
	MaxReached Reason = "--max reached"
	NodeDown   Reason = "node not Ready"
	Ending     Reason = "terminating"
	NoRoom     Reason = "no better node has room"
)

// Move is a pod that moves, or that would if it could.
type Move struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Why says what is wrong with where it is.
	Why  string `json:"why"`
	From string `json:"from"`
	To   string `json:"to"`
	// Restart names the Deployment whose rolling restart moves the pod. Without one, the pod is evicted.
	Restart string `json:"restart,omitempty"`
	// Reclaims names the borrowers that the replacement will evict from its pool.
	Reclaims []string `json:"reclaims,omitempty"`
	// For names the pod, as namespace/name, that the move makes room for. From is cordoned meanwhile.
	For string `json:"for,omitempty"`
	// Down is set if the move takes a service down. With no To, the pod is down until its node is back.
	Down bool `json:"down,omitempty"`
	// Warning says what the move costs, if that is more than a restart of one of several replicas.
	Warning string `json:"warning,omitempty"`
	// Obstacle says why it is not moved, and Reason is the kind of obstacle, for counting.
	Obstacle string `json:"obstacle,omitempty"`
	Reason   Reason `json:"reason,omitempty"`
	// Budgets names the disruption budgets that block a drain, as namespace/name.
	Budgets []string `json:"budgets,omitempty"`

	pod *v1.Pod
	// owner is the pod's Deployment, or else its controller. template is its controller's.
	owner    cluster.Object
	template *v1.PodTemplateSpec
	cause    Cause
	fromTier rules.Tier
	// others is the workload's other replicas, as the plan counted on them.
	others simulator.Replicas
	// used is what the pod adds to its node's load.
	used rules.Amount
	// costs is the obstacles that a flag can waive, and waived says which of them the move is planned with.
	costs  []simulator.Obstacle
	waived waivers
	// unplaced says why the replacement has no other node. A move that has it may go ahead without one.
	unplaced string
	// passing is set if the obstacle should end by itself soon.
	passing bool
	// held is From, if it is cordoned for the move. pending is the Pending pod that is to get a node after the move.
	held    *v1.Node
	pending *v1.Pod
}

// waivers stands for --delete-local-data and --allow-downtime.
type waivers struct{ localData, downtime bool }

func (w waivers) cover(cost simulator.Obstacle) bool {
	if cost.Kind == simulator.Downtime {
		return w.downtime
	}
	return w.localData
}

// Pod returns the pod as the plan saw it.
func (m Move) Pod() *v1.Pod { return m.pod }

// Action says what a Mover does to make the move, and why.
func (m Move) Action() string {
	if m.Restart != "" {
		return fmt.Sprintf("restarting %s to move %s from %s (%s)", cluster.Ref(m.owner), cluster.NameOf(m.pod), m.From, m.Why)
	}
	return fmt.Sprintf("evicting %s from %s (%s)", cluster.NameOf(m.pod), m.From, m.Why)
}

// Note says what is in the move's way, or else what it costs.
func (m Move) Note() string {
	if len(m.Reclaims) > 0 {
		m.warn(fmt.Sprintf("its replacement reclaims %s from %s", m.To, text.List(m.Reclaims)))
	}
	return cmp.Or(m.Obstacle, m.Warning)
}

func (m *Move) block(reason Reason, text string) {
	if m.Obstacle == "" && text != "" {
		m.Reason, m.Obstacle = reason, text
	}
}

func (m *Move) warn(warning string) { m.Warning = joined(m.Warning, warning) }

func joined(clauses ...string) string {
	return strings.Join(slices.DeleteFunc(clauses, func(clause string) bool { return clause == "" }), "; ")
}

// Plan is what a run would do.
type Plan struct {
	Moves []Move `json:"moves"`
	// Spared is the pods that have a better place and an obstacle.
	Spared []Move `json:"spared"`
	// Waiting counts WaitingPods: those that are out of place, and have no better one yet.
	Waiting     int    `json:"waiting"`
	WaitingPods []Move `json:"waitingPods"`
	// Left is the pods that a drain leaves on the node, since they would come straight back.
	Left []Move `json:"left,omitempty"`
	// Hints is about Pending pods that get no room.
	Hints []string `json:"hints,omitempty"`
}

func emptyPlan() Plan { return Plan{Moves: []Move{}, Spared: []Move{}, WaitingPods: []Move{}} }

// Staying counts the pods that stay by their reason, as in "3 pods: local data", the commonest first.
func (p Plan) Staying() []string {
	counts := map[Reason]int{}
	for _, move := range slices.Concat(p.Spared, p.WaitingPods) {
		counts[cmp.Or(move.Reason, NoRoom)]++
	}
	reasons := slices.SortedFunc(maps.Keys(counts), func(a, b Reason) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	return text.Map(reasons, func(reason Reason) string { return text.Count(counts[reason], "pod") + ": " + string(reason) })
}
