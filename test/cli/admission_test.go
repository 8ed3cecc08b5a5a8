package cli_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
)

// TestAdmitAgreesWithTheAPIServer has package admit and a server with Berth's policies each judge the same random pods.
func TestAdmitAgreesWithTheAPIServer(t *testing.T) {
	l := lab{t, sandboxtest.Start(t, sandbox.Options{PoolCRD: true})}
	namespace := func(name, labels string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}", name, labels)
	}
	l.create("", namespace("member", "team: red"), namespace("opted", `berth.dev/schedule: "true"`), namespace("limited", "pod-security.kubernetes.io/enforce: baseline"),
		node("red-1", "labels: {pool: red}", ""), node("plain", "", ""),
		pool("red", "enforcement: Deny, members: [{namespaceSelector: {matchLabels: {team: red}}, podSelector: {matchLabels: {app: web}}}]"),
		pool("blue", "enforcement: Warn, members: [{namespaceSelector: {}, podSelector: {matchLabels: {app: db}}}]"),
		`{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: limited}, spec: {limits: [{type: Container, default: {cpu: "1"}, max: {cpu: "3"}}]}}`,
		`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata, overhead: {podFixed: {cpu: 100m}}, scheduling: {nodeSelector: {kata: "yes"}}}`,
		`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true}`)
	l.create("", l.run("policies").stdout)
	state, err := cluster.FromServer(t.Context(), l.Config, metav1.NamespaceDefault)
	expect.Must(l.T, err)

	server := admit.New(state)
	d, outcomes := dice{rand.New(rand.NewPCG(0, 0))}, map[admit.Rule]int{}
	for range 300 {
		text := d.newPod()
		contents, err := objectfile.Read([]string{"-"}, strings.NewReader(text))
		expect.Must(l.T, err)
		written := contents.Objects[0].Value.(*v1.Pod)
		ours, refusal := server.Prepare(written)
		if refusal == nil {
			refusal = server.CheckQuotas(ours)
		}
		// The server's caches and policies take a moment to catch up.
		expect.Eventually(t, func() error {
			theirs, err := l.Client.CoreV1().Pods(written.Namespace).Create(t.Context(), written, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if (err == nil) != (refusal == nil) {
				return fmt.Errorf("the server says %s, and admit says %+v, of %s", fmt.Sprint(err), refusal, text)
			}
			if diff := cmp.Diff(placement(theirs), placement(ours)); err == nil && diff != "" {
				return fmt.Errorf("%s (-server +admit):\n%s", text, diff)
			}
			return nil
		})
		if refusal == nil {
			refusal = &admit.Refusal{}
		}
		outcomes[refusal.Rule]++
	}
	if len(outcomes) != 7 {
		t.Errorf("some pods should pass, and each rule but the quota should refuse some, but the outcomes were %v", outcomes)
	}

	pool := cluster.Get[*v1alpha1.DedicatedPool](state, "", "red")
	for name, edit := range map[string]func(*v1alpha1.DedicatedPoolSpec){
		"a valid change":     func(spec *v1alpha1.DedicatedPoolSpec) { spec.Placement = v1alpha1.PlacementRequired },
		"against the schema": func(spec *v1alpha1.DedicatedPoolSpec) { spec.Placement = "Sometimes" },
		"against a CEL rule": func(spec *v1alpha1.DedicatedPoolSpec) { spec.NodeSelector.MatchLabels = nil },
		"across two fields":  func(spec *v1alpha1.DedicatedPoolSpec) { spec.Lending = &v1alpha1.Lending{} },
	} {
		edited := pool.DeepCopy()
		edit(&edited.Spec)
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(edited)
		expect.Must(l.T, err)
		_, theirs := l.resource(pool.APIVersion, pool.Kind, "").Update(t.Context(), &unstructured.Unstructured{Object: fields}, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		if ours := admit.Update(pool, edited); (ours == nil) != (theirs == nil) || (ours == nil) != (name == "a valid change") {
			t.Errorf("%s: the server says %v, and admit says %v", name, theirs, ours)
		}
	}
}

func (d dice) newPod() string {
	keyed := "topologyKey: zone, labelSelector: {matchLabels: {tier: a}}, "
	spec := d.maybe(3, "tolerations: [{"+d.pick("operator: Exists", "key: dedicated, value: red", "key: dedicated, value: blue", "key: dedicated, operator: Exists")+"}]") +
		d.maybe(5, "nodeName: "+d.pick("red-1", "plain")) + d.maybe(5, "schedulerName: other") + d.maybe(6, "hostNetwork: true") +
		d.maybe(5, "runtimeClassName: "+d.pick("kata", "kata", "none")) + d.maybe(5, "nodeSelector: {kata: 'no'}") +
		d.maybe(6, "priorityClassName: "+d.pick("system-node-critical", "none")) +
		d.maybe(3, "affinity: {podAntiAffinity: {"+hardRule+": [{"+keyed+d.pick("matchLabelKeys", "mismatchLabelKeys")+": [app, absent]}]}}") +
		d.maybe(3, "topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, "+keyed+"matchLabelKeys: [app]}]")
	container := "resources: {" + d.maybe(2, "requests: {cpu: "+d.pick("500m", "2")+"}") + d.maybe(3, "limits: {cpu: "+d.pick("1", "4")+"}") + "}"
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: p, namespace: %s, labels: {app: %s, %s}}, spec: %s}",
		d.pick("member", "opted", "limited", "kube-system"), d.pick("web", "db"), d.maybe(4, `berth.dev/schedule: "false"`), podSpec(spec, container))
}

// placement returns what a scheduler reads of a pod. The tolerations of node conditions only delay an eviction.
func placement(pod *v1.Pod) v1.PodSpec {
	spec := pod.Spec
	kept := v1.PodSpec{
		SchedulerName: spec.SchedulerName, Priority: spec.Priority, NodeSelector: spec.NodeSelector, Overhead: spec.Overhead,
		Affinity: spec.Affinity, TopologySpreadConstraints: spec.TopologySpreadConstraints,
	}
	for _, toleration := range spec.Tolerations {
		if toleration.TolerationSeconds == nil {
			kept.Tolerations = append(kept.Tolerations, toleration)
		}
	}
	slices.SortFunc(kept.Tolerations, func(a, b v1.Toleration) int { return strings.Compare(a.String(), b.String()) })
	for _, container := range spec.Containers {
		kept.Containers = append(kept.Containers, v1.Container{Resources: container.Resources})
	}
	return kept
}
