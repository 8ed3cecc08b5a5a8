package integration

import (
	"context"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/scheduler/engine"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

// startBerth runs the default profile until the test ends.
func (c *cluster) startBerth(restConfig *rest.Config) {
	ctx, cancel := context.WithCancel(c.Context())
	done, cfg := make(chan error), c.profile("")
	go func() { done <- engine.Run(ctx, restConfig, cfg) }()
	c.Cleanup(func() {
		cancel()
		expect.Must(c, <-done)
	})
}

// raw is for objects that no Go type here could hold.
func (c *cluster) raw(text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	expect.Must(c, yaml.Unmarshal([]byte(text), object))
	return object
}

// createOnceServed waits out the moment between a CRD's creation and its API.
func (c *cluster) createOnceServed(object client.Object) {
	expect.Eventually(c.T, func() error { return c.objects.Create(c.Context(), object) })
	c.Cleanup(func() { c.delete(object) })
}

// schemaless returns a cluster-scoped CRD that stores anything.
func schemaless(group, version, kind string) *apiextensionsv1.CustomResourceDefinition {
	plural := strings.ToLower(kind) + "s"
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{Name: version, Served: true, Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{
				OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
			}}},
		},
	}
}

func poolNode(name, pool string) *v1.Node {
	return kit.Node(name, "1", "8Gi").Label("pool", pool).Obj()
}

func TestCustomResources(t *testing.T) {
	box := sandboxtest.Start(t, sandbox.Options{APIServerFlags: []string{"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"}})
	if err := box.Apply(t.Context(), kit.Team("search"), kit.Team("late")); err != nil {
		t.Fatal(err)
	}
	// In order: the first two need the real CRD to be absent.
	for _, tc := range []struct {
		name string
		run  func(*cluster, *sandbox.Cluster)
	}{
		{"Cilium's ranges, from a CRD installed later", ciliumRanges},
		{"a CRD that comes, holds a broken pool, and goes", crdComesAndGoes},
		{"pools, namespaces and nodes are followed", followsChanges},
		{"a restart lets no outsider in", restartKeepsOut},
		{"unreadable pools hold every pod", forbiddenPools},
		{"the CRD's validation", crdValidation},
	} {
		t.Run(tc.name, func(t *testing.T) { tc.run(connect(t, box.Config), box) })
	}
}

func ciliumRanges(c *cluster, _ *sandbox.Cluster) {
	c.create(kit.WithCIDRs(kit.Node("n", "4", "8Gi"), "10.0.0.0/30"))
	c.startBerth(c.config)
	pods := c.burst(6, "")
	c.expect(pods, "pod IP", "n")

	c.create(schemaless("cilium.io", "v2", "CiliumNode"))
	cilium := c.raw(`{apiVersion: cilium.io/v2, kind: CiliumNode, metadata: {name: "n"}, spec: {ipam: {podCIDRs: [10.1.0.0/29]}}}`)
	c.createOnceServed(cilium)
	c.expect(pods, "pod IP", "n", "n", "n", "n")
	c.patch(cilium, `{"spec": {"ipam": {"podCIDRs": null}}}`)
	c.expect(pods, "", "n", "n", "n", "n", "n", "n")
}

func crdComesAndGoes(c *cluster, _ *sandbox.Cluster) {
	tainted := poolNode("s", "search")
	tainted.Spec.Taints = kit.Taints(searchTaint)
	c.create(tainted, poolNode("b", "broken"), poolNode("w", "none"))
	c.startBerth(c.config)
	on := func(name, pool string) *v1.Pod {
		return kit.Pod(name, "", "").Namespace("search").NodeSelector(map[string]string{"pool": pool}).Obj()
	}
	c.submit(on("before", "broken"), "b")
	member := c.submitToWait(on("member", "search"), "dedicated pool")

	crd := schemaless("berth.dev", "v1alpha1", "DedicatedPool")
	c.create(crd)
	c.createOnceServed(c.raw(`{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: broken}, spec: {nodeSelector: {matchLabels: {pool: broken}}, members: everyone}}`))
	c.create(c.raw(`{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: hopeless}, spec: 7}`), kit.Pool("search", "", ""))
	c.expectOn(member, "s")
	refused := c.submitToWait(on("refused", "broken"), "dedicated pool")
	c.submit(on("elsewhere", "none"), "w")

	c.delete(crd)
	c.expectOn(refused, "b")
	c.eventually(func() bool { return c.objects.Get(c.Context(), client.ObjectKeyFromObject(crd), crd) != nil }, "the CRD to go")
}

func followsChanges(c *cluster, box *sandbox.Cluster) {
	expect.Must(c, box.InstallPoolCRD(c.Context()))
	pool, spare := kit.Pool("search", v1alpha1.PlacementRequired, ""), poolNode("spare", "none")
	c.create(pool, poolNode("s", "search"), spare, poolNode("w", "none"))
	c.startBerth(c.config)
	member := func(name string) *v1.Pod { return kit.Pod(name, "1", "").Namespace("search").Obj() }

	late := c.submitToWait(kit.Pod("late", "1", "").Namespace("late").NodeSelector(map[string]string{"pool": "search"}).Obj(), "dedicated pool")
	c.patch(kit.Team("late"), `{"metadata": {"labels": {"team": "search"}}}`)
	c.expectOn(late, "s")

	second := c.submitToWait(member("second"), "dedicated pool")
	c.patch(spare, `{"metadata": {"labels": {"pool": "search"}}}`)
	c.expectOn(second, "spare")

	third := c.submitToWait(member("third"), "dedicated pool")
	c.patch(pool, `{"spec": {"placement": "Preferred"}}`)
	c.expectOn(third, "w")
}

