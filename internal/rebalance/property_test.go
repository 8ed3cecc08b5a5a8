package rebalance_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/move"
	"berth.dev/berth/internal/rebalance"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

func TestRebalanceSettlesAndMoveLosesNothing(t *testing.T) {
	seen := map[string]int{}
	rebalance.Churn(t, func(t *testing.T, s *simulator.Scheduler) {
		for _, to := range []string{"berth", v1.DefaultSchedulerName} {
			trial, options, before := s.Try(), move.Options{To: to}, s.State.Clone()
			plan := options.Plan(s, options.Workloads(s, ""))
			for _, step := range plan.Steps {
				d := cluster.Get[*appsv1.Deployment](before, step.Namespace, strings.TrimPrefix(step.Workload, "deployment/"))
				old, volumes := workload.PodsOf(before, d), d.Spec.Template.Spec.Volumes
				if len(old) == 0 {
					continue
				}
				names := func(words string) bool {
					seen[words]++
					return slices.ContainsFunc(step.Cautions, func(caution string) bool { return strings.Contains(caution, words) })
				}
				pods := workload.PodsOf(s.State, d)
				switch {
				case len(pods) != workload.Replicas(d), slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.SchedulerName != to || !s.Starts(pod) }):
					t.Errorf("not all pods of %s run under %s", step.Workload, to)
				case len(volumes) > 0 && (volumes[0].EmptyDir == nil || !names("lose the data")):
					t.Errorf("%s loses data unannounced: %+v", step.Workload, step)
				case d.Spec.Strategy.RollingUpdate == nil && slices.ContainsFunc(old, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }) && !names("is down"):
					t.Errorf("%s goes down unannounced: %+v", step.Workload, step)
				}
			}
			for _, step := range plan.Stays {
				seen[strings.Join(strings.Fields(step.Outcome)[:3], " ")]++
			}
			trial.Undo()
		}
	})
	for _, words := range []string{"lose the data", "is down", "it would lose", "a policy sends"} {
		if seen[words] == 0 {
			t.Errorf("no plan had %q, so the test proves nothing of it: %v", words, seen)
		}
	}
}
