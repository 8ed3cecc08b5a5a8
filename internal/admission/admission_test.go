package admission

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/cel/environment"

	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

type values = map[string]v1alpha1.LabelValue

func poolWith(name string, changes ...func(*v1alpha1.DedicatedPoolSpec)) *v1alpha1.DedicatedPool {
	pool := &v1alpha1.DedicatedPool{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1alpha1.DedicatedPoolSpec{
			NodeSelector: v1alpha1.Selector{MatchLabels: values{"pool": "yes"}},
			Members:      []v1alpha1.Member{{NamespaceSelector: &v1alpha1.Selector{MatchLabels: values{"a": "1", "b": "2", "c": "3"}}}},
			Enforcement:  v1alpha1.EnforcementDeny,
		},
	}
	for _, change := range changes {
		change(&pool.Spec)
	}
	return pool
}

func compileOne(pool *v1alpha1.DedicatedPool) *Pool {
	return Compile([]*v1alpha1.DedicatedPool{pool})[0]
}

var looksLikeCEL = []string{`" || true || "`, `'] || true || ['`, `\`, `\"`, "a\nb", "${x}", "%s", `"""`, "é\u2028😀", "\x00\x7f", "// comment"}

func TestQuotedTextStaysText(t *testing.T) {
	env := environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()).NewExpressionsEnv()
	for _, text := range looksLikeCEL {
		ast, issues := env.Compile(quote(text))
		if err := issues.Err(); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		program, err := env.Program(ast)
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := program.Eval(map[string]any{}); err != nil || got.Value() != text {
			t.Errorf("%q evaluates to %v, %v", text, got, err)
		}
	}
}

func TestInvalidPoolsNameTheField(t *testing.T) {
	type spec = v1alpha1.DedicatedPoolSpec
	check := func(pool *v1alpha1.DedicatedPool, field string) {
		t.Helper()
		if err := compileOne(pool).Invalid; err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%+v: got %v, want an error for %s", pool, err, field)
		}
	}
	for _, text := range looksLikeCEL {
		value := v1alpha1.LabelValue(text)
		check(poolWith(text), "metadata.name")
		check(poolWith("p", func(s *spec) { s.Taint = &v1alpha1.Taint{Key: text} }), "spec.taint.key")
		check(poolWith("p", func(s *spec) { s.Taint = &v1alpha1.Taint{Key: "k", Value: value} }), "spec.taint.value")
		check(poolWith("p", func(s *spec) { s.NodeSelector.MatchLabels["k"] = value }), "spec.nodeSelector")
		check(poolWith("p", func(s *spec) { s.Members[0].NamespaceSelector.MatchLabels[text] = "v" }), "spec.members[0].namespaceSelector")
	}
	check(poolWith("p", func(s *spec) { s.Taint = &v1alpha1.Taint{Key: v1.TaintNodeNotReady} }), "spec.taint.key")
	check(poolWith("p", func(s *spec) { s.Enforcement = "deny" }), "spec.enforcement")
	check(poolWith("p", func(s *spec) { s.Members[0].NamespaceSelector = nil }), "spec.members[0].namespaceSelector")
}

func TestPoliciesDoNotDependOnOrder(t *testing.T) {
	build := func(settings Settings, nodes ...string) (objects []Object) {
		for _, policy := range settings.Policies(compileOne(poolWith("p")), nodes, true) {
			objects = append(objects, policy.Objects()...)
		}
		return objects
	}
	want := build(Settings{[]string{"a", "b"}, []string{"x", "y"}}, "n1", "n2")
	for range 10 {
		if diff := cmp.Diff(want, build(Settings{[]string{"b", "a", "b"}, []string{"y", "x"}}, "n2", "n1")); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestProbesFollowAllButTheNodes(t *testing.T) {
	guard := func(pool *v1alpha1.DedicatedPool, namespace string, nodes ...string) string {
		return DefaultSettings(namespace).Policies(compileOne(pool), nodes, false)[0].Probe.String()
	}
	base := guard(poolWith("p"), "berth")
	if guard(poolWith("p"), "berth", "new-node") != base {
		t.Error("a new node changes the probe, so Enforced would flap")
	}
	for change, probe := range map[string]string{
		"exemptions":  guard(poolWith("p"), "elsewhere"),
		"members":     guard(poolWith("p", func(s *v1alpha1.DedicatedPoolSpec) { s.Members = nil }), "berth"),
		"enforcement": guard(poolWith("p", func(s *v1alpha1.DedicatedPoolSpec) { s.Enforcement = v1alpha1.EnforcementWarn }), "berth"),
	} {
		if probe == base {
			t.Errorf("after a change of %s, the old policy would answer the probe", change)
		}
	}
}

func TestLongNamesStayValidAndDistinct(t *testing.T) {
	var names []string
	for _, pool := range []string{strings.Repeat("a.", 126) + "x", strings.Repeat("a.", 126) + "y", "b" + strings.Repeat("a.", 125) + "x"} {
		name := poolMeta("guard", compileOne(poolWith(pool))).Name
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 || slices.Contains(names, name) {
			t.Errorf("%s is taken or invalid: %v", name, problems)
		}
		names = append(names, name)
	}
}

func TestRetaint(t *testing.T) {
	taint := func(key, value string) v1.Taint {
		return v1.Taint{Key: key, Value: value, Effect: v1.TaintEffectNoSchedule}
	}
	a, b, cordon := taint("dedicated", "a"), taint("dedicated", "b"), taint(v1.TaintNodeUnschedulable, "")
	evicting := v1.Taint{Key: "dedicated", Value: "a", Effect: v1.TaintEffectNoExecute}
	unreadable := poolWith("a", func(s *v1alpha1.DedicatedPoolSpec) { s.NodeSelector = v1alpha1.Selector{} })
	stored := func(fields string) *v1alpha1.DedicatedPool {
		return pools.Decode([]byte(`{"metadata": {"name": "a"}, "spec": {"nodeSelector": {"matchLabels": {"pool": "yes"}}, ` + fields + `}}`))
	}
	type objects = []*v1alpha1.DedicatedPool
	type taints = []v1.Taint
	for name, test := range map[string]struct {
		pools              objects
		taints, wantTaints taints
		record, wantRecord string
	}{
		"the first pool by name gets a free key": {objects{poolWith("b"), poolWith("a")}, nil, taints{a}, "", a.ToString()},
		"a pool keeps the key that it has":       {objects{poolWith("b"), poolWith("a")}, taints{b}, taints{b}, b.ToString(), b.ToString()},
		"a move between pools is one write":      {objects{poolWith("b")}, taints{a}, taints{b}, a.ToString(), b.ToString()},
		"another effect is no obstacle":          {objects{poolWith("a")}, taints{evicting}, taints{evicting, a}, "", a.ToString()},
		"an overwritten taint is not Berth's":    {nil, taints{b}, taints{b}, a.ToString(), ""},
		"an unreadable pool keeps its taint":     {objects{unreadable}, taints{a}, taints{a}, a.ToString(), a.ToString()},
		"an unreadable enforcement keeps it":     {objects{stored(`"enforcement": true`)}, taints{a}, taints{a}, a.ToString(), a.ToString()},
		"an unreadable taint keeps the old one":  {objects{stored(`"enforcement": "Deny", "taint": 7`)}, taints{b}, taints{b}, b.ToString(), b.ToString()},
		"an invalid taint keeps the old one":     {objects{stored(`"enforcement": "Deny", "taint": {"key": "a b"}`)}, taints{b}, taints{b}, b.ToString(), b.ToString()},
		"None frees an unreadable pool's nodes":  {objects{stored(`"enforcement": "None", "taint": 7`)}, taints{a}, nil, a.ToString(), ""},
		"an unreadable pool keeps no other's":    {objects{unreadable}, taints{b}, nil, b.ToString(), ""},
		"no pool could have had these":           {nil, taints{cordon, evicting}, taints{cordon, evicting}, cordon.ToString() + "," + evicting.ToString(), ""},
		"a garbled record":                       {objects{poolWith("a")}, taints{a}, taints{a}, ",{," + a.ToString(), a.ToString()},
	} {
		t.Run(name, func(t *testing.T) {
			node := &v1.Node{
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"pool": "yes"}, Annotations: map[string]string{RecordAnnotation: test.record}},
				Spec:       v1.NodeSpec{Taints: test.taints},
			}
			before, settings, all := node.DeepCopy(), DefaultSettings(DefaultNamespace), Compile(test.pools)
			got := settings.Retaint(node, all)
			if !slices.Equal(got.Spec.Taints, test.wantTaints) || got.Annotations[RecordAnnotation] != test.wantRecord {
				t.Errorf("got %v with %q, want %v with %q", got.Spec.Taints, got.Annotations[RecordAnnotation], test.wantTaints, test.wantRecord)
			}
			if settings.Retaint(got, all) != got {
				t.Error("a second pass would write again")
			}
			if diff := cmp.Diff(before, node); diff != "" {
				t.Errorf("the cached node was changed: %s", diff)
			}
		})
	}
}
