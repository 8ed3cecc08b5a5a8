package daemonsetgate_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/pkg/plugins/daemonsetgate"
	kit "berth.dev/berth/test/schedtest"
)

const args = "daemonSets: [default/logs, default/gpu, default/absent]"

var logs, gpu = kit.DaemonSet("logs", nil), kit.DaemonSet("gpu", map[string]string{"gpu": "yes"})

func worker() *st.NodeWrapper { return kit.Node("n", "4", "8Gi") }

func shipper() *st.PodWrapper { return kit.Of("DaemonSet", logs, kit.Pod("shipper", "", "")).Node("n") }

func TestFilter(t *testing.T) {
	pod, ready := kit.Pod("p", "", "").Obj(), kit.Ready(shipper()).Obj()
	replaced, deleting := logs.DeepCopy(), logs.DeepCopy()
	replaced.UID, deleting.DeletionTimestamp = "new", new(metav1.Now())
	cases := []kit.FilterCase{
		{Name: "Ready", Objects: []runtime.Object{worker().Obj(), logs, gpu, ready}},
		{Name: "no pod", Objects: []runtime.Object{worker().Obj(), logs}, WantReason: "DaemonSet"},
		{Name: "not Ready", Objects: []runtime.Object{worker().Obj(), logs, shipper().Obj()}, WantReason: "DaemonSet"},
		{Name: "terminating", Objects: []runtime.Object{worker().Obj(), logs, kit.Ready(shipper()).Terminating().Obj()}, WantReason: "DaemonSet"},
		{Name: "a pod of an earlier set", Objects: []runtime.Object{worker().Obj(), replaced, ready}, WantReason: "DaemonSet"},
		{Name: "each set must be Ready", Objects: []runtime.Object{worker().Label("gpu", "yes").Obj(), logs, gpu, ready}, WantReason: "DaemonSet"},
		{Name: "a set being deleted", Objects: []runtime.Object{worker().Obj(), deleting}},
		{Name: "a set that only a lifted taint keeps off", Objects: []runtime.Object{kit.Master("n", "4", "8Gi").Obj(), logs}, WantReason: "DaemonSet"},
		{Name: "a set that another taint keeps off", Objects: []runtime.Object{worker().Taints(kit.Taints("gpu:NoSchedule")).Obj(), logs}, Pod: kit.Pod("p", "", "").Toleration("gpu").Obj()},
		{Name: "a dry run keeps the evidence", Objects: []runtime.Object{worker().Obj(), logs, ready}, Evicted: []string{"shipper"}},
		{Name: "a daemon is not gated", Objects: []runtime.Object{worker().Obj(), logs}, Pod: shipper().Node("").Obj()},
	}
	for i := range cases {
		if cases[i].Args = args; cases[i].Pod == nil {
			cases[i].Pod = pod
		}
		if cases[i].WantReason != "" {
			cases[i].WantCode = fwk.UnschedulableAndUnresolvable
		}
	}
	kit.RunFilterCases(t, daemonsetgate.Name, cases)
}

func TestHints(t *testing.T) {
	c, pod := kit.New(t, kit.Options{Profile: kit.WithArgs(daemonsetgate.Name, args)}, logs, gpu), kit.Pod("p", "", "").Obj()
	for _, tc := range []struct {
		name          string
		before, after *v1.Pod
		want          bool
	}{
		{"turns Ready", shipper().Obj(), kit.Ready(shipper()).Obj(), true},
		{"appears Ready", nil, kit.Ready(shipper()).Obj(), true},
		{"is bound", nil, shipper().Obj(), false},
		{"stays Ready", kit.Ready(shipper()).Obj(), kit.Ready(shipper()).Label("a", "b").Obj(), false},
		{"is no daemon", nil, kit.Ready(kit.Pod("web", "", "")).Node("n").Obj(), false},
	} {
		if got := kit.Retries(c, daemonsetgate.Name, pod, tc.before, tc.after); got != tc.want {
			t.Errorf("a pod that %s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
	plain, withGPU := worker().Obj(), worker().Label("gpu", "yes").Obj()
	if !kit.Retries(c, daemonsetgate.Name, pod, withGPU, plain) || kit.Retries(c, daemonsetgate.Name, pod, plain, withGPU) {
		t.Error("a pod should be retried when a node leaves a DaemonSet, and not when it joins one")
	}
}

func BenchmarkFilter(b *testing.B) {
	c := kit.New(b, kit.Options{Profile: kit.WithArgs(daemonsetgate.Name, args)}, worker().Obj(), logs, gpu, kit.Ready(shipper()).Obj())
	kit.BenchmarkFilter(b, c, daemonsetgate.Name, kit.Pod("p", "", "").Obj())
}
