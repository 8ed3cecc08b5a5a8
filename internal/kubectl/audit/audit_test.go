package audit

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
)

func TestUntaintedMasterMattersOnlyBesideAnotherScheduler(t *testing.T) {
	const check = "UntaintedControlPlane"
	for name, test := range map[string]struct {
		only         bool
		podScheduler string
		gaps         []cluster.Gap
		wantFinding  bool
	}{
		"a second scheduler":   {podScheduler: "berth", wantFinding: true},
		"the only scheduler":   {only: true, podScheduler: v1.DefaultSchedulerName},
		"a pod names another":  {only: true, podScheduler: "volcano", wantFinding: true},
		"some pods are hidden": {only: true, podScheduler: "berth", gaps: []cluster.Gap{{Resource: "pods"}}, wantFinding: true},
	} {
		t.Run(name, func(t *testing.T) {
			state := cluster.New(
				&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "master", Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}}},
				&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker"}},
				&v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}, Spec: v1.PodSpec{SchedulerName: test.podScheduler}},
			)
			state.Berth.OnlyScheduler, state.Gaps = test.only, test.gaps
			s, err := simulator.New(t.Context(), state)
			if err != nil {
				t.Fatal(err)
			}
			found := slices.ContainsFunc(Run(s, fix.Kubectl{}), func(f Finding) bool { return f.Check == check })
			noted := strings.Contains(strings.Join(state.Notes, "\n"), check)
			if found != test.wantFinding || noted == found {
				t.Errorf("%s is a finding: %t, want %t; notes: %q", check, found, test.wantFinding, state.Notes)
			}
		})
	}
}
