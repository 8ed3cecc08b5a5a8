package move

import (
	"context"
	"fmt"

	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator/cluster"
)

// Apply makes the plan's steps one at a time, and stops at the first whose rollout does not end in time. Pods may land on other
// nodes than the plan's, so each step is proved again on a fresh read of the cluster. The result holds the steps that were begun.
func (o Options) Apply(ctx context.Context, mover *rebalance.Mover, read rebalance.Reader, plan Result) Result {
	result := Result{Steps: []Step{}, Stays: plan.Stays}
	for i, planned := range plan.Steps {
		mover.Progress(fmt.Sprintf("[%d/%d] %s in namespace %s", i+1, len(plan.Steps), planned.Workload, planned.Namespace))
		if err := o.apply(ctx, mover, read, planned, &result); err != nil {
			result.Stopped = err.Error()
			break
		}
	}
	return result
}

func (o Options) apply(ctx context.Context, mover *rebalance.Mover, read rebalance.Reader, planned Step, result *Result) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := read(ctx)
	if err != nil || s.State.Find(planned.object) == nil {
		return err
	}
	fresh := o.Plan(s, []cluster.Object{s.State.Find(planned.object)})
	if result.Stays = append(result.Stays, fresh.Stays...); len(fresh.Steps) == 0 {
		return nil
	}
	step := fresh.Steps[0]
	if step.Change != nil {
		if err := mover.Patch(ctx, step.object, step.Change.PatchType, step.Change.Patch); err != nil {
			return err
		}
	}
	result.Steps = append(result.Steps, step)
	if step.rolls && mover.AwaitRollout(ctx, step.object) != nil {
		return fmt.Errorf("the rollout of %s in namespace %s has not ended, and kubectl berth explain may say why", step.Workload, step.Namespace)
	}
	return nil
}
