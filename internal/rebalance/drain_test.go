package rebalance

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	kit "berth.dev/berth/test/schedtest"
)

func budgeted(minAvailable int) func(*testWorkload) {
	return func(w *testWorkload) {
		w.others = append(w.others, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: w.deployment.Name},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: w.set.Spec.Selector, MinAvailable: new(intstr.FromInt(minAvailable))},
		})
	}
}

// runBy hands the pods to an operator's custom resource.
func runBy(apiVersion string) func(*testWorkload) {
	return func(w *testWorkload) {
		for _, pod := range w.pods {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: "Cluster", Name: "db", UID: "db", Controller: new(true)}}
		}
	}
}

func TestDrain(t *testing.T) {
	two, downtime := workers("a", "b"), Options{Downtime: true}
	oneOnB := func(w *testWorkload) { w.pods[1].Spec.NodeName = "b" }
	scratch := withSpec(func(spec *v1.PodSpec) {
		spec.Volumes = []v1.Volume{{Name: "tmp", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}}
	})
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "build", UID: "build"}}
	dead := worker("a", "8")
	dead.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionUnknown}}
	for name, test := range map[string]struct {
		objects []cluster.Object
		options Options
		want    []string
		// notes holds a part of each note: of the pods in the way, those waited for, those left, and then those that move.
		notes []string
	}{
		"the largest first": {objects: slices.Concat(two, sized("api", 2, "a", "1"), sized("site", 1, "a", "2")), want: []string{"site-0 a>b restart", "api-0 a>b", "api-1 a>b"}},
		"room on another node": {
			objects: slices.Concat(workers("a", "b", "c"), fixed("b", "5"), fixed("c", "3500m"), sized("cache", 1, "c", "2"), sized("index", 1, "a", "4")),
			want:    []string{"cache-0 c>b restart for index-0", "index-0 a>c restart"},
		},
		"Recreate":                {objects: slices.Concat(two, sized("wiki", 1, "a", "1", recreated)), notes: []string{"--allow-downtime allows that"}},
		"Recreate, with downtime": {objects: slices.Concat(two, sized("wiki", 1, "a", "1", recreated)), options: downtime, want: []string{"wiki-0 a>b down"}},
		"both flags at once":      {objects: slices.Concat(two, sized("wiki", 1, "a", "1", recreated, scratch)), notes: []string{"--delete-local-data allows that; it is the only replica"}},
		"a pod that is down already": {want: []string{"wiki-0 a>b"}, objects: slices.Concat(two, sized("wiki", 1, "a", "1", func(w *testWorkload) {
			w.pods[0].Status.Conditions[0].Status = v1.ConditionFalse
		}))},
		"stranded":                {objects: slices.Concat(two, fixed("b", "7"), sized("site", 1, "a", "2")), notes: []string{"no other node has room"}},
		"stranded, with downtime": {objects: slices.Concat(two, fixed("b", "7"), sized("site", 1, "a", "2")), options: downtime, want: []string{"site-0 a> down"}},
		"tied pods go last": {
			objects: slices.Concat(two, sized("db", 1, "a", "4", onlyOn("a")), sized("site", 1, "a", "1")), options: downtime, want: []string{"site-0 a>b restart", "db-0 a> down"},
		},
		"a budget that a restart satisfies": {objects: slices.Concat(two, sized("api", 2, "a", "1", budgeted(2))), want: []string{"api-0 a>b restart"}},
		"with no room for the restart":      {objects: slices.Concat(two, fixed("b", "6500m"), sized("api", 2, "a", "1", budgeted(2))), notes: []string{rules.PastBudget, rules.PastBudget}},
		"a budget that none does":           {objects: slices.Concat(two, sized("api", 1, "a", "1", budgeted(1), recreated)), options: downtime, notes: []string{rules.PastBudget}},
		"a budget that a stranded pod spends": {
			objects: slices.Concat(two, fixed("b", "8"), sized("api", 2, "a", "1", budgeted(1))), options: downtime, want: []string{"api-0 a> down"}, notes: []string{rules.PastBudget},
		},
		"an operator's budget": {
			objects: slices.Concat(two, sized("db", 2, "a", "2", oneOnB, budgeted(2), runBy("postgresql.cnpg.io/v1")), sized("site", 1, "a", "1")),
			want:    []string{"site-0 a>b restart", "db-0 a>b"}, notes: []string{"rolling restart", "an operator's to release"},
		},
		"an operator's agent with a budget": {objects: slices.Concat(two, sized("im", 1, "a", "1", budgeted(1), runBy("longhorn.io/v1beta2"))), notes: []string{"an operator's to release"}},
		"an operator's agent":               {objects: slices.Concat(two, sized("im", 1, "a", "1", runBy("longhorn.io/v1beta2"))), notes: []string{"runs it for that node"}},
		"a bare pod":                        {objects: slices.Concat(two, fixed("a", "1")), options: downtime, notes: []string{"delete the pod yourself"}},
		"an annotated pod": {options: downtime, notes: []string{"remove the annotation"}, objects: slices.Concat(two, sized("site", 1, "a", "1", func(w *testWorkload) {
			w.pods[0].Annotations = map[string]string{rules.DoNotDisrupt: "true"}
		}))},
		"a Job's pod": {objects: append(slices.Clone(two), job, kit.Of("Job", job, kit.Ready(kit.Pod("build-0", "1", "").Node("a"))).Obj()), want: []string{"build-0 a>b"}},
		"a pod that would come back": {options: downtime, notes: []string{"straight back"}, objects: slices.Concat(two, fixed("b", "8"), sized("operator", 1, "a", "1", withSpec(func(spec *v1.PodSpec) {
			spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
		})))},
		"a node that is down": {objects: slices.Concat(workers("b"), []cluster.Object{dead}, sized("site", 1, "a", "1")), options: downtime, notes: []string{"not Ready"}},
	} {
		t.Run(name, func(t *testing.T) {
			test.options.Drain = "a"
			got := plan(t, test.options, test.objects...)
			if diff := cmp.Diff(test.want, steps(got.Moves)); diff != "" {
				t.Error(diff)
			}
			noted := slices.Concat(got.Spared, got.WaitingPods, got.Left)
			if len(noted) > len(test.notes) {
				t.Fatalf("got %q", summary(noted))
			}
			noted = append(noted, got.Moves...)
			for i, want := range test.notes {
				if i >= len(noted) || !strings.Contains(noted[i].Note(), want) {
					t.Errorf("got %q, want %q in note %d", summary(noted), want, i)
				}
			}
		})
	}
}

