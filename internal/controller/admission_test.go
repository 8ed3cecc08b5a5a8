package controller_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/component-base/metrics/legacyregistry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
)

func tolerationOf(taint v1.Taint) v1.Toleration {
	return v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect}
}

var everything = v1.Toleration{Operator: v1.TolerationOpExists}

func testGuard(f *fixture) {
	pool := newPool("guard", v1alpha1.EnforcementDeny)
	pool.Spec.Members[0].PodSelector = &v1alpha1.Selector{MatchLabels: valueSet{"tier": "backend"}}
	own, backend := tolerating(tolerationOf(dedicated("guard"))), labelled(labelSet{"tier": "backend"})
	earlier, plain := newPod("default", "earlier", own, onNode("guard-1")), newPod("default", "plain", onNode("guard-1"))
	other := v1.Toleration{Key: "x", Value: "y"}
	twice := newPod("default", "twice", tolerating(other, other))
	node := newNode("guard-1", labelSet{"pool": "guard"})
	f.create(newNamespace("guard", labelSet{"team": "guard"}), newNamespace(admission.DefaultNamespace, nil), node, earlier, plain, twice, pool)
	expect.Must(f, f.admin.Get(f.Context(), client.ObjectKeyFromObject(node), node))
	f.run(f.cluster.Access)
	// Enforced is the only wait: from then on, every verdict must be right.
	f.awaitCondition("guard", atAdmission)

	// kube-controller-manager reports these in the policy's status.
	var policy admissionv1.ValidatingAdmissionPolicy
	expect.Must(f, f.admin.Get(f.Context(), client.ObjectKey{Name: "berth-guard-guard"}, &policy))
	checker := validating.TypeChecker{SchemaResolver: &resolver.ClientDiscoveryResolver{Discovery: f.cluster.Client.Discovery()}, RestMapper: f.admin.RESTMapper()}
	if warnings := checker.Check(&policy); len(warnings) > 0 {
		f.Errorf("the policy fails type checking: %v", warnings)
	}

	user := func(name string) sandbox.Access {
		access, err := f.cluster.User(name, "system:masters")
		expect.Must(f, err)
		return access
	}
	kubelet, err := f.cluster.User("system:node:guard-1", "system:nodes")
	expect.Must(f, err)
	admin, manager := f.cluster.Access, user("system:kube-controller-manager")
	daemon := ownedBy("apps/v1", "DaemonSet", "agent", "uid")
	const tolerates, names = `tolerates dedicated=guard:NoSchedule, the taint of dedicated pool "guard"`, `spec.nodeName is a node of dedicated pool "guard"`
	for name, test := range map[string]struct {
		as         sandbox.Access
		pod        *v1.Pod
		wantDenial string
	}{
		"an ordinary outsider":          {admin, newPod("default", "p"), ""},
		"a copied toleration":           {admin, newPod("default", "p", own), tolerates},
		"any value":                     {admin, newPod("default", "p", tolerating(v1.Toleration{Key: "dedicated", Operator: v1.TolerationOpExists})), tolerates},
		"no key":                        {admin, newPod("default", "p", tolerating(everything)), tolerates},
		"no key, for NoExecute alone":   {admin, newPod("default", "p", tolerating(v1.Toleration{Operator: v1.TolerationOpExists, Effect: v1.TaintEffectNoExecute})), ""},
		"another pool's toleration":     {admin, newPod("default", "p", tolerating(tolerationOf(dedicated("other")))), ""},
		"one of the nodes":              {admin, newPod("default", "p", onNode("guard-1")), names},
		"another node":                  {admin, newPod("default", "p", onNode("elsewhere")), ""},
		"kubectl debug of another node": {admin, newPod("default", "p", onNode("elsewhere"), tolerating(everything)), ""},
		"kubectl debug of a pool node":  {admin, newPod("default", "p", onNode("guard-1"), tolerating(everything)), tolerates},
		"a member":                      {admin, newPod("guard", "p", backend, own, onNode("guard-1")), ""},
		"the namespace without a label": {admin, newPod("guard", "p", own), tolerates},
		"the label without a namespace": {admin, newPod("default", "p", backend, own), tolerates},
		"kube-system":                   {admin, newPod("kube-system", "p", tolerating(everything), onNode("guard-1")), ""},
		"Berth's namespace":             {admin, newPod(admission.DefaultNamespace, "p", tolerating(everything)), ""},
		"the DaemonSet controller":      {user("system:serviceaccount:kube-system:daemon-set-controller"), newPod("default", "p", daemon, tolerating(everything)), ""},
		"a shared manager's daemon":     {manager, newPod("default", "p", daemon, tolerating(everything)), ""},
		"a shared manager's replica":    {manager, newPod("default", "p", ownedBy("apps/v1", "ReplicaSet", "web", "uid"), own), tolerates},
		"a claim to be a daemon":        {admin, newPod("default", "p", daemon, own), tolerates},
		"a mirror pod":                  {kubelet, newPod("default", "p", mirror, ownedBy("v1", "Node", node.Name, node.UID), tolerating(everything), onNode("guard-1")), ""},
		"a claim to be a mirror pod":    {admin, newPod("default", "p", mirror, onNode("guard-1")), names},
	} {
		_, _, err := f.tryPod(test.as, test.pod)
		denied := apierrors.IsForbidden(err) &&
			containsAll(err.Error(), test.wantDenial, "pods labelled tier=backend in namespaces labelled team=guard", "kubectl edit dedicatedpool guard")
		if test.wantDenial == "" && err != nil || test.wantDenial != "" && !denied {
			f.Errorf("%s: got %v, want a denial with %q", name, err, test.wantDenial)
		}
	}

	add := func(toleration string) string {
		return `[{"op":"add","path":"/spec/tolerations/-","value":` + toleration + `}]`
	}
	for name, test := range map[string]struct {
		pod        *v1.Pod
		patch      string
		wantDenial bool
	}{
		"a label on an earlier outsider":                {earlier, `[{"op":"add","path":"/metadata/labels","value":{"a":"b"}}]`, false},
		"another toleration on an earlier outsider":     {earlier, add(`{"key":"gpu","operator":"Exists"}`), false},
		"another toleration":                            {plain, add(`{"key":"gpu","operator":"Exists"}`), false},
		"the pool's toleration":                         {plain, add(`{"key":"dedicated","value":"guard"}`), true},
		"the pool's toleration in place of a duplicate": {twice, `[{"op":"replace","path":"/spec/tolerations/0","value":{"key":"dedicated","value":"guard"}}]`, true},
	} {
		err := f.admin.Patch(f.Context(), test.pod.DeepCopy(), client.RawPatch(types.JSONPatchType, []byte(test.patch)), client.DryRunAll)
		if test.wantDenial != apierrors.IsForbidden(err) || !test.wantDenial && err != nil {
			f.Errorf("adding %s: got %v, want a denial: %t", name, err, test.wantDenial)
		}
	}

	for name, pod := range map[string]*v1.Pod{
		"a member":                      newPod("guard", "p", backend),
		"a member that has it already":  newPod("guard", "p", backend, own),
		"a member of a third scheduler": newPod("guard", "p", backend, func(pod *v1.Pod) { pod.Spec.SchedulerName = "volcano" }),
	} {
		admitted, _, err := f.tryPod(admin, pod)
		expect.Must(f, err)
		others := slices.DeleteFunc(slices.Clone(admitted.Spec.Tolerations), func(t v1.Toleration) bool { return t == tolerationOf(dedicated("guard")) })
		if len(admitted.Spec.Tolerations)-len(others) != 1 {
			f.Errorf("%s: want the toleration once, got %v", name, admitted.Spec.Tolerations)
		}
	}
}

