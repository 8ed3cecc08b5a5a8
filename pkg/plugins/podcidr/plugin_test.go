package podcidr_test

import (
	"bytes"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/pkg/plugins/podcidr"
	kit "berth.dev/berth/test/schedtest"
)

// slash30 has one address.
func slash30(objects ...runtime.Object) []runtime.Object {
	return append(objects, kit.WithCIDRs(kit.Node("n", "4", "8Gi"), "10.0.0.0/30"))
}

func resident(name string) *st.PodWrapper { return kit.Pod(name, "", "").Node("n") }

func onHost(pod *st.PodWrapper) *v1.Pod {
	pod.Spec.HostNetwork = true
	return pod.Obj()
}

func at(pod *st.PodWrapper, ip string) *v1.Pod {
	pod.Status.PodIP = ip
	return pod.Obj()
}

func TestFilter(t *testing.T) {
	pod, logs := kit.Pod("p", "", "").Obj(), kit.DaemonSet("logs", nil)
	deferred := resident("a").Obj()
	deferred.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Status: v1.ConditionTrue, Reason: v1.PodReasonDeferred}}
	kit.RunFilterCases(t, podcidr.Name, []kit.FilterCase{
		{Name: "the last address", Objects: slash30(), Pod: pod},
		{Name: "none left", Objects: slash30(resident("a").Obj()), Pod: pod, WantCode: fwk.Unschedulable, WantReason: "pod IP"},
		{Name: "none at all", Args: "reserved: 1", Objects: slash30(), Pod: pod, WantCode: fwk.UnschedulableAndUnresolvable, WantReason: "pod IP"},
		{Name: "a terminating pod holds one", Objects: slash30(resident("a").Terminating().Obj()), Pod: pod, WantCode: fwk.Unschedulable},
		{Name: "host and finished pods hold none", Objects: slash30(onHost(resident("a")), resident("b").Phase(v1.PodFailed).Obj()), Pod: pod},
		{Name: "a host pod needs none", Objects: slash30(resident("a").Obj()), Pod: onHost(kit.Pod("p", "", ""))},
		{Name: "nor does a deferred resize", Objects: slash30(resident("a").Obj()), Pod: deferred},
		{Name: "a daemon needs one", Objects: slash30(resident("a").Obj(), logs), Pod: kit.Of("DaemonSet", logs, kit.Pod("p", "", "")).Obj(), WantCode: fwk.Unschedulable},
		{Name: "a nominated pod holds one", Objects: slash30(), Nominated: kit.Pod("next", "", "").Obj(), Pod: pod, WantCode: fwk.Unschedulable},
		{Name: "eviction frees one", Objects: slash30(resident("a").Obj()), Evicted: []string{"a"}, Pod: pod},
		{Name: "an address outside the range", Objects: slash30(at(resident("a"), "192.0.2.1")), Pod: pod},
		{Name: "the host's address shows nothing", Objects: slash30(resident("a").Obj(), onHost(&st.PodWrapper{Pod: *at(resident("b"), "192.0.2.1")})), Pod: pod, WantCode: fwk.Unschedulable},
		{Name: "a dry run forgets no address", Objects: slash30(at(resident("a"), "192.0.2.1"), resident("b").Obj()), Evicted: []string{"a"}, Pod: pod},
		{Name: "Cilium's range", Objects: slash30(&kube.CiliumNode{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Spec: []byte(`{"ipam": {"podCIDRs": ["10.1.0.0/29"]}}`)}, resident("a").Obj()), Pod: pod},
		{Name: "a malformed override", Objects: []runtime.Object{kit.Node("n", "4", "8Gi").Annotation("berth.dev/pod-ips", "many").Obj()},
			Pod: pod, WantCode: fwk.UnschedulableAndUnresolvable, WantReason: "malformed pod IP"},
	})
}

func TestHints(t *testing.T) {
	c, pod := kit.New(t, kit.Options{}, slash30(resident("a").Obj(), kit.WithCIDRs(kit.Node("roomy", "4", "8Gi"), "10.1.0.0/24"))...), kit.Pod("p", "", "").Obj()
	if c.Filter(pod, "n").IsSuccess() || !c.Filter(pod, "roomy").IsSuccess() {
		t.Fatal("want the pod refused on n alone")
	}
	for _, tc := range []struct {
		name          string
		before, after *v1.Pod
		want          bool
	}{
		{"a holder goes", resident("a").Obj(), nil, true},
		{"one goes from a node that refused nobody", resident("a").Node("roomy").Obj(), nil, false},
		{"a host pod goes", onHost(resident("a")), nil, false},
		{"a pod is bound", nil, resident("a").Obj(), false},
		{"a pod gets an address in the range", resident("a").Obj(), at(resident("a"), "10.0.0.2"), false},
		{"a pod gets one outside it", resident("a").Obj(), at(resident("a"), "192.0.2.1"), true},
		{"a pod appears with one outside it", nil, at(resident("a"), "192.0.2.1"), true},
	} {
		if got := kit.Retries(c, podcidr.Name, pod, tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
	for cidr, want := range map[string]bool{"10.0.0.0/30": true, "10.0.0.0/31": false} {
		if got := kit.Retries(c, podcidr.Name, pod, nil, kit.WithCIDRs(kit.Node("new", "1", "1Gi"), cidr)); got != want {
			t.Errorf("a new node with %s: retried is %v, want %v", cidr, got, want)
		}
	}
}

func TestSignatureHoldsHostNetwork(t *testing.T) {
	c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: ControlPlaneHeadroom}]}}}"})
	if bytes.Equal(c.Profile.SignPod(c.Ctx, kit.Pod("a", "", "").Obj()), c.Profile.SignPod(c.Ctx, onHost(kit.Pod("b", "", "")))) {
		t.Error("a pod that needs an address is signed like one that does not")
	}
}

func BenchmarkFilter(b *testing.B) {
	for name, cidr := range map[string]string{"roomy": "10.0.0.0/24", "full": "10.0.0.0/27"} {
		b.Run(name, func(b *testing.B) {
			c := kit.New(b, kit.Options{}, kit.WithCIDRs(kit.Node("n", "4", "8Gi"), cidr))
			for i := range 29 {
				c.Put(at(resident(fmt.Sprint("r", i)), fmt.Sprint("10.0.0.", i+2)))
			}
			kit.BenchmarkFilter(b, c, podcidr.Name, kit.Pod("p", "", "").Obj())
		})
	}
}
