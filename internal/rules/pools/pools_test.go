package pools_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

func parse(t *testing.T, name, spec string) *pools.Pool {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte("{" + spec + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return pools.Compile(pools.Decode(fmt.Appendf(nil, `{"metadata": {"name": %q}, "spec": %s}`, name, data)))
}

func TestTierInPoolObjects(t *testing.T) {
	const (
		here      = `nodeSelector: {matchLabels: {pool: a}}, `
		elsewhere = `nodeSelector: {matchLabels: {pool: b}}, `
		mine      = `members: [{namespaceSelector: {matchLabels: {team: me}}}], `
		lends     = `outsiders: LastResort, lending: `
	)
	for _, tc := range []struct {
		name  string
		specs []string
		want  rules.Tier
	}{
		{"in no pool", []string{elsewhere + mine}, rules.TierShared},
		{"a member", []string{here + mine}, rules.TierOwnPool},
		{"no members", []string{here}, rules.TierClosed},
		{"every namespace", []string{here + `members: [{namespaceSelector: {}}]`}, rules.TierOwnPool},
		{"narrowed in", []string{here + `members: [{namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}]`}, rules.TierOwnPool},
		{"narrowed out", []string{here + `members: [{namespaceSelector: {}, podSelector: {matchLabels: {app: db}}}]`}, rules.TierClosed},
		{"the second entry", []string{here + `members: [{namespaceSelector: {matchLabels: {team: x}}}, {namespaceSelector: {matchExpressions: [{key: team, operator: In, values: [me]}]}}]`}, rules.TierOwnPool},
		{"last resort", []string{here + `outsiders: LastResort`}, rules.TierLastResort},
		{"it asks for the resource", []string{here + `members: [{namespaceSelector: {}, requests: [cpu]}]`}, rules.TierOwnPool},
		{"but not for all of them", []string{here + `members: [{namespaceSelector: {}, requests: [cpu, nvidia.com/gpu]}]`}, rules.TierClosed},
		{"lent to everyone", []string{here + lends + `{}`}, rules.TierLastResort},
		{"lent to its namespace", []string{here + lends + `{borrowers: [{namespaceSelector: {matchLabels: {team: me}}}]}`}, rules.TierLastResort},
		{"lent to others", []string{here + lends + `{borrowers: [{namespaceSelector: {matchLabels: {team: ci}}}]}`}, rules.TierClosed},
		{"lent to no one", []string{here + lends + `{borrowers: []}`}, rules.TierClosed},
		{"none of it lent", []string{here + lends + `{maxPercent: 0}`}, rules.TierClosed},
		{"a member need not be a borrower", []string{here + mine + lends + `{borrowers: []}`}, rules.TierOwnPool},
		{"own and another's last resort", []string{here + mine, here + `outsiders: LastResort`}, rules.TierOwnPool},
		{"own and another's that refuses", []string{here + mine, here}, rules.TierClosed},
		{"required elsewhere", []string{elsewhere + mine + `placement: Required`}, rules.TierClosed},
		{"required elsewhere, and a member here too", []string{elsewhere + mine + `placement: Required`, here + mine}, rules.TierOwnPool},
		{"broken", []string{here + mine + `outsiders: Sometimes`}, rules.TierClosed},
		{"broken elsewhere confines no one", []string{elsewhere + mine + `placement: Required, outsiders: 3`}, rules.TierShared},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var all []*pools.Pool
			for i, spec := range tc.specs {
				all = append(all, parse(t, string(rune('p'+i)), spec))
			}
			set := pools.NewSet(all...)
			pod := kit.Pod("p", "1", "").Label("app", "web").Tolerations(kit.Tolerating("dedicated=p:NoSchedule")).Obj()
			nodePools := set.PoolsOf(kit.Node("n", "1", "1").Label("pool", "a").Obj())
			if got := set.MembershipOf(pod, labels.Set{"team": "me"}).Tier(nodePools); got != tc.want {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

func TestTierInTaintPools(t *testing.T) {
	const hard, soft = "dedicated=a:NoSchedule", "dedicated=a:PreferNoSchedule"
	for _, tc := range []struct {
		taint      string
		toleration v1.Toleration
		want       rules.Tier
	}{
		{hard, v1.Toleration{Key: "dedicated", Value: "a"}, rules.TierOwnPool},
		{hard, v1.Toleration{Key: "dedicated", Operator: "Equal", Value: "b"}, rules.TierClosed},
		{hard, v1.Toleration{Key: "dedicated", Value: "a", Effect: "NoExecute"}, rules.TierClosed},
		{hard, v1.Toleration{Key: "dedicated", Operator: "Exists"}, rules.TierLastResort},
		{hard, v1.Toleration{Operator: "Exists"}, rules.TierClosed},
		{"dedicated=a:NoExecute", v1.Toleration{Key: "dedicated", Value: "a"}, rules.TierOwnPool},
		{soft, v1.Toleration{Key: "dedicated", Value: "a"}, rules.TierOwnPool},
		{soft, v1.Toleration{Key: "other", Operator: "Exists"}, rules.TierLastResort},
		{"dedicated:NoSchedule", v1.Toleration{Operator: "Exists"}, rules.TierShared},
		{"gpu=a:NoSchedule", v1.Toleration{Key: "gpu", Value: "a"}, rules.TierShared},
	} {
		set := pools.NewSet()
		nodePools := set.PoolsOf(kit.Node("n", "1", "1").Taints(kit.Taints(tc.taint)).Obj())
		if got := set.MembershipOf(kit.Pod("p", "", "").Tolerations([]v1.Toleration{tc.toleration}).Obj(), nil).Tier(nodePools); got != tc.want {
			t.Errorf("%s with %+v: got %v, want %v", tc.taint, tc.toleration, got, tc.want)
		}
	}
}

func TestBrokenPools(t *testing.T) {
	const selector = `nodeSelector: {matchLabels: {pool: a}}, `
	node := kit.Node("n", "1", "1").Label("pool", "a").Obj()
	for _, tc := range []struct {
		spec, wantFault string
		wantSelects     bool
	}{
		{``, "spec.nodeSelector: Required", false},
		{`nodeSelector: all`, "spec.nodeSelector: wrong type: found string", false},
		{`nodeSelector: {matchLabels: {pool: a, count: 3}}`, "spec.nodeSelector.matchLabels: wrong type: found number", false},
		{`nodeSelector: {matchExpressions: [{key: pool, operator: Like}]}`, `"Like" is not a valid label selector operator`, false},
		{selector + `members: everyone`, "spec.members: wrong type: found string", true},
		{selector + `members: [{}]`, "spec.members[0].namespaceSelector: Required", true},
		{selector + `members: [{namespaceSelector: {}, podSelector: {matchLabels: {"a b": c}}}]`, "spec.members[0].podSelector", true},
		{selector + `members: [{namespaceSelector: {}, requests: [gpu]}]`, `spec.members[0].requests[0]: Invalid value: "gpu"`, true},
		{selector + `lending: {}`, "spec.lending: Forbidden: needs outsiders: LastResort", true},
		{selector + `outsiders: LastResort, lending: {maxPercent: 101}`, "spec.lending.maxPercent: Invalid value: 101", true},
		{selector + `outsiders: LastResort, lending: {maxPercent: half}`, "spec.lending.maxPercent: wrong type", true},
		{selector + `outsiders: LastResort, lending: {reclaim: Sometimes}`, `supported values: "Always", "Never"`, true},
		{selector + `outsiders: LastResort, lending: {borrowers: [{}]}`, "spec.lending.borrowers[0].namespaceSelector: Required", true},
		{selector + `placement: Always`, `supported values: "Preferred", "Required"`, true},
	} {
		pool := parse(t, "p", tc.spec)
		if pool.Broken == nil || !strings.Contains(pool.Broken.Error(), tc.wantFault) || pool.Selects(node) != tc.wantSelects || pool.HasMember(&v1.Pod{}, nil) {
			t.Errorf("%s: fault %v, selects %v; want %q, %v and no members", tc.spec, pool.Broken, pool.Selects(node), tc.wantFault, tc.wantSelects)
		}
	}
}

func TestRequests(t *testing.T) {
	for spec, want := range map[string]bool{
		`containers: [{}, {resources: {requests: {cpu: 1m}}}]`:              true,
		`containers: [{resources: {limits: {cpu: 1}}}]`:                     true,
		`initContainers: [{resources: {requests: {cpu: 1}}}]`:               true,
		`resources: {requests: {cpu: 1}}`:                                   true,
		`containers: [{resources: {requests: {cpu: 0}, limits: {cpu: 1}}}]`: false,
		`containers: [{resources: {requests: {memory: 1}}}]`:                false,
		`overhead: {cpu: 1}`:                                                false,
	} {
		var pod v1.Pod
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pod.Spec); err != nil {
			t.Fatal(err)
		}
		if got := pools.Requests(&pod, v1.ResourceCPU); got != want {
			t.Errorf("%s: got %v, want %v", spec, got, want)
		}
	}
}

// If a client dropped the empty list when it wrote a pool back, everyone could borrow.
func TestNoBorrowersSurvivesEncoding(t *testing.T) {
	data, err := yaml.Marshal((&v1alpha1.Lending{Borrowers: []v1alpha1.Member{}}).DeepCopy())
	if want := "borrowers: []\n"; err != nil || string(data) != want {
		t.Errorf("got %q, %v; want %q", data, err, want)
	}
}

func TestDecode(t *testing.T) {
	const sound = `nodeSelector: {matchLabels: {pool: a}}, taint: {key: k, value: v}, enforcement: Deny`
	rescued := v1alpha1.DedicatedPoolSpec{NodeSelector: *kit.Selector("pool=a"), Taint: &v1alpha1.Taint{Key: "k", Value: "v"}, Enforcement: v1alpha1.EnforcementDeny}
	for name, tc := range map[string]struct {
		annotations, rest string
		want              v1alpha1.DedicatedPoolSpec
		wantBroken        bool
	}{
		"a bad status breaks nothing":      {rest: `spec: {` + sound + `}, status: {nodes: many}`, want: rescued},
		"a stored annotation is not heard": {annotations: pools.MalformedAnnotation + `: x`, rest: `spec: {` + sound + `}`, want: rescued},
		"half a member is dropped":         {rest: `spec: {` + sound + `, members: [{namespaceSelector: {matchLabels: 7}}]}`, want: rescued, wantBroken: true},
		"a spec that is no object":         {rest: `spec: 7`, wantBroken: true},
		"no spec":                          {wantBroken: true},
	} {
		data, err := yaml.YAMLToJSON([]byte(`{kind: DedicatedPool, metadata: {name: p, annotations: {` + tc.annotations + `}}, ` + tc.rest + `}`))
		if err != nil {
			t.Fatal(err)
		}
		got := pools.Decode(data)
		if diff := cmp.Diff(tc.want, got.Spec); diff != "" || got.Kind != "DedicatedPool" || got.Name != "p" {
			t.Errorf("%s: got %s %s, spec (-want +got):\n%s", name, got.Kind, got.Name, diff)
		}
		if fault := pools.Compile(got).Broken; (fault != nil) != tc.wantBroken {
			t.Errorf("%s: the fault is %v, want one: %v", name, fault, tc.wantBroken)
		}
	}
}
