package controlplaneheadroom_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	plugin "berth.dev/berth/pkg/plugins/controlplaneheadroom"
	kit "berth.dev/berth/test/schedtest"
)

const (
	percentAnnotation = "berth.dev/max-utilization-percent"
	optOut            = "berth.dev/control-plane"
)

// master lends 3200m − 500m = 2700m of CPU, and 8Gi − 1Gi = 7Gi of memory.
func master() *st.NodeWrapper { return kit.Master("n", "4", "10Gi") }

func with(objects ...runtime.Object) []runtime.Object { return objects }

func privileged(pod *st.PodWrapper) *st.PodWrapper {
	pod.Spec.Containers[0].SecurityContext = &v1.SecurityContext{Privileged: new(true)}
	return pod
}

func limited(pod *st.PodWrapper, memory string) *st.PodWrapper {
	pod.Spec.Containers[0].Resources.Limits = v1.ResourceList{v1.ResourceMemory: resource.MustParse(memory)}
	return pod
}

func static(name, cpu string) *v1.Pod {
	return kit.Pod(name, cpu, "").Annotation(v1.MirrorPodAnnotationKey, name).Node("n").Obj()
}

func pressured(condition v1.NodeConditionType) *v1.Node {
	return master().Condition(condition, v1.ConditionTrue, "", "").Obj()
}

func other(condition v1.NodeConditionType, status v1.ConditionStatus) *v1.Node {
	return kit.Master("other", "4", "10Gi").Condition(condition, status, "", "").Obj()
}

