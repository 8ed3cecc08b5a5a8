package chart_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/test/chart"
)

func TestRebalanceRights(t *testing.T) {
	rule := func(verb, group, resource string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}}
	}
	writes := []rbacv1.PolicyRule{rule("create", "", "pods/eviction"), rule("patch", "apps", "deployments")}
	off := decode[rbacv1.ClusterRole](t, render(t, "")["ClusterRole/berth-controller"])
	if _, lacking := validation.Covers(off.Rules, writes); len(lacking) != len(writes) {
		t.Errorf("with rebalancing off, the controller lacks only %v", lacking)
	}

	needed := slices.Clone(writes)
	for _, kind := range cluster.Kinds {
		needed = append(needed, rule("list", kind.GroupVersionKind().Group, kind.Resource))
	}
	on := decode[rbacv1.ClusterRole](t, render(t, "controller: {rebalance: {enabled: true}}")["ClusterRole/berth-controller"])
	if covered, lacking := validation.Covers(on.Rules, needed); !covered {
		t.Errorf("the rebalance loop lacks %v: run make generate", lacking)
	}
}

func TestScheduleAllNamespacesIsRefusedWhereItCannotWork(t *testing.T) {
	const on = "scheduleAllNamespaces: true\n"
	for _, test := range []struct{ values, version, wantErr string }{
		{on, "1.35.2", "came with Kubernetes 1.36"},
		{on, "v1.36.0-eks-1", ""},
		{on + "scheduler: {config: {profiles: [{schedulerName: other}]}}", "1.37.0", "they would all stay Pending"},
		{on + "scheduler: {config: {profiles: [{schedulerName: other}, {schedulerName: berth}]}}", "1.37.0", ""},
	} {
		_, err := chart.Render(t, test.values, "--kube-version", test.version)
		if (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
			t.Errorf("%q on %s: got %v, want %q", test.values, test.version, err, test.wantErr)
		}
	}
}

func TestScheduleAllNamespacesHasAStandby(t *testing.T) {
	for values, want := range map[string]int{"": 1, "scheduleAllNamespaces: true": 2, "{scheduleAllNamespaces: true, scheduler: {replicas: 1}}": 1, "scheduler: {replicas: 0}": 0} {
		rendered, err := chart.Render(t, values, "--kube-version=1.37.0", "--show-only=templates/scheduler-deployment.yaml")
		if err != nil || !strings.Contains(rendered, fmt.Sprintf("replicas: %d\n", want)) || strings.Contains(rendered, "PodDisruptionBudget") != (want > 1) {
			t.Errorf("with %q, want %d replicas: %v\n%s", values, want, err, rendered)
		}
	}
}
