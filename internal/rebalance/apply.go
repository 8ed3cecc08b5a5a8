package rebalance

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	// rereadInterval is the pause while a drain waits for the cluster to change by itself.
	rereadInterval = 2 * time.Second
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
	// total is how many moves the run should come to, and moved holds the pods that the current plan has moved.
	total int
	moved sets.Set[types.UID]
}

type madeMove struct {
	record      Record
	replacement *v1.Pod
}

// Result is what a run did. Its Moves are those that were made, with the node that each replacement went to.
type Result struct {
	Plan
	// Cordoned is set once a drain has begun. If it never does, the plan is the one that was refused.
	Cordoned bool `json:"cordoned,omitempty"`
	// Stopped says why the run ended early.
	Stopped string `json:"stopped,omitempty"`
}

// take copies all but the moves from a plan.
func (r *Result) take(plan Plan) {
	plan.Moves = r.Moves
	r.Plan = plan
}

// Apply moves pods until a fresh plan is empty. It stops at the first replacement that does not come up, or that is
// no better placed, so it can't loop. With an error too, the result holds the moves that were made.
func (a *Applier) Apply(ctx context.Context) (Result, error) {
	result := Result{Plan: emptyPlan()}
	run := a.rebalance
	if a.Options.Drain != "" {
		run = a.drain
	}
	err := run(ctx, &result)
	if err != nil {
		result.Stopped = err.Error()
	}
	if _, stopped := errors.AsType[StopError](err); stopped {
		return result, nil
	}
	return result, err
}

func (a *Applier) rebalance(ctx context.Context, result *Result) error {
	options := a.Options
	for {
		if a.Options.Max > 0 {
			options.Max = a.Options.Max - len(result.Moves)
		}
		plan, err := a.plan(ctx, options)
		if err != nil {
			return err
		}
		result.take(plan)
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

// drain changes nothing until a plan has nothing in its way. It waits for what should end by itself, such as the rollout that an
// interrupted run began.
func (a *Applier) drain(ctx context.Context, result *Result) error {
	a.Options.BackedOff = sets.New[types.UID]()
	for progressed, said := time.Now(), ""; ; {
		plan, err := a.plan(ctx, a.Options)
		if err != nil {
			return err
		}
		if !result.Cordoned && len(plan.Spared) == 0 {
			a.Show(plan)
			if err := a.cordon(ctx, a.Options.Drain); err != nil {
				return err
			}
			result.Cordoned = true
		}
		result.take(plan)
		waiting := slices.Concat(plan.Spared, plan.WaitingPods)
		// Just after a move, a status that lags may look like an obstacle.
		lasting := slices.ContainsFunc(plan.Spared, func(move Move) bool { return !move.passing }) && (!result.Cordoned || time.Since(progressed) > startGrace)
		switch {
		case len(plan.Spared) == 0 && len(plan.Moves) > 0:
			if err := a.follow(ctx, plan.Moves, result); err != nil {
				return err
			}
			progressed = time.Now()
			continue
		case len(waiting) == 0:
			return nil
		case !result.Cordoned && (lasting || time.Since(progressed) > a.Timeout):
			result.Plan = plan
			return nil
		case lasting || time.Since(progressed) > a.Timeout:
			return StopError(fmt.Sprintf("%s can't leave yet", cluster.NameOf(waiting[0].pod)))
		}
		if line := fmt.Sprintf("waiting for %s: %s", cluster.NameOf(waiting[0].pod), waiting[0].Obstacle); line != said {
			said = line
			a.Progress(line)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rereadInterval):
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
		switch {
		case Helped(s, made.record, made.replacement):
		case made.record.Cause == Drained:
			options.BackedOff.Insert(made.record.Workload.UID) // It tolerates the cordon, and is left where it is.
		default:
			return Plan{}, StopError(fmt.Sprintf("%s went to %s, which is no better: the running scheduler disagrees with the plan",
				cluster.NameOf(made.replacement), made.replacement.Spec.NodeName))
		}
	}
	for _, node := range cluster.Where(s.State, isMarkedHeld) {
		if err := a.release(ctx, node); err != nil {
			return Plan{}, err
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
	started := time.Now()
	a.total, a.moved = len(result.Moves)+len(moves), sets.New[types.UID]()
	for len(moves) > 0 && time.Since(started) < planTTL {
		// The moves that make room for one pod are made together.
		together := 1
		for together < len(moves) && moves[0].For != "" && moves[together].For == moves[0].For {
			together++
		}
		if asPlanned, err := a.makeAll(ctx, moves[:together], result); err != nil || !asPlanned {
			return err
		}
		moves = moves[together:]
	}
	return nil
}

// makeAll makes one move, or all those that make room for one pod. It reports whether the rest of the plan still holds.
func (a *Applier) makeAll(ctx context.Context, moves []Move, result *Result) (asPlanned bool, err error) {
	first, last, before := moves[0], moves[len(moves)-1], len(result.Moves)
	if first.held != nil {
		if err = a.hold(ctx, first.held, first.For); Refused(err) {
			return false, err
		}
	}
	asPlanned = true
	for i := 0; i < len(moves) && asPlanned && err == nil; i++ {
		asPlanned, err = a.make(ctx, moves[i], result)
	}
	if first.held != nil {
		if releaseErr := a.release(ctx, first.held); releaseErr != nil {
			return false, releaseErr
		}
	}
	if err == nil && last.pending != nil && len(result.Moves) == before+len(moves) {
		err = a.awaitBinding(ctx, last.pending)
	}
	return asPlanned, err
}

func (a *Applier) make(ctx context.Context, move Move, result *Result) (asPlanned bool, err error) {
	// A plan's second move of one pod is of a replacement whose name it could not know.
	if a.moved.Has(move.pod.UID) {
		return false, nil
	}
	a.moved.Insert(move.pod.UID)
	a.Progress(fmt.Sprintf("[%d/%d] %s", len(result.Moves)+1, a.total, move.Action()))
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
		return false, nil
	} else if err != nil {
		return false, err
	}
	a.changes = 0

	replacement, err := a.Await(ctx, record)
	if move.To = ""; replacement != nil {
		move.To = replacement.Spec.NodeName
	}
	if result.Moves = append(result.Moves, move); err == nil && move.To != "" {
		a.unverified, a.recent = append(a.unverified, madeMove{record, replacement}), a.recent.With(move, replacement)
		a.Progress(fmt.Sprintf("      %s has replaced it on %s", replacement.Name, move.To))
	}
	return move.To == record.To && len(move.Reclaims) == 0, err
}