func TestFilter(t *testing.T) {
	const never, notNow = fwk.UnschedulableAndUnresolvable, fwk.Unschedulable
	small, logs := kit.Pod("p", "100m", "").Obj(), kit.DaemonSet("logs", nil)
	everywhere := []v1.Toleration{{Operator: v1.TolerationOpExists}}
	sampled := func(milliCPU int, age time.Duration) runtime.Object {
		return kit.Usage("n", fmt.Sprint(milliCPU, "m"), "0", age)
	}
	placed := func(cpu string, age time.Duration) *v1.Pod {
		return kit.Pod("old", cpu, "").Node("n").CreationTimestamp(metav1.NewTime(time.Now().Add(-age))).Obj()
	}
	worker, unsized, stateful := kit.Node("w", "4", "10Gi").Obj(), kit.Pod("p", "", "").Obj(), kit.Pod("p", "1", "").PVC("data").Obj()
	down, databases := other(v1.NodeReady, v1.ConditionUnknown), kit.Team("databases")
	databases.Labels[optOut] = "never"
	tooLarge := limited(kit.Pod("p", "", "1Mi"), "7169Mi").Obj()
	resizing := kit.Pod("p", "1", "").Node("n").Condition(v1.PodResizePending, v1.ConditionTrue, v1.PodReasonDeferred).Obj()
	asDefault := kit.Options{Profile: "{schedulerName: default-scheduler}"}
	noBinding := kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: VolumeBinding}, {name: VolumeZone}]}}}"}
	class := func(provisioner string) runtime.Object {
		return st.MakeStorageClass().Name("local").Provisioner(provisioner).Obj()
	}
	claim := func(volume string) runtime.Object {
		return st.MakePersistentVolumeClaim().Namespace("default").Name("data").StorageClassName(new("local")).VolumeName(volume).Obj()
	}
	guard := kit.Ready(kit.Guard("n")).Obj()
	besideWorkers := []kit.FilterCase{
		{Name: "exactly the headroom", Objects: with(master().Obj()), Pod: kit.Pod("p", "2700m", "7Gi").Obj()},
		{Name: "a millicore more", Objects: with(master().Obj()), Pod: kit.Pod("p", "2701m", "").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "a worker has no headroom rule", Objects: with(kit.Node("n", "4", "10Gi").Obj()), Pod: privileged(kit.Pod("p", "4", "")).Obj()},
		{Name: "known by any label value", Objects: with(kit.Node("n", "4", "10Gi").Label("node-role.kubernetes.io/etcd", "false").Obj()),
			Pod: kit.Pod("p", "4", "").Obj(), WantCode: never, WantReason: "control-plane"},
		{Name: "static pods below the baseline", Objects: with(master().Obj(), static("etcd", "400m")), Pod: kit.Pod("p", "2700m", "").Obj()},
		{Name: "static pods above it", Objects: with(master().Obj(), static("etcd", "600m")), Pod: kit.Pod("p", "2700m", "").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "guests count", Objects: with(master().Obj(), placed("2650m", 0)), Pod: small, WantCode: notNow, WantReason: "headroom"},
		{Name: "evicting a guest helps", Objects: with(master().Obj(), placed("2650m", 0)), Pod: small, Evicted: []string{"old"}},
		{Name: "evicting a mirror pod does not", Objects: with(master().Obj(), static("etcd", "3150m")), Pod: small, Evicted: []string{"etcd"}, WantCode: never, WantReason: "headroom"},
		{Name: "a nominated pod counts", Objects: with(master().Obj()), Nominated: kit.Pod("next", "2650m", "").Obj(), Pod: small, WantCode: notNow, WantReason: "headroom"},
		{Name: "one baseline field keeps the other", Args: "baseline: {cpu: 0}", Objects: with(master().Obj()), Pod: kit.Pod("p", "3200m", "7169Mi").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "the node's own percentage", Objects: with(master().Annotation(percentAnnotation, "100").Obj()), Pod: kit.Pod("p", "3500m", "").Obj()},
		{Name: "a malformed percentage", Objects: with(master().Annotation(percentAnnotation, "lots").Obj()), Pod: small, WantCode: never, WantReason: "malformed"},
		{Name: "memory pressure", Objects: with(pressured(v1.NodeMemoryPressure)), Pod: small, WantCode: never, WantReason: "pressure"},
		{Name: "disk pressure", Objects: with(pressured(v1.NodeDiskPressure)), Pod: small, WantCode: never, WantReason: "pressure"},
		{Name: "PID pressure", Objects: with(pressured(v1.NodePIDPressure)), Pod: small, WantCode: never, WantReason: "pressure"},

		{Name: "privileged", Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Obj(), WantCode: never, WantReason: "pod security"},
		{Name: "privileged and trusted", Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Namespace("kube-system").Obj()},
		{Name: "trust buys no headroom", Objects: with(master().Obj()), Pod: kit.Pod("p", "3", "").Namespace("kube-system").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "restricted", Args: "podSecurity: restricted", Objects: with(master().Obj()), Pod: small, WantCode: never, WantReason: "pod security"},
		{Name: "a limit required", Args: "requireMemoryLimit: true", Objects: with(master().Obj()), Pod: small, WantCode: never, WantReason: "memory limit"},

		{Name: "Never", Args: "use: Never", Objects: with(master().Obj()), Pod: kit.Pod("p", "", "").Tolerations(everywhere).Obj(), WantCode: never, WantReason: "control-plane"},
		{Name: "NoWorkers with one", Args: "use: NoWorkers", Objects: with(master().Obj()), Pod: small, WantCode: never, WantReason: "control-plane"},

		{Name: "known by a label's value", Args: "nodeLabels: [role=master]", Objects: with(kit.Node("n", "4", "10Gi").Label("role", "master").Obj()),
			Pod: kit.Pod("p", "4", "").Obj(), WantCode: never, WantReason: "control-plane"},
		{Name: "and not by another", Args: "nodeLabels: [role=master]", Objects: with(kit.Node("n", "4", "10Gi").Label("role", "worker").Obj()), Pod: kit.Pod("p", "4", "").Obj()},
		{Name: "trusted by prefix", Args: "trustedNamespaces: ['open*']", Objects: with(master().Obj(), kit.Team("openshift")), Pod: privileged(kit.Pod("p", "", "")).Namespace("openshift").Obj()},
		{Name: "a name is no prefix", Objects: with(master().Obj(), kit.Team("kube-system-2")), Pod: privileged(kit.Pod("p", "", "")).Namespace("kube-system-2").Obj(), WantCode: never, WantReason: "pod security"},

		{Name: "a pod labelled never", Objects: with(master().Obj()), Pod: kit.Pod("p", "", "").Namespace("kube-system").Label(optOut, "never").Obj(), WantCode: never, WantReason: "labelled"},
		{Name: "a namespace labelled never", Objects: with(master().Obj(), databases), Pod: kit.Pod("p", "", "").Namespace("databases").Obj(), WantCode: never, WantReason: "labelled"},
		{Name: "a namespace not yet seen", Objects: with(master().Obj()), Pod: kit.Pod("p", "", "").Namespace("databases").Obj(), WantCode: never, WantReason: "namespace"},

		{Name: "a master is down", Objects: with(master().Obj(), down), Pod: small, WantCode: never, WantReason: "is down"},
		{Name: "a master has no vote", Objects: with(master().Obj(), other("EtcdIsVoter", v1.ConditionFalse)), Pod: small, WantCode: never, WantReason: "is down"},
		{Name: "a master is Ready", Objects: with(master().Obj(), other(v1.NodeReady, v1.ConditionTrue)), Pod: small},
		{Name: "down, and the pod trusted", Objects: with(master().Obj(), down), Pod: kit.Pod("p", "1", "").Namespace("kube-system").Obj()},
		{Name: "down, and never closed", Args: "closeWhileDegraded: Never", Objects: with(master().Obj(), down), Pod: small},

		{Name: "a local claim", Options: noBinding, Objects: with(master().Obj(), class("rancher.io/local-path"), claim("")), Pod: stateful, WantCode: never, WantReason: "local volume"},
		{Name: "one that is bound", Options: noBinding, Objects: with(master().Obj(), class("rancher.io/local-path"), claim("pv")), Pod: stateful},
		{Name: "a claim that can move", Options: noBinding, Objects: with(master().Obj(), class("driver.longhorn.io"), claim("")), Pod: stateful},

		{Name: "the default scheduler boots a critical pod", Options: asDefault, Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "4", "")).Priority(2e9).Obj()},
		{Name: "Berth's own profile does not", Objects: with(master().Obj()), Pod: kit.Pod("p", "4", "").Priority(2e9).Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "the default scheduler trusts a toleration by key", Options: asDefault, Objects: with(master().Obj()),
			Pod: privileged(kit.Pod("p", "", "")).Toleration(kit.ControlPlane).Obj()},
		{Name: "within the headroom", Options: asDefault, Objects: with(master().Obj()), Pod: kit.Pod("p", "4", "").Toleration(kit.ControlPlane).Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "or one with no key", Options: asDefault, Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Tolerations(everywhere).Obj()},
		{Name: "and no other", Options: asDefault, Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Toleration("gpu").Obj(), WantCode: never, WantReason: "pod security"},
		{Name: "with workers it does not", Options: asDefault, Objects: with(master().Taints(nil).Obj()), Pod: privileged(kit.Pod("p", "", "")).Obj(), WantCode: never, WantReason: "pod security"},
		{Name: "but for a pod that maintains it", Options: asDefault, Objects: with(master().Taints(nil).Obj()),
			Pod: privileged(kit.Pod("p", "", "")).SchedulerName(v1.DefaultSchedulerName).NodeSelector(map[string]string{v1.LabelHostname: "n"}).Obj()},

		{Name: "a deferred resize is not a new pod", Args: "use: Never", Objects: with(master().Obj()), Pod: resizing},
		{Name: "a daemon is exempt", Objects: with(master().Obj(), logs), Pod: kit.Of("DaemonSet", logs, privileged(kit.Pod("p", "4", ""))).Tolerations(everywhere).Obj()},
		{Name: "a forged daemon is not", Objects: with(master().Obj()), Pod: kit.Of("DaemonSet", logs, privileged(kit.Pod("p", "", ""))).Obj(), WantCode: never, WantReason: "pod security"},

		{Name: "a sample with room", Objects: with(sampled(3100, time.Minute), master().Obj()), Pod: small},
		{Name: "a sample without", Objects: with(sampled(3101, time.Minute), master().Obj()), Pod: small, WantCode: notNow, WantReason: "headroom"},
		{Name: "a stale sample", Objects: with(sampled(4000, 2*time.Minute), master().Obj()), Pod: small},
		{Name: "liveUsage off", Args: "liveUsage: false", Objects: with(sampled(4000, 0), master().Obj()), Pod: small},
		{Name: "a low sample relaxes nothing", Objects: with(sampled(1, 0), master().Obj(), placed("2650m", time.Hour)), Pod: small, WantCode: notNow, WantReason: "headroom"},
		{Name: "a pod in the sample counts once", Objects: with(sampled(3000, time.Minute), master().Obj(), placed("1", time.Hour)), Pod: small},
		{Name: "a pod placed since is added", Objects: with(sampled(3000, time.Minute), master().Obj(), placed("1", time.Second)), Pod: small, WantCode: notNow, WantReason: "headroom"},
		{Name: "so is a nominated one", Objects: with(sampled(3000, 0), master().Obj()), Nominated: kit.Pod("next", "1", "").Obj(), Pod: small, WantCode: notNow, WantReason: "headroom"},

		{Name: "a guarded master charges no limit", Objects: with(master().Obj(), limited(kit.Pod("g", "", "1Mi"), "9Gi").Node("n").Obj()), Pod: limited(kit.Pod("p", "", "1Mi"), "9Gi").Obj()},
		{Name: "and takes a pod that states nothing", Objects: with(master().Obj()), Pod: unsized},
		{Name: "for a charge", Objects: with(master().Obj(), placed("2601m", 0)), Pod: unsized, WantCode: notNow, WantReason: "headroom"},
		{Name: "a required limit is charged", Args: "requireMemoryLimit: true", Objects: with(master().Obj()), Pod: tooLarge, WantCode: never, WantReason: "headroom"},
		{Name: "a dry run that evicts the guard changes nothing", Objects: with(master().Obj()), Pod: small, Evicted: []string{guard.Name}},
	}
	for i := range besideWorkers {
		besideWorkers[i].Objects = append(besideWorkers[i].Objects, worker, guard)
	}
	terminating := kit.Ready(kit.Guard("n")).Terminating().Obj()
	unguarded := []kit.FilterCase{
		{Name: "no guard and no limit", Objects: with(master().Obj(), worker), Pod: small, WantCode: never, WantReason: "memory limit"},
		{Name: "a guard that is not Ready", Objects: with(master().Obj(), worker, kit.Guard("n").Obj()), Pod: small, WantCode: never, WantReason: "berth-guard"},
		{Name: "a guard that is terminating", Objects: with(master().Obj(), worker, terminating), Pod: small, WantCode: never, WantReason: "berth-guard"},
		{Name: "a guard outside kube-system", Objects: with(master().Obj(), worker, kit.Ready(kit.Guard("n")).Namespace("default").Obj()), Pod: small, WantCode: never, WantReason: "berth-guard"},
		{Name: "no guard and a limit", Objects: with(master().Obj(), worker), Pod: limited(kit.Pod("p", "", "1Mi"), "7Gi").Obj()},
		{Name: "no guard and too high a limit", Objects: with(master().Obj(), worker), Pod: tooLarge, WantCode: never, WantReason: "headroom"},
		{Name: "no guard and a trusted pod", Objects: with(master().Obj(), worker), Pod: kit.Pod("p", "", "").Namespace("kube-system").Obj()},
		{Name: "no guard and capMemory: Never", Args: "capMemory: Never", Objects: with(master().Obj(), worker), Pod: unsized},
	}
	untainted := master().Taints(nil).Obj()
	withNoWorkers := []kit.FilterCase{
		{Name: "NoWorkers with none", Args: "use: NoWorkers", Objects: with(master().Obj()), Pod: small},
		{Name: "down with no workers", Objects: with(master().Obj(), down), Pod: small},
		{Name: "one with no workers", Options: noBinding, Objects: with(master().Obj(), class("rancher.io/local-path"), claim("")), Pod: stateful},
		{Name: "with no workers, an untainted master takes any pod", Options: asDefault, Objects: with(master().Taints(nil).Obj()), Pod: privileged(kit.Pod("p", "", "")).Obj()},
		{Name: "all but the baseline", Objects: with(untainted), Pod: limited(kit.Pod("p", "3500m", "9Gi"), "20Gi").Obj()},
		{Name: "the baseline is kept", Objects: with(untainted), Pod: kit.Pod("p", "3501m", "").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "a pod that states nothing is free, even on a full node", Objects: with(untainted, placed("4", 0)), Pod: unsized},
		{Name: "a privileged pod that needs no taint lifted", Objects: with(untainted), Pod: privileged(kit.Pod("p", "", "")).Obj()},
		{Name: "one that needs it", Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Obj(), WantCode: never, WantReason: "pod security"},
		{Name: "one that tolerates it by name", Objects: with(master().Obj()), Pod: privileged(kit.Pod("p", "", "")).Toleration(kit.ControlPlane).Obj()},
		{Name: "measured CPU refuses nothing", Objects: with(untainted, sampled(4000, 0)), Pod: small},
		{Name: "measured memory does", Objects: with(untainted, kit.Usage("n", "1", "9Gi", 0)), Pod: kit.Pod("p", "", "2Gi").Obj(), WantCode: notNow, WantReason: "headroom"},
		{Name: "a percentage that is set holds", Args: "maxUtilizationPercent: 80", Objects: with(untainted), Pod: kit.Pod("p", "2701m", "").Obj(), WantCode: never, WantReason: "headroom"},
		{Name: "so does unsizedPod", Args: "unsizedPod: {cpu: 100m}", Objects: with(untainted, placed("3500m", 0)), Pod: unsized, WantCode: notNow, WantReason: "headroom"},
		{Name: "and podSecurity", Args: "podSecurity: baseline", Objects: with(untainted), Pod: privileged(kit.Pod("p", "", "")).Obj(), WantCode: never, WantReason: "pod security"},
		{Name: "and capMemory", Args: "capMemory: Always", Objects: with(untainted), Pod: small, WantCode: never, WantReason: "memory limit"},
	}
	cases := slices.Concat(besideWorkers, unguarded, withNoWorkers)
	for i := range cases {
		cases[i].Options.RealGuards = true
	}
	kit.RunFilterCases(t, plugin.Name, cases)
}

