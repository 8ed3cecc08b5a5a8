package controller_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

const (
	atAdmission = "Enforced=True/AtAdmission"
	optIn       = "berth-schedule"
)

func TestWithMutatingPolicies(t *testing.T) {
	cluster := sandboxtest.Start(t, sandbox.Options{PoolCRD: true})
	for _, test := range []struct {
		name string
		run  func(*fixture)
	}{
		{"status", testStatus},
		{"huge quantities", testHugeQuantities},
		{"taints", testTaints},
		{"enforcement waits for DaemonSets", testEnforcementWaits},
		{"overlapping pools", testOverlappingPools},
		{"deleted while down", testDeletedWhileDown},
		{"policies are repaired", testPoliciesAreRepaired},
		{"guard", testGuard},
		{"warn", testWarn},
		{"shared taint", testSharedTaint},
		{"opt-in", testOptIn},
		{"kubelets", testKubelets},
		{"rights", testRights},
		{"long selectors", testLongSelectors},
		{"unrelated pods", testUnrelatedPods},
		{"wrong answers", testWrongAnswers},
		{"idle", testIdle},
		{"outdated policies", testOutdatedPolicies},
		{"largest pool", testLargestPool},
		{"policies agree with the rules", testAgreement},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(newFixture(t, cluster)) })
	}
}

func TestWithNoCRDAndNoMutatingPolicies(t *testing.T) {
	const group = "admissionregistration.k8s.io/v1/"
	f := newFixture(t, sandboxtest.Start(t, sandbox.Options{APIServerFlags: []string{
		"--runtime-config=" + group + "mutatingadmissionpolicies=false," + group + "mutatingadmissionpolicybindings=false",
		"--disable-admission-plugins=MutatingAdmissionPolicy",
	}}))
	left := newNode("left", nil, dedicated("gone"))
	left.Annotations = labelSet{"berth.dev/added-taints": "dedicated=gone:NoSchedule"}
	f.create(left)
	controller := f.run(f.cluster.Access)
	f.awaitTaints(map[string]string{"left": untainted})
	if !strings.Contains(controller.log.String(), "Waiting for a CRD") {
		t.Error("the controller does not say what it waits for")
	}

	expect.Must(f, f.cluster.InstallPoolCRD(t.Context()))
	f.create(newPool("old", v1alpha1.EnforcementDeny))
	f.awaitCondition("old", "Enforced=True/WindowRemains", "a window remains", "members on other schedulers need the toleration")
	f.awaitPolicies("berth-guard-old")
	f.create(newNode("new", labelSet{"pool": "old"}))
	f.awaitTaints(map[string]string{"new": added("dedicated=old:NoSchedule")})

	crd := poolCRD()
	expect.Must(f, f.admin.Delete(t.Context(), crd))
	f.awaitTaints(map[string]string{"new": untainted})
	f.awaitPolicies()
	expect.Eventually(t, func() error {
		if err := f.admin.Get(t.Context(), client.ObjectKeyFromObject(crd), crd); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the CRD is not gone: %w", err)
		}
		return nil
	})
	expect.Must(f, f.cluster.InstallPoolCRD(t.Context()))
	expect.Eventually(t, func() error { return f.admin.Create(t.Context(), newPool("old", v1alpha1.EnforcementDeny)) })
	f.awaitTaints(map[string]string{"new": added("dedicated=old:NoSchedule")})
}

