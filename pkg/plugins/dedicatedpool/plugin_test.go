package dedicatedpool_test

import (
	"bytes"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/pkg/plugins/dedicatedpool"
	kit "berth.dev/berth/test/schedtest"
)

const ownTaint = "dedicated=search:NoSchedule"

func shared() *st.NodeWrapper   { return kit.Node("n", "4", "8Gi") }
func inPool() *st.NodeWrapper   { return shared().Label("pool", "search") }
func outsider() *st.PodWrapper  { return kit.Pod("outsider", "", "") }
func member() *st.PodWrapper    { return kit.Pod("member", "", "").Namespace("search") }
func tolerator() *st.PodWrapper { return outsider().Tolerations(kit.Tolerating(ownTaint)) }

func search(placement v1alpha1.Placement, outsiders v1alpha1.Outsiders, objects ...runtime.Object) []runtime.Object {
	return append(objects, kit.Team("search"), kit.Pool("search", placement, outsiders))
}

func TestFilter(t *testing.T) {
	const never = fwk.UnschedulableAndUnresolvable
	logs := kit.DaemonSet("logs", nil)
	tainted := shared().Taints(kit.Taints(ownTaint)).Obj()
	kit.RunFilterCases(t, dedicatedpool.Name, []kit.FilterCase{
		{Name: "a member", Objects: search("", "", inPool().Obj()), Pod: member().Obj()},
		{Name: "an outsider", Objects: search("", "", inPool().Obj()), Pod: outsider().Obj(), WantCode: never, WantReason: "dedicated pool"},
		{Name: "the object overrides the taint", Objects: search("", "", inPool().Taints(kit.Taints(ownTaint)).Obj()), Pod: tolerator().Obj(), WantCode: never, WantReason: "dedicated pool"},
		{Name: "a last resort", Objects: search("", v1alpha1.OutsidersLastResort, inPool().Obj()), Pod: outsider().Obj()},
		{Name: "a confined member", Objects: search(v1alpha1.PlacementRequired, "", shared().Obj()), Pod: member().Obj(), WantCode: never, WantReason: "outside the dedicated pool"},
		{Name: "an unseen namespace", Objects: search("", "", shared().Obj()), Pod: outsider().Namespace("new").Obj(), WantCode: never, WantReason: "namespace"},
		{Name: "which needs no pools to matter", Objects: []runtime.Object{shared().Obj()}, Pod: outsider().Namespace("new").Obj()},
		{Name: "a daemon", Objects: search("", "", inPool().Obj(), logs), Pod: kit.Of("DaemonSet", logs, outsider()).Obj()},
		{Name: "a daemon of another namespace's set", Objects: search("", "", inPool().Obj(), logs, kit.Team("other")),
			Pod: kit.Of("DaemonSet", logs, outsider()).Namespace("other").Obj(), WantCode: never, WantReason: "dedicated pool"},
		{Name: "a taint's pool", Objects: []runtime.Object{tainted}, Pod: tolerator().Obj()},
		{Name: "its outsider", Objects: []runtime.Object{tainted}, Pod: outsider().Obj(), WantCode: never, WantReason: "taint of a dedicated pool"},
	})
}

