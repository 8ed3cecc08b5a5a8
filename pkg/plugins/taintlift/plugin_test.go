package taintlift_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/pkg/plugins/taintlift"
	kit "berth.dev/berth/test/schedtest"
)

const masterTaint, poolTaint = kit.ControlPlane + ":NoSchedule", "dedicated=search:NoSchedule"

func node(label string, taints ...string) *v1.Node {
	return kit.Node("n", "4", "8Gi").Label(label, "search").Taints(kit.Taints(taints...)).Obj()
}

func TestFilter(t *testing.T) {
	outsider, member := kit.Pod("p", "", "").Obj(), kit.Pod("p", "", "").Namespace("search").Obj()
	pool, logs := kit.Pool("search", "", v1alpha1.OutsidersLastResort), kit.DaemonSet("logs", nil)
	custom := pool.DeepCopy()
	custom.Spec.Taint = &v1alpha1.Taint{Key: "example.com/gpu"}
	without := func(point, plugin string) kit.Options {
		return kit.Options{Profile: "{plugins: {" + point + ": {disabled: [{name: " + plugin + "}]}}}"}
	}

	var cases []kit.FilterCase
	for _, tc := range []struct {
		name     string
		options  kit.Options
		pool     *v1alpha1.DedicatedPool
		node     *v1.Node
		pod      *v1.Pod
		wantPass bool
	}{
		{name: "the master's taint", node: node(kit.ControlPlane, masterTaint), pod: outsider, wantPass: true},
		{name: "with a value", node: node(kit.ControlPlane, kit.ControlPlane+"=true:NoSchedule"), pod: outsider, wantPass: true},
		{name: "as NoExecute", node: node(kit.ControlPlane, kit.ControlPlane+":NoExecute"), pod: outsider},
		{name: "on a worker", node: node("worker", masterTaint), pod: outsider},
		{name: "beside another", node: node(kit.ControlPlane, masterTaint, "maintenance:NoSchedule"), pod: outsider},
		{name: "not listed", options: kit.Options{Profile: kit.WithArgs("ControlPlaneHeadroom", "liftTaints: []")}, node: node(kit.ControlPlane, masterTaint), pod: outsider},
		{name: "for a daemon", node: node(kit.ControlPlane, masterTaint), pod: kit.Of("DaemonSet", logs, kit.Pod("p", "", "")).Obj()},
		{name: "its plugin off", options: without("multiPoint", "ControlPlaneHeadroom"), node: node(kit.ControlPlane, masterTaint), pod: outsider},
		{name: "its guard off", options: without("filter", "ControlPlaneHeadroom"), node: node(kit.ControlPlane, masterTaint), pod: outsider},
		{name: "TaintLift off", options: without("multiPoint", "TaintLift"), node: node(kit.ControlPlane, masterTaint), pod: outsider},
		{name: "TaintLift's filter off", options: without("filter", "TaintLift"), node: node(kit.ControlPlane, masterTaint), pod: outsider},

		{name: "a pool's taint", pool: pool, node: node("pool", poolTaint), pod: member, wantPass: true},
		{name: "for a last-resort outsider", pool: pool, node: node("pool", poolTaint), pod: outsider, wantPass: true},
		{name: "with another value", pool: pool, node: node("pool", "dedicated=other:NoSchedule"), pod: member},
		{name: "a pool's taint as NoExecute", pool: pool, node: node("pool", "dedicated=search:NoExecute"), pod: member},
		{name: "a taint of the pool's choosing", pool: custom, node: node("pool", "example.com/gpu:NoSchedule"), pod: member, wantPass: true},
		{name: "then not the default one", pool: custom, node: node("pool", poolTaint), pod: member},
		{name: "off the pool's nodes", pool: custom, node: node("worker", "example.com/gpu:NoSchedule"), pod: member},
		{name: "DedicatedPool off", options: without("multiPoint", "DedicatedPool"), pool: pool, node: node("pool", poolTaint), pod: member},

		{name: "a tolerated taint", node: node("worker", "a=b:NoExecute"), pod: kit.Pod("p", "", "").Tolerations(kit.Tolerating("a=b:NoExecute")).Obj(), wantPass: true},
		{name: "a soft taint", node: node("worker", "a=b:PreferNoSchedule"), pod: outsider, wantPass: true},
	} {
		row := kit.FilterCase{Name: tc.name, Options: tc.options, Objects: []runtime.Object{tc.node, logs, kit.Team("search")}, Pod: tc.pod}
		if tc.pool != nil {
			row.Objects = append(row.Objects, tc.pool)
		}
		if !tc.wantPass {
			row.WantCode, row.WantReason = fwk.UnschedulableAndUnresolvable, "untolerated taint"
		}
		cases = append(cases, row)
	}
	kit.RunFilterCases(t, taintlift.Name, cases)
}

func TestHints(t *testing.T) {
	c, pod := kit.New(t, kit.Options{}, node("a", "a:NoSchedule")), kit.Pod("p", "", "").Obj()
	c.Try(pod)
	for _, tc := range []struct {
		name          string
		before, after *v1.Node
		want          bool
	}{
		{"a new master", nil, node(kit.ControlPlane, masterTaint), true},
		{"only a lifted taint is left", node(kit.ControlPlane, masterTaint, "a:NoSchedule"), node(kit.ControlPlane, masterTaint), true},
		{"a label makes the taint liftable", node("worker", masterTaint), node(kit.ControlPlane, masterTaint), true},
		{"the node was never in the way", node("a"), node("b"), false},
		{"an unrelated label", node("a", "a:NoSchedule"), node("b", "a:NoSchedule"), false},
		{"a new node with a taint that is not lifted", nil, node("b", "a:NoSchedule"), false},
		{"one of two taints goes", node("a", "a:NoSchedule", "b:NoSchedule"), node("a", "a:NoSchedule"), false},
		{"NoExecute remains", node("a", "a:NoExecute"), node("b", "a:NoExecute"), false},
	} {
		if got := kit.Retries(c, taintlift.Name, pod, tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
}

func BenchmarkFilter(b *testing.B) {
	kit.BenchmarkFilter(b, kit.New(b, kit.Options{}, node(kit.ControlPlane, masterTaint)), taintlift.Name, kit.Pod("p", "", "").Obj())
}