func testWarn(f *fixture) {
	pool := newPool("warn", v1alpha1.EnforcementWarn)
	f.create(pool)
	f.run(f.cluster.Access)
	outsider := newPod("default", "p", tolerating(tolerationOf(dedicated("warn"))))
	f.awaitCondition("warn", atAdmission, "draws a warning")
	if _, warnings, err := f.tryPod(f.cluster.Access, outsider); err != nil || !containsAll(warnings, `dedicated pool "warn"`, "team=warn") {
		f.Errorf("under Warn: got %v, with warnings %q", err, warnings)
	}
	f.patch(pool, `{"spec":{"enforcement":"Deny"}}`)
	f.awaitCondition("warn", atAdmission, "is denied")
	if _, _, err := f.tryPod(f.cluster.Access, outsider); !apierrors.IsForbidden(err) {
		f.Errorf("under Deny: got %v", err)
	}
	f.patch(pool, `{"spec":{"outsiders":"LastResort","lending":{}}}`)
	f.awaitCondition("warn", atAdmission, "is denied")
}

func testSharedTaint(f *fixture) {
	red, blue := newPool("red", v1alpha1.EnforcementDeny), newPool("blue", v1alpha1.EnforcementDeny)
	blue.Spec.Taint = &v1alpha1.Taint{Key: "dedicated", Value: "red"}
	both := newNode("both", labelSet{"pool": "red", "blue": ""})
	blue.Spec.NodeSelector = v1alpha1.Selector{MatchLabels: valueSet{"blue": ""}}
	f.create(newNamespace("red", labelSet{"team": "red"}), newNode("blue-1", labelSet{"blue": ""}), both, red, blue)
	f.run(f.cluster.Access)
	f.awaitCondition("blue", "Enforced=False/TaintConflict", "The members of pool red may tolerate")
	f.awaitCondition("red", "Enforced=False/TaintConflict")
	f.awaitCondition("red", "TaintConflict=True/TaintShared", "pool blue")

	if _, _, err := f.tryPod(f.cluster.Access, newPod("red", "p")); err != nil {
		f.Errorf("a member is refused for the toleration that it was given: %v", err)
	}
	for _, node := range []string{"blue-1", "both"} {
		if _, _, err := f.tryPod(f.cluster.Access, newPod("red", "p", onNode(node))); !apierrors.IsForbidden(err) {
			f.Errorf("a member of red names %s: got %v", node, err)
		}
	}

	f.patch(blue, `{"spec":{"members":[{"namespaceSelector":{"matchLabels":{"team":"red"}}}]}}`)
	f.awaitCondition("blue", atAdmission)
	f.awaitCondition("blue", "TaintConflict=False/AsExpected")
	expect.Must(f, f.admin.Delete(f.Context(), blue))
	f.awaitTaints(map[string]string{"blue-1": untainted, "both": added("dedicated=red:NoSchedule")})
}

