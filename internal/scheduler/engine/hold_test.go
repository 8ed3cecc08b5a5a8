package engine

import (
	"context"
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

func TestAGangIsHeldWithoutItsFeatureGate(t *testing.T) {
	schedule := holdGroups(func(context.Context, framework.Framework, fwk.CycleState, *framework.QueuedPodInfo) (scheduler.ScheduleResult, error) {
		return scheduler.ScheduleResult{SuggestedHost: "n"}, nil
	})
	for _, group := range []*v1.PodSchedulingGroup{nil, {PodGroupName: new("gang")}} {
		pod := &v1.Pod{Spec: v1.PodSpec{SchedulingGroup: group}}
		result, err := schedule(t.Context(), nil, nil, &framework.QueuedPodInfo{PodInfo: &framework.PodInfo{Pod: pod}})
		if _, held := errors.AsType[*framework.FitError](err); held != (group != nil) || held == (result.SuggestedHost == "n") {
			t.Errorf("in group %v: got %+v, %v", group, result, err)
		}
	}
}