func TestMalformedPoolStopsNothingElse(t *testing.T) {
	f := newFixture(t, sandboxtest.Start(t, sandbox.Options{PoolCRD: true}))
	const taint = "dedicated=broken:NoSchedule"
	broken := newPool("broken", v1alpha1.EnforcementDeny)
	f.create(broken, newNode("closed", labelSet{"pool": "broken"}))
	controller := f.run(f.cluster.Access)
	f.awaitCondition("broken", atAdmission)
	f.awaitTaints(map[string]string{"closed": added(taint)})
	controller.stop()

	const anySpec = `[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": {"x-kubernetes-preserve-unknown-fields": true}},
		{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/x-kubernetes-validations"}]`
	expect.Must(f, f.admin.Patch(t.Context(), poolCRD(), client.RawPatch(types.JSONPatchType, []byte(anySpec))))
	// The typed client could not read the server's answer.
	stored := f.cluster.Client.Discovery().RESTClient()
	const path = "/apis/berth.dev/v1alpha1/dedicatedpools/broken"
	expect.Eventually(t, func() error {
		return stored.Patch(types.MergePatchType).AbsPath(path).Body([]byte(`{"spec": {"members": "everyone"}}`)).Do(t.Context()).Error()
	})
	t.Cleanup(func() { expect.Must(f, stored.Delete().AbsPath(path).Do(context.Background()).Error()) })

	f.run(f.cluster.Access)
	f.create(newPool("sound", v1alpha1.EnforcementDeny), newNode("new", labelSet{"pool": "sound"}))
	f.awaitCondition("sound", atAdmission)
	expect.Eventually(t, func() error {
		data, err := stored.Get().AbsPath(path).DoRaw(t.Context())
		if err != nil || !containsAll(string(data), v1alpha1.ReasonInvalidSpec, "spec.members") || strings.Contains(string(data), pools.MalformedAnnotation) {
			return fmt.Errorf("want a status that names the field, and no other change, got %s: %w", data, err)
		}
		return nil
	})
	f.awaitTaints(map[string]string{"closed": added(taint), "new": added("dedicated=sound:NoSchedule")})
	f.awaitPolicies(optIn, "berth-guard-broken", "berth-taint-broken", "berth-toleration-broken", "berth-guard-sound", "berth-taint-sound", "berth-toleration-sound")
}

// TestEnforcedComesFromTheProbe stores the policy on a server that never evaluates it.
func TestEnforcedComesFromTheProbe(t *testing.T) {
	f := newFixture(t, sandboxtest.Start(t, sandbox.Options{PoolCRD: true, APIServerFlags: []string{"--disable-admission-plugins=MutatingAdmissionPolicy"}}))
	f.run(f.cluster.Access)
	f.create(newPool("inert", v1alpha1.EnforcementDeny))
	f.awaitPolicies(optIn, "berth-guard-inert", "berth-taint-inert", "berth-toleration-inert")
	f.awaitCondition("inert", "Enforced=False/PoliciesPending", "policy berth-toleration-inert has not answered")
}

func requesting(cpu, memory string) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		pod.Spec.Containers[0].Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
	}
}

// testHugeQuantities has totals that overflow an int64, and a request that would take long to add to anything.
func testHugeQuantities(f *fixture) {
	f.create(newPool("huge", v1alpha1.EnforcementNone), newPod("default", "absurd", onNode("huge-1"), requesting("1e1000", "1e1000")))
	for _, name := range []string{"huge-1", "huge-2"} {
		node := newNode(name, labelSet{"pool": "huge"})
		node.Status.Capacity = v1.ResourceList{v1.ResourceCPU: resource.MustParse("1e1000"), v1.ResourceMemory: resource.MustParse("7Ei")}
		node.Status.Allocatable = node.Status.Capacity
		f.create(node, newPod("default", name, onNode(name), requesting("9e18", "7Ei")))
	}
	f.run(f.cluster.Access)
	f.awaitStatus("huge", func(got poolStatus) error {
		most := v1alpha1.Resources{CPU: resource.MustParse("1P"), Memory: resource.MustParse("1Ei")}
		if !cmp.Equal(got.Requested, &most) || !cmp.Equal(got.Allocatable, &most) || got.Summary.Memory != "1024Pi/1024Pi" || got.Summary.CPU != "1000000000000000/1000000000000000" {
			return fmt.Errorf("the status has %v of %v, and reads %+v", got.Requested, got.Allocatable, got.Summary)
		}
		return nil
	})
}