func testOptIn(f *fixture) {
	f.create(newNamespace("opted", labelSet{admission.ScheduleLabel: "true"}), newNamespace("declined", labelSet{admission.ScheduleLabel: "false"}))
	f.run(f.cluster.Access)
	schedulerOf := func(pod *v1.Pod) string {
		admitted, _, err := f.tryPod(f.cluster.Access, pod)
		expect.Must(f, err)
		return admitted.Spec.SchedulerName
	}
	f.awaitPolicies(optIn)
	expect.Eventually(f, func() error {
		if schedulerOf(newPod("opted", "p")) != "berth" {
			return errors.New("the namespace's pods do not go to Berth")
		}
		return nil
	})
	for name, test := range map[string]struct {
		pod  *v1.Pod
		want string
	}{
		"a replica":           {newPod("opted", "p", ownedBy("apps/v1", "ReplicaSet", "web", "uid"), labelled(labelSet{"app.kubernetes.io/name": "web"})), "berth"},
		"no label":            {newPod("default", "p"), v1.DefaultSchedulerName},
		"the label is false":  {newPod("declined", "p", labelled(labelSet{admission.ScheduleLabel: "true"})), v1.DefaultSchedulerName},
		"a DaemonSet's pod":   {newPod("opted", "p", ownedBy("apps/v1", "DaemonSet", "agent", "uid")), v1.DefaultSchedulerName},
		"a mirror pod":        {newPod("opted", "p", mirror, onNode("somewhere")), v1.DefaultSchedulerName},
		"a third scheduler":   {newPod("opted", "p", func(pod *v1.Pod) { pod.Spec.SchedulerName = "volcano" }), "volcano"},
		"a pod that opts out": {newPod("opted", "p", labelled(labelSet{admission.ScheduleLabel: "false"})), v1.DefaultSchedulerName},
		"Berth's own pod":     {newPod("opted", "p", labelled(labelSet{"app.kubernetes.io/name": "berth"})), v1.DefaultSchedulerName},
	} {
		if got := schedulerOf(test.pod); got != test.want {
			f.Errorf("%s goes to %s, want %s", name, got, test.want)
		}
	}
}

