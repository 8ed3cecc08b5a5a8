package rebalance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

const (
	// planTTL is how long a plan is followed before the cluster is read again.
	planTTL = 30 * time.Second
	// maxChanges is how many plans in a row may turn out to be stale.
	maxChanges = 5
)

// Reader returns the cluster as it is now. The scheduler is not used once ctx ends.
type Reader func(ctx context.Context) (*simulator.Scheduler, error)

// Applier carries plans out, one move at a time.
type Applier struct {
	Mover
	Read    Reader
	Options Options
	// Show is given the first plan, before anything changes.
	Show func(Plan)

	// exhausted holds the UIDs of the disruption budgets that allowed no eviction when the run began. It is nil until then.
	exhausted sets.Set[types.UID]
	// unverified is the moves that were made since the cluster was last read.
	unverified []madeMove
	changes    int
	recent     RecentMoves
}

type madeMove struct {
	record      Record
	replacement *v1.Pod
}

// Result is what a run did. Its Moves are those that were made, with the node that each replacement went to.
type Result struct {
	Plan
	// Stopped says why the run ended early.
	Stopped string `json:"stopped,omitempty"`
}

// Apply moves pods until a fresh plan is empty. It stops at the first replacement that does not come up, or that is
// no better placed, so it can't loop. With an error too, the result holds the moves that were made.
func (a *Applier) Apply(ctx context.Context) (Result, error) {
	result := Result{Plan: emptyPlan()}
	err := a.apply(ctx, &result)
	if err != nil {
		result.Stopped = err.Error()
	}
	if _, stopped := errors.AsType[StopError](err); stopped {
		return result, nil
	}
	return result, err
}

func (a *Applier) apply(ctx context.Context, result *Result) error {
	options := a.Options
	for {
		if a.Options.Max > 0 {
			options.Max = a.Options.Max - len(result.Moves)
		}
		plan, err := a.plan(ctx, options)
		if err != nil {
			return err
		}
		result.Spared, result.Waiting, result.WaitingPods = plan.Spared, plan.Waiting, plan.WaitingPods
		if a.Options.Max > 0 && options.Max == 0 {
			for _, move := range plan.Moves {
				move.block(MaxReached, maxReached)
				result.Spared = append(result.Spared, move)
			}
			return nil
		}
		if len(plan.Moves) == 0 {
			return nil
		}
		if a.Show != nil {
			a.Show(plan)
			a.Show = nil
		}
		if err := a.follow(ctx, plan.Moves, result); err != nil {
			return err
		}
	}
}

func (a *Applier) plan(ctx context.Context, options Options) (Plan, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := a.Read(ctx)
	if err != nil {
		return Plan{}, err
	}
	for _, made := range a.unverified {
		if !Helped(s, made.record, made.replacement) {
			return Plan{}, StopError(fmt.Sprintf("%s went to %s, which is no better: the running scheduler disagrees with the plan",
				cluster.NameOf(made.replacement), made.replacement.Spec.NodeName))
		}
	}
	a.unverified, options.Recent = nil, a.recent
	a.restoreBudgets(s)
	return MakePlan(s, options), nil
}

// CheckView fails if a part of the cluster that decides a move could not be read. Only measured use may be missing, since no pod is
// then moved for load, and what only explains, such as events.
func CheckView(state *cluster.State) error {
	for _, gap := range state.Gaps {
		if !strings.HasSuffix(gap.Resource, ".metrics.k8s.io") && gap.Resource != "events" && gap.Resource != "leases.coordination.k8s.io" {
			return errors.New("part of the cluster could not be read, so nothing is moved: " + gap.Text)
		}
	}
	return nil
}

// restoreBudgets undoes the dip that this run's own evictions leave in a budget's status for a moment. The Eviction API still
// guards such a budget.
func (a *Applier) restoreBudgets(s *simulator.Scheduler) {
	spent := cluster.Where(s.State, func(budget *policyv1.PodDisruptionBudget) bool { return budget.Status.DisruptionsAllowed == 0 })
	first := a.exhausted == nil
	if first {
		a.exhausted = sets.New[types.UID]()
	}
	for _, budget := range spent {
		if first {
			a.exhausted.Insert(budget.UID)
		} else if !a.exhausted.Has(budget.UID) {
			budget = new(*budget)
			budget.Status.DisruptionsAllowed = 1
			s.Put(budget)
		}
	}
}

// follow makes moves for as long as they go as planned.
func (a *Applier) follow(ctx context.Context, moves []Move, result *Result) error {
	started, total := time.Now(), len(result.Moves)+len(moves)
	moved := sets.New[types.UID]()
	for _, move := range moves {
		// A plan's second move of one pod is of a replacement whose name it could not know.
		if moved.Has(move.pod.UID) || (len(moved) > 0 && time.Since(started) > planTTL) {
			return nil
		}
		moved.Insert(move.pod.UID)
		a.Progress(fmt.Sprintf("[%d/%d] %s", len(result.Moves)+1, total, move.Action()))
		if move.Warning != "" {
			a.Progress("      warning: " + move.Warning) // A later plan's moves have not been shown.
		}
		record, err := a.Prepare(ctx, move)
		if err == nil {
			err = a.Start(ctx, move)
		}
		if errors.Is(err, ErrChanged) && a.changes < maxChanges {
			a.changes++
			a.Progress("      it has changed, so the cluster is read again")
			return nil
		} else if err != nil {
			return err
		}
		a.changes = 0

		replacement, err := a.Await(ctx, record)
		move.To = ""
		if replacement != nil {
			move.To = replacement.Spec.NodeName
		}
		result.Moves = append(result.Moves, move)
		if err != nil {
			return err
		}
		a.unverified, a.recent = append(a.unverified, madeMove{record, replacement}), a.recent.With(move, replacement)
		a.Progress(fmt.Sprintf("      %s has replaced it on %s", replacement.Name, move.To))
		if move.To != record.To || len(move.Reclaims) > 0 {
			return nil
		}
	}
	return nil
}