func testStatus(f *fixture) {
	ready := newNode("status-1", labelSet{"pool": "status"})
	ready.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	down := newNode("status-2", labelSet{"pool": "status"})
	down.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionFalse}}
	finished := newPod("status-a", "finished", onNode("status-1"), requesting("2", "4Gi"))
	finished.Status.Phase = v1.PodSucceeded
	f.create(ready, down, newNode("shared", nil), newNode("master", labelSet{controlPlaneLabel: ""}),
		newNamespace("status-a", labelSet{"team": "status"}), newNamespace("status-b", labelSet{"team": "status"}),
		newPod("status-a", "member", onNode("status-1"), requesting("1", "1Gi")),
		newPod("default", "outsider", onNode("status-2"), requesting("500m", "512Mi")),
		newPod("status-a", "spilled", onNode("shared"), requesting("2", "4Gi")),
		newPod("status-a", "pending", requesting("2", "4Gi")), finished,
		newPool("status", v1alpha1.EnforcementNone), newPool("empty", v1alpha1.EnforcementNone))
	f.run(f.cluster.Access)

	want := poolStatus{
		ObservedGeneration: 1, Nodes: new(int32(2)), ReadyNodes: new(int32(1)), MemberNamespaces: new(int32(2)),
		Requested:   &v1alpha1.Resources{CPU: resource.MustParse("1500m"), Memory: resource.MustParse("1536Mi")},
		Allocatable: &v1alpha1.Resources{CPU: resource.MustParse("8"), Memory: resource.MustParse("32Gi")},
		Summary:     v1alpha1.Summary{CPU: "1500m/8", Memory: "1.5Gi/32Gi"},
	}
	isWanted := func(got poolStatus) error {
		if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(poolStatus{}, "Conditions")); diff != "" {
			return errors.New(diff)
		}
		return nil
	}
	f.awaitStatus("status", isWanted)
	f.awaitCondition("status", "Enforced=False/NotRequested")
	if got := f.awaitCondition("empty", "NoNodes=True/SelectorMatchesNothing"); got.Nodes == nil || *got.Nodes != 0 || got.Summary.Warnings != "NoNodes" {
		f.Errorf("the empty pool's status is %+v", got)
	}
	f.awaitTaints(map[string]string{"status-1": untainted})
	f.awaitPolicies(optIn)

	f.patch(newNode("shared", nil), `{"metadata":{"labels":{"pool":"status"}}}`)
	f.patch(newNamespace("status-b", nil), `{"metadata":{"labels":{"team":null}}}`)
	want.Nodes, want.ReadyNodes, want.MemberNamespaces = new(int32(3)), new(int32(2)), new(int32(1))
	want.Requested = &v1alpha1.Resources{CPU: resource.MustParse("3500m"), Memory: resource.MustParse("5632Mi")}
	want.Allocatable = &v1alpha1.Resources{CPU: resource.MustParse("12"), Memory: resource.MustParse("48Gi")}
	want.Summary = v1alpha1.Summary{CPU: "3500m/12", Memory: "5.5Gi/48Gi", Warnings: "CoversAllWorkers"}
	f.awaitStatus("status", isWanted)
}

func testTaints(f *fixture) {
	const taint = "dedicated=keep:NoSchedule"
	in, pool := labelSet{"pool": "keep"}, newPool("keep", v1alpha1.EnforcementDeny)
	f.create(newNode("plain", in), newNode("leaves", in), newNode("promoted", in), newNode("by-hand", in, dedicated("keep")),
		newNode("busy", in, v1.Taint{Key: "gpu", Effect: v1.TaintEffectNoSchedule}), newNode("taken", in, dedicated("other")),
		newNode("master", labelSet{"pool": "keep", controlPlaneLabel: ""}), newNode("outside", nil), pool)
	f.run(f.cluster.Access)
	want := map[string]string{
		"plain": added(taint), "leaves": added(taint), "promoted": added(taint), "by-hand": taint + " |",
		"busy": taint + ",gpu:NoSchedule | " + taint, "taken": "dedicated=other:NoSchedule |", "master": untainted, "outside": untainted,
	}
	f.awaitTaints(want)
	f.awaitCondition("keep", "TaintConflict=True/KeyInUse", "taken (dedicated=other:NoSchedule)")
	f.awaitCondition("keep", "Enforced=False/TaintConflict")

	f.patch(newNode("taken", nil), `{"spec":{"taints":null}}`)
	f.patch(newNode("leaves", nil), `{"metadata":{"labels":{"pool":null}}}`)
	f.patch(newNode("promoted", nil), `{"metadata":{"labels":{"`+controlPlaneLabel+`":""}}}`)
	want["taken"], want["leaves"], want["promoted"] = added(taint), untainted, untainted
	f.awaitTaints(want)
	f.awaitCondition("keep", atAdmission, "does not taint the control plane: nodes master and promoted")

	const renamed = "example.com/pool:NoSchedule"
	f.patch(pool, `{"spec":{"taint":{"key":"example.com/pool"}}}`)
	want["plain"], want["taken"] = added(renamed), added(renamed)
	want["by-hand"], want["busy"] = taint+","+renamed+" | "+renamed, renamed+",gpu:NoSchedule | "+renamed
	f.awaitTaints(want)
	f.awaitCondition("keep", atAdmission)

	f.patch(pool, `{"spec":{"enforcement":"None"}}`)
	want["plain"], want["taken"], want["by-hand"], want["busy"] = untainted, untainted, taint+" |", "gpu:NoSchedule |"
	f.awaitTaints(want)
	f.awaitPolicies(optIn)
	f.awaitCondition("keep", "Enforced=False/NotRequested")
}