// testKubelets stops the controller, so that what happens is the policy's doing.
func testKubelets(f *fixture) {
	const taint = "dedicated=fleet:NoSchedule"
	f.create(newPool("fleet", v1alpha1.EnforcementDeny))
	controller := f.run(f.cluster.Access)
	f.awaitCondition("fleet", atAdmission)
	controller.stop()

	register := func(node *v1.Node, want string) sandbox.Access {
		kubelet, err := f.cluster.User("system:node:"+node.Name, "system:nodes")
		expect.Must(f, err)
		stored, err := kubelet.Client.CoreV1().Nodes().Create(f.Context(), node, metav1.CreateOptions{})
		expect.Must(f, err)
		if got := taintsOf(stored); got != want {
			f.Errorf("%s registered with %q, want %q", node.Name, got, want)
		}
		return kubelet
	}
	in := labelSet{"pool": "fleet"}
	annotated := newNode("annotated", in)
	annotated.Annotations = labelSet{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	register(annotated, added(taint))
	register(newNode("bare", in), added(taint))
	register(newNode("tainted", in, dedicated("fleet")), taint+" |")
	register(newNode("taken", in, dedicated("other")), "dedicated=other:NoSchedule |")
	register(newNode("microk8s", labelSet{"pool": "fleet", "node.kubernetes.io/microk8s-controlplane": "yes"}), untainted)
	register(newNode("k0s-controller", labelSet{"pool": "fleet", "node.k0sproject.io/role": "control-plane"}), untainted)
	register(newNode("k0s-worker", labelSet{"pool": "fleet", "node.k0sproject.io/role": "worker"}), added(taint))

	late := register(newNode("late", nil), untainted).Client.CoreV1().Nodes()
	_, err := late.Patch(f.Context(), "late", types.MergePatchType, []byte(`{"metadata":{"labels":{"pool":"fleet"}}}`), metav1.PatchOptions{})
	expect.Must(f, err)
	_, err = late.PatchStatus(f.Context(), "late", []byte(`{"status":{"conditions":[{"type":"Ready","status":"True"}]}}`))
	expect.Must(f, err)

	f.patch(newNode("annotated", nil), `{"spec":{"taints":null}}`)
	f.patch(newNode("bare", nil), `{"metadata":{"labels":null,"annotations":null},"spec":{"taints":null}}`)
	f.awaitTaints(map[string]string{"annotated": added(taint), "bare": untainted, "late": untainted})
	f.run(f.cluster.Access)
	f.awaitTaints(map[string]string{"late": added(taint)})
}

// testLongSelectors gives each kind of selector more values than one CEL expression can hold.
func testLongSelectors(f *fixture) {
	const count = 2500
	value := func(i int) string { return fmt.Sprintf("%060d", i) }
	long := func(key string, operator metav1.LabelSelectorOperator) *v1alpha1.Selector {
		requirement := v1alpha1.Requirement{Key: key, Operator: operator}
		for i := range count {
			requirement.Values = append(requirement.Values, v1alpha1.LabelValue(value(i)))
		}
		return &v1alpha1.Selector{MatchExpressions: []v1alpha1.Requirement{requirement}}
	}
	pool := newPool("long", v1alpha1.EnforcementDeny)
	pool.Spec.NodeSelector = *long("rack", metav1.LabelSelectorOpIn)
	pool.Spec.Members = []v1alpha1.Member{{NamespaceSelector: long("team", metav1.LabelSelectorOpIn), PodSelector: long("app", metav1.LabelSelectorOpNotIn)}}
	f.create(pool, newNamespace("long", labelSet{"team": value(count - 1)}))
	f.run(f.cluster.Access)
	f.awaitCondition("long", atAdmission)

	for i, want := range map[int]string{0: added("dedicated=long:NoSchedule"), count - 1: added("dedicated=long:NoSchedule"), count: untainted} {
		node := newNode("n", labelSet{"rack": value(i)})
		expect.Must(f, f.admin.Create(f.Context(), node, client.DryRunAll))
		if got := taintsOf(node); got != want {
			f.Errorf("a node in rack %d has %q, want %q", i, got, want)
		}
	}
	own := tolerationOf(dedicated("long"))
	if admitted, _, err := f.tryPod(f.cluster.Access, newPod("long", "p")); err != nil || !slices.Contains(admitted.Spec.Tolerations, own) {
		f.Errorf("a member has %v: %v", admitted.Spec.Tolerations, err)
	}
	for _, pod := range []*v1.Pod{newPod("default", "p", tolerating(own)), newPod("long", "p", tolerating(own), labelled(labelSet{"app": value(count - 1)}))} {
		if _, _, err := f.tryPod(f.cluster.Access, pod); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "is not a member") {
			f.Errorf("an outsider in namespace %s: got %v", pod.Namespace, err)
		}
	}
}