func TestHints(t *testing.T) {
	worker, pod := kit.Node("w", "4", "10Gi").Obj(), kit.Pod("p", "1", "").Obj()
	for _, tc := range []struct {
		name, args    string
		before, after *v1.Node
		want          bool
	}{
		{"a new node", "", nil, master().Obj(), true},
		{"a higher percentage", "", master().Obj(), master().Annotation(percentAnnotation, "90").Obj(), true},
		{"a lower one", "", master().Obj(), master().Annotation(percentAnnotation, "10").Obj(), false},
		{"a mended one", "", master().Annotation(percentAnnotation, "x").Obj(), master().Obj(), true},
		{"more memory", "", master().Obj(), kit.Master("n", "4", "20Gi").Obj(), true},
		{"pressure ends", "", pressured(v1.NodeDiskPressure), master().Obj(), true},
		{"an unrelated label", "", master().Obj(), master().Label("a", "b").Obj(), false},
		{"no longer a master", "", master().Obj(), kit.Node("n", "4", "10Gi").Obj(), true},
		{"its taint goes", "", master().Obj(), master().Taints(nil).Obj(), true},
		{"a worker goes", "", worker, nil, false},
		{"a master comes back", "", other(v1.NodeReady, v1.ConditionUnknown), other(v1.NodeReady, v1.ConditionTrue), true},
		{"a master that is down is deleted", "", other(v1.NodeReady, v1.ConditionUnknown), nil, true},
		{"a healthy one is", "", other(v1.NodeReady, v1.ConditionTrue), nil, false},
	} {
		if got := kit.Retries(kit.New(t, kit.Options{Profile: kit.WithArgs(plugin.Name, tc.args)}), plugin.Name, pod, tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}

	c := kit.New(t, kit.Options{}, master().Obj(), worker)
	guest := func(limit string) *st.PodWrapper { return limited(kit.Pod("g", "1", "1Mi"), limit) }
	for _, tc := range []struct {
		name          string
		before, after *v1.Pod
		want          bool
	}{
		{"a guest goes", guest("1Gi").Node("n").Obj(), nil, true},
		{"a nominee goes", guest("1Gi").NominatedNodeName("n").Obj(), nil, true},
		{"a worker's pod goes", guest("1Gi").Node("w").Obj(), nil, false},
		{"a guest's limit falls", guest("2Gi").Node("n").Obj(), guest("1Gi").Node("n").Obj(), true},
		{"a guest starts", guest("1Gi").Node("n").Obj(), kit.Ready(guest("1Gi")).Node("n").Obj(), false},
		{"the pod's own limit falls", guest("2Gi").Obj(), guest("1Gi").Obj(), true},
		{"the pod drops its label", guest("1Gi").Label(optOut, "never").Obj(), guest("1Gi").Obj(), true},
		{"the pod's status is written", guest("1Gi").Obj(), guest("1Gi").Condition(v1.PodScheduled, v1.ConditionFalse, "").Obj(), false},
	} {
		if got := kit.Retries(c, plugin.Name, pod, tc.before, tc.after); got != tc.want {
			t.Errorf("%s: retried is %v, want %v", tc.name, got, tc.want)
		}
	}
}

func TestSignatureHoldsEveryInput(t *testing.T) {
	c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: DedicatedPool}, {name: DaemonSetGate}]}}}"})
	pod := func(name string) *st.PodWrapper { return privileged(kit.Pod(name, "1", "1Mi")).Label("app", "logs") }
	base := c.Profile.SignPod(c.Ctx, pod("a").Obj())
	if twin := c.Profile.SignPod(c.Ctx, pod("b").Obj()); base == nil || !bytes.Equal(base, twin) {
		t.Fatalf("like pods are signed %s and %s", base, twin)
	}
	for name, other := range map[string]*st.PodWrapper{
		"memory limit":      limited(pod("b"), "1Gi"),
		"pod security":      kit.Pod("b", "1", "1Mi").Label("app", "logs"),
		"trusted namespace": pod("b").Namespace("kube-system"),
		"DaemonSet":         kit.Of("DaemonSet", kit.DaemonSet("logs", nil), pod("b")),
	} {
		if bytes.Equal(base, c.Profile.SignPod(c.Ctx, other.Obj())) {
			t.Errorf("the signature leaves out the %s", name)
		}
	}
}

func BenchmarkFilter(b *testing.B) {
	b.Run("worker", func(b *testing.B) {
		kit.BenchmarkFilter(b, kit.New(b, kit.Options{}, kit.Node("n", "64", "256Gi").Obj()), plugin.Name, kit.Pod("p", "1", "1Gi").Obj())
	})
	b.Run("master with 100 guests", func(b *testing.B) {
		c := kit.New(b, kit.Options{}, kit.Master("n", "64", "256Gi").Obj())
		for i := range 100 {
			c.Put(kit.Pod(fmt.Sprint("guest-", i), "100m", "1Gi").Node("n").Obj())
		}
		kit.BenchmarkFilter(b, c, plugin.Name, kit.Pod("p", "1", "1Gi").Obj())
	})
}