func testOverlappingPools(f *fixture) {
	first, second, third := newPool("first", v1alpha1.EnforcementDeny), newPool("second", v1alpha1.EnforcementDeny), newPool("third", v1alpha1.EnforcementWarn)
	second.Spec.NodeSelector, third.Spec.NodeSelector = first.Spec.NodeSelector, first.Spec.NodeSelector
	third.Spec.Taint = &v1alpha1.Taint{Key: "other", Value: "third"}
	f.create(newNode("all-three", labelSet{"pool": "first"}), first)
	f.run(f.cluster.Access)
	f.awaitTaints(map[string]string{"all-three": added("dedicated=first:NoSchedule")})
	f.create(second, third)
	f.awaitTaints(map[string]string{"all-three": added("dedicated=first:NoSchedule,other=third:NoSchedule")})
	f.awaitCondition("first", "Overlap=True/SharesNodes", "pools second and third")
	f.awaitCondition("second", "Enforced=False/TaintConflict", "dedicated=first")
	f.awaitCondition("third", atAdmission)

	expect.Must(f, f.admin.Delete(f.Context(), first))
	f.awaitTaints(map[string]string{"all-three": added("dedicated=second:NoSchedule,other=third:NoSchedule")})
	f.awaitCondition("second", atAdmission)
}

func testDeletedWhileDown(f *fixture) {
	pool := newPool("doomed", v1alpha1.EnforcementDeny)
	foreign := &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "berth-lookalike"},
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: "none", ValidationActions: []admissionv1.ValidationAction{admissionv1.Warn}},
	}
	f.create(pool, foreign)
	controller := f.run(f.cluster.Access)
	f.awaitCondition("doomed", atAdmission)
	controller.stop()

	f.create(newNode("registered", labelSet{"pool": "doomed"}))
	f.awaitTaints(map[string]string{"registered": added("dedicated=doomed:NoSchedule")})
	expect.Must(f, f.admin.Delete(f.Context(), pool))
	f.run(f.cluster.Access)
	f.awaitTaints(map[string]string{"registered": untainted})
	if err := f.admin.Delete(f.Context(), foreign); err != nil {
		f.Errorf("someone else's binding did not survive: %v", err)
	}
	f.awaitPolicies(optIn)
}

func testPoliciesAreRepaired(f *fixture) {
	f.create(newPool("mend", v1alpha1.EnforcementDeny))
	controller := f.run(f.cluster.Access)
	f.awaitCondition("mend", atAdmission)
	// A field that the server defaults, and the builder leaves out, would have it write for ever.
	if log := controller.log.String(); strings.Contains(log, `verb="patch"`) || !strings.Contains(log, `verb="create"`) {
		f.Error("want each policy created, and none patched")
	}

	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "berth-guard-mend"}}
	f.patch(binding, `{"metadata":{"labels":{"owner":"platform"}},"spec":{"validationActions":["Audit"]}}`)
	expect.Must(f, f.admin.Delete(f.Context(), &admissionv1.MutatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "berth-taint-mend"}}))
	f.awaitPolicies(optIn, "berth-guard-mend", "berth-taint-mend", "berth-toleration-mend")
	expect.Eventually(f, func() error {
		if err := f.admin.Get(f.Context(), client.ObjectKeyFromObject(binding), binding); err != nil || binding.Spec.ValidationActions[0] != admissionv1.Deny {
			return fmt.Errorf("the binding has %v: %w", binding.Spec.ValidationActions, err)
		}
		return nil
	})
	if owners := binding.OwnerReferences; binding.Labels["owner"] != "platform" || len(owners) != 1 || owners[0].Name != "mend" {
		f.Errorf("the binding has labels %v and owners %v", binding.Labels, owners)
	}
}