// testUnrelatedPods reads the server's metrics. A policy that gets past its match conditions costs a pod many times
// what the conditions do.
func testUnrelatedPods(f *fixture) {
	byLabel, twoTeams := newPool("by-label", v1alpha1.EnforcementDeny), newPool("two-teams", v1alpha1.EnforcementDeny)
	byLabel.Spec.Members[0] = v1alpha1.Member{NamespaceSelector: &v1alpha1.Selector{}, PodSelector: &v1alpha1.Selector{MatchLabels: valueSet{"a": "b"}}}
	twoTeams.Spec.Members = append(twoTeams.Spec.Members, v1alpha1.Member{NamespaceSelector: &v1alpha1.Selector{MatchLabels: valueSet{"other": ""}}})
	f.create(byLabel, twoTeams, newNamespace("first-team", labelSet{"team": "two-teams"}), newNamespace("second-team", labelSet{"other": ""}))
	controller := f.run(f.cluster.Access)
	f.awaitCondition("by-label", atAdmission)
	f.awaitCondition("two-teams", atAdmission)
	controller.stop()

	patchesFor := func(pod *v1.Pod) float64 {
		count := func() (total float64) {
			families, err := legacyregistry.DefaultGatherer.Gather()
			expect.Must(f, err)
			for _, family := range families {
				if family.GetName() == "apiserver_mutating_admission_policy_check_total" {
					for _, metric := range family.GetMetric() {
						total += metric.GetCounter().GetValue()
					}
				}
			}
			return total
		}
		before := count()
		_, _, err := f.tryPod(f.cluster.Access, pod)
		expect.Must(f, err)
		return count() - before
	}
	if got := patchesFor(newPod("default", "p")); got != 0 {
		f.Errorf("the server ran %v patches on a pod of no pool", got)
	}
	for _, pod := range []*v1.Pod{newPod("first-team", "p"), newPod("second-team", "p"), newPod("default", "p", labelled(labelSet{"a": "b"}))} {
		if got := patchesFor(pod); got != 1 {
			f.Errorf("the server ran %v patches on a member in namespace %s, want 1", got, pod.Namespace)
		}
	}
}

// testLargestPool has the longest name, and more members and nodes than one CEL expression can hold.
func testLargestPool(f *fixture) {
	pool := newPool(strings.Repeat("a.", 126)+"z", v1alpha1.EnforcementDeny)
	pool.Spec.Taint, pool.Spec.NodeSelector.MatchLabels, pool.Spec.Members = &v1alpha1.Taint{Key: "large"}, valueSet{"pool": "large"}, nil
	for i := range 64 {
		teams := v1alpha1.Requirement{Key: "team", Operator: metav1.LabelSelectorOpIn}
		for j := range 30 {
			teams.Values = append(teams.Values, v1alpha1.LabelValue(fmt.Sprintf("%060d", i*30+j)))
		}
		pool.Spec.Members = append(pool.Spec.Members, v1alpha1.Member{NamespaceSelector: &v1alpha1.Selector{MatchExpressions: []v1alpha1.Requirement{teams}}})
	}
	var nodes []string
	for i := range 5000 {
		nodes = append(nodes, fmt.Sprintf("ip-10-0-%d-%d.eu-central-1.compute.internal", i/250, i%250))
	}
	f.create(pool, newNamespace("large", labelSet{"team": fmt.Sprintf("%060d", 64*30-1)}))
	policies := admission.DefaultSettings(admission.DefaultNamespace).Policies(admission.Compile([]*v1alpha1.DedicatedPool{pool})[0], nodes, true)
	f.applyPolicies(policies...)
	last := onNode(slices.Max(nodes))
	expect.Eventually(f, func() error {
		if _, _, err := f.tryPod(f.cluster.Access, newPod("default", "p", last)); !apierrors.IsForbidden(err) {
			return fmt.Errorf("an outsider names the last node: got %w", err)
		}
		admitted, _, err := f.tryPod(f.cluster.Access, newPod("large", "p", last))
		if err != nil || !slices.ContainsFunc(admitted.Spec.Tolerations, func(t v1.Toleration) bool { return t.Key == "large" }) {
			return fmt.Errorf("the last member has %v: %w", admitted.Spec.Tolerations, err)
		}
		return nil
	})
}