func restartKeepsOut(c *cluster, _ *sandbox.Cluster) {
	c.create(kit.Pool("search", "", ""), poolNode("s", "search"))
	pods := c.burst(10, "")
	c.startBerth(c.config)
	c.expect(pods, "dedicated pool that doesn't admit")
}

func forbiddenPools(c *cluster, box *sandbox.Cluster) {
	access, err := box.User("berth")
	expect.Must(c, err)
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "berth"}, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"", "apps", "policy", "storage.k8s.io", "resource.k8s.io", "events.k8s.io"}, Resources: []string{"*"}, Verbs: []string{"*"},
	}}}
	c.create(role, poolNode("w", "none"), &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "berth"}},
	})
	c.startBerth(access.Config)
	pod := c.submitToWait(kit.Pod("p", "", "").Obj(), "can't read the dedicated pools")

	role.Rules[0].APIGroups = append(role.Rules[0].APIGroups, "berth.dev")
	expect.Must(c, c.objects.Update(c.Context(), role))
	c.expectOn(pod, "w")
}

func crdValidation(c *cluster, _ *sandbox.Cluster) {
	const selector = `nodeSelector: {matchLabels: {a: b}}, `
	try := func(name, spec string) error {
		return c.objects.Create(c.Context(), c.raw(`{apiVersion: berth.dev/v1alpha1, kind: DedicatedPool, metadata: {name: `+name+`}, spec: {`+spec+`}}`), client.DryRunAll)
	}
	for spec, want := range map[string]string{
		``:                                      "spec.nodeSelector: Required value",
		`nodeSelector: {}`:                      "add a label under matchLabels",
		`nodeSelector: {matchLabels: {}}`:       "add a label under matchLabels",
		`nodeSelector: {matchLabels: {a b: c}}`: "each key must be a label key",
		`nodeSelector: {matchLabels: {a: b c}}`: "spec.nodeSelector.matchLabels.a",
		`nodeSelector: {matchExpressions: [{key: a, operator: In}]}`:                  "list at least one",
		`nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}`: "remove them",
		`nodeSelector: {matchExpressions: [{key: a/b/c, operator: Exists}]}`:          "must be a label key",
		selector + `members: [{podSelector: {}}]`:                                     "namespaceSelector: Required value",
		selector + `placement: Always`:                                                `supported values: "Preferred", "Required"`,
		selector + `taint: {key: "a:NoSchedule"}`:                                     "must be a taint key",
		selector + `taint: {key: node.kubernetes.io/not-ready}`:                       "choose a key of your own",
		selector + `members: [{namespaceSelector: {}, requests: [gpu]}]`:              "must be a resource",
		selector + `members: [{namespaceSelector: {}, requests: [a/b/c]}]`:            "must be a resource",
		selector + `lending: {}`:                                                      "set outsiders to LastResort",
		selector + `outsiders: LastResort, lending: {maxPercent: 101}`:                "less than or equal to 100",
		selector + `outsiders: LastResort, lending: {reclaim: Later}`:                 `supported values: "Always", "Never"`,
		selector + `outsiders: LastResort, lending: {borrowers: [{}]}`:                "namespaceSelector: Required value",
	} {
		if err := try("p", spec); err == nil || !strings.Contains(err.Error(), want) {
			c.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
	long := strings.Repeat("x", 64)
	if err := try(long, selector); err == nil || !strings.Contains(err.Error(), "shorten the name") {
		c.Errorf("a name too long for a taint: got %v", err)
	}
	expect.Must(c, try(long, selector+`taint: {key: example.com/pool}, members: [{namespaceSelector: {}}]`))
	expect.Must(c, try("p", selector+`members: [{namespaceSelector: {}, requests: [memory, hugepages-2Mi, nvidia.com/gpu]}]`))

	lender := kit.Pool("lender", "", v1alpha1.OutsidersLastResort)
	lender.Spec.Lending, lender.Spec.Enforcement = &v1alpha1.Lending{}, v1alpha1.EnforcementDeny
	c.create(lender)
	if terms := lender.Spec.Lending; terms.Borrowers != nil || *terms.MaxPercent != 100 || terms.Reclaim != "Always" {
		c.Errorf("the default terms are %+v", terms)
	}

	minimal := &v1alpha1.DedicatedPool{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: v1alpha1.DedicatedPoolSpec{NodeSelector: *kit.Selector("a=b")}}
	c.create(minimal)
	if spec := minimal.Spec; spec.Placement != "Preferred" || spec.Outsiders != "Refuse" || spec.Enforcement != "None" {
		c.Errorf("the defaults are %+v", spec)
	}
}
