package move

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

const pollInterval = 500 * time.Millisecond

// Apply makes the plan's steps one at a time, and stops at the first whose rollout does not end in time. The result holds the
// steps that were begun.
func Apply(ctx context.Context, c client.Client, plan Result, timeout time.Duration, progress func(line string)) Result {
	result := Result{Steps: []Step{}, Stays: plan.Stays}
	for i, step := range plan.Steps {
		progress(fmt.Sprintf("[%d/%d] %s in namespace %s", i+1, len(plan.Steps), step.Workload, step.Namespace))
		object := step.object.DeepCopyObject().(cluster.Object)
		if err := c.Patch(ctx, object, client.RawPatch(step.Change.PatchType, step.Change.Patch)); err != nil {
			result.Stopped = fmt.Sprintf("changing %s: %v", step.Workload, err)
			break
		}
		result.Steps = append(result.Steps, step)
		err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(ctx context.Context) (bool, error) {
			// One failed read says nothing of the rollout.
			return !step.rolls || (c.Get(ctx, cluster.NameOf(object), object) == nil && rolledOut(object)), nil
		})
		if err != nil {
			result.Stopped = fmt.Sprintf("the rollout of %s in namespace %s has not ended, and kubectl berth explain may say why", step.Workload, step.Namespace)
			break
		}
	}
	return result
}

func rolledOut(object cluster.Object) bool {
	switch w := object.(type) {
	case *appsv1.Deployment:
		return deploymentutil.DeploymentComplete(w, &w.Status)
	case *appsv1.StatefulSet:
		return w.Status.ObservedGeneration >= w.Generation && w.Status.CurrentRevision == w.Status.UpdateRevision && int(w.Status.ReadyReplicas) >= workload.Replicas(w)
	case *appsv1.DaemonSet:
		return w.Status.ObservedGeneration >= w.Generation && min(w.Status.UpdatedNumberScheduled, w.Status.NumberAvailable) >= w.Status.DesiredNumberScheduled
	}
	return true
}