func TestMayEvict(t *testing.T) {
	logs := kit.DaemonSet("logs", nil)
	c := kit.New(t, kit.Options{}, search("", v1alpha1.OutsidersLastResort, logs)...)
	stock, _ := plugin.Named[*defaultpreemption.DefaultPreemption](c.Profile, defaultpreemption.Name)
	soft := shared().Taints(kit.Taints("dedicated=x:PreferNoSchedule"))
	softMember := outsider().Tolerations(kit.Tolerating("dedicated=x:PreferNoSchedule"))
	for _, tc := range []struct {
		name              string
		preemptor, victim *st.PodWrapper
		node              *st.NodeWrapper
		want              bool
	}{
		{"an outsider, a member", outsider(), member(), inPool(), false},
		{"an outsider, an outsider", outsider(), outsider(), inPool(), true},
		{"a member, a member", member(), member(), inPool(), true},
		{"a member, an outsider", member(), outsider(), inPool(), true},
		{"a member that spilled has no immunity", outsider(), member(), shared(), true},
		{"a daemon follows stock rules", kit.Of("DaemonSet", logs, outsider()), member(), inPool(), true},
		{"a taint's pool", outsider(), softMember, soft, false},
	} {
		c.Put(tc.node.Obj())
		c.Try(tc.preemptor.Obj())
		info := framework.NewNodeInfo(tc.victim.Node(tc.node.Name("n").Obj().Name).Obj())
		info.SetNode(tc.node.Obj())
		if got := stock.IsEligiblePod(info, preemption.NewPodVictim(info.GetPods()[0], nil, nil), tc.preemptor.Obj()); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}

func TestHints(t *testing.T) {
	c := kit.New(t, kit.Options{}, search(v1alpha1.PlacementRequired, "")...)
	for _, tc := range []struct {
		name          string
		pod           *st.PodWrapper
		before, after *v1.Node
		want          bool
	}{
		{"a node joins the member's pool", member(), shared().Obj(), inPool().Obj(), true},
		{"a shared node for a confined member", member(), nil, shared().Obj(), false},
		{"a node leaves the pool", outsider(), inPool().Obj(), shared().Obj(), true},
		{"a pool node for an outsider", outsider(), nil, inPool().Obj(), false},
		{"an unrelated label on an open node", member(), inPool().Obj(), inPool().Label("a", "b").Obj(), false},
		{"and on a closed one", outsider(), inPool().Obj(), inPool().Label("a", "b").Obj(), false},
		{"a taint's pool ends", outsider(), shared().Taints(kit.Taints(ownTaint)).Obj(), shared().Obj(), true},
	} {
		if got := kit.Retries(c, dedicatedpool.Name, tc.pod.Obj(), tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
	for name, tc := range map[string]struct {
		after *st.PodWrapper
		want  bool
	}{"label": {outsider().Label("a", "b"), true}, "toleration": {tolerator(), true}, "annotation": {outsider().Annotation("a", "b"), false}} {
		if got := kit.Retries(c, dedicatedpool.Name, outsider().Obj(), outsider().Obj(), tc.after.Obj()); got != tc.want {
			t.Errorf("the pod's new %s: retried is %v, want %v", name, got, tc.want)
		}
	}
}

func TestSignatureHoldsEveryInput(t *testing.T) {
	c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}, {name: DedicatedPool}]}}}"})
	base := c.Profile.SignPod(c.Ctx, outsider().Obj())
	forged := kit.Of("DaemonSet", kit.DaemonSet("logs", nil), outsider())
	forged.Obj().Labels = nil
	for name, other := range map[string]*st.PodWrapper{"namespace": member(), "labels": outsider().Label("a", "b"), "tolerations": tolerator(), "DaemonSet": forged, "requests": kit.Pod("outsider", "1", "")} {
		if bytes.Equal(base, c.Profile.SignPod(c.Ctx, other.Obj())) {
			t.Errorf("the signature leaves out the %s", name)
		}
	}
}

func BenchmarkFilter(b *testing.B) {
	c := kit.New(b, kit.Options{}, kit.Team("p0"))
	for i := range 20 {
		c.Put(kit.Pool(fmt.Sprint("p", i), "", ""))
	}
	for i := range 1000 {
		c.Put(kit.Node(fmt.Sprint("n", i), "4", "8Gi").Label("pool", fmt.Sprint("p", i%20)).Obj())
	}
	kit.BenchmarkFilter(b, c, dedicatedpool.Name, outsider().Namespace("p0").Obj())
}

// An outsider that was there before the pool may still grow in place.
func TestDeferredResizeIsSkipped(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.InPlacePodVerticalScalingSchedulerPreemption, true)
	pod := outsider().Node("n").Obj()
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodResizePending, Status: v1.ConditionTrue, Reason: v1.PodReasonDeferred}}
	if status := kit.New(t, kit.Options{}, search("", "", inPool().Obj(), pod)...).Filter(pod, "n"); !status.IsSuccess() {
		t.Errorf("got %v, want the pod let through", status)
	}
}