func TestRehearse(t *testing.T) {
	nodesOf := func(drains []Drain) (names []string) {
		for _, drain := range drains {
			names = append(names, drain.Node)
		}
		return names
	}
	for name, test := range map[string]struct {
		objects               []cluster.Object
		options               Options
		wantOrder, wantFailed []string
	}{
		"each from where the last left off": {objects: slices.Concat(workers("a", "b"), sized("api", 2, "a", "3", budgeted(1))), wantOrder: []string{"a", "b"}},
		"a budget is whole again once the node is back": {
			objects: slices.Concat(workers("a", "b"), sized("api", 2, "a", "5", budgeted(1), func(w *testWorkload) { w.pods[1].Spec.NodeName = "b" })),
			options: Options{Downtime: true}, wantOrder: []string{"a", "b"},
		},
		"the step that fails": {objects: slices.Concat(workers("a", "b"), sized("wiki", 1, "a", "1", recreated)), wantOrder: []string{"b"}, wantFailed: []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := schedulerOn(t, stateOf(test.objects...))
			round := Rehearse(s, test.options)
			if diff := cmp.Diff([][]string{test.wantOrder, test.wantFailed}, [][]string{nodesOf(round.Order), nodesOf(round.Failed)}); diff != "" {
				t.Error(diff)
			}
		})
	}
}
