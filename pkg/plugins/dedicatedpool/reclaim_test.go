package dedicatedpool_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

func budgetOf(allowed int32, labels map[string]string) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "budget", Namespace: "default"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}},
		Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
}

func TestReclaim(t *testing.T) {
	type objects = []runtime.Object
	const spills = "spills"
	logs, db := kit.DaemonSet("logs", nil), map[string]string{"app": "db"}
	hog := borrower("hog", "4").Obj()
	pinned, overdue := kit.ReplicaSet("agent"), borrower("a", "4").Obj()
	pinned.Spec.Template.Spec.NodeName, overdue.DeletionTimestamp = "n", new(metav1.NewTime(time.Now().Add(-time.Hour)))
	shares := kit.Pool("batch", "", v1alpha1.OutsidersLastResort)
	shares.Spec.NodeSelector = *kit.Selector("pool=search")
	second := kit.Node("second", "4", "8Gi").Label("pool", "search").Obj()
	for _, tc := range []struct {
		name, profile string
		terms         v1alpha1.Lending
		objects       objects
		pod           *v1.Pod
		want          string
	}{
		{name: "one large borrower before two small", pod: indexer("2").Obj(), want: "n: large",
			objects: objects{borrower("a", "1").Obj(), borrower("large", "2").Priority(9).Obj(), borrower("b", "1").Obj()}},
		{name: "the lowest priority of those that would do", pod: indexer("1").Obj(), want: "n: low",
			objects: objects{borrower("high", "3").Priority(9).Obj(), borrower("low", "1").Obj()}},
		{name: "only what is short counts", pod: kit.Pod("indexer", "100m", "4Gi").Namespace("search").Obj(), want: "n: cache",
			objects: objects{borrower("busy", "3").Obj(), kit.Pod("cache", "100m", "6Gi").Node("n").Obj()}},
		{name: "the holder of a port", pod: indexer("1").HostPort(80).Obj(), want: "n: web",
			objects: objects{borrower("a", "1").Obj(), borrower("web", "1").HostPort(80).Obj()}},
		{name: "a borrower that the pod can't be beside", want: "n: db", objects: objects{borrower("db", "1").Labels(db).Obj(), borrower("a", "1").Obj()},
			pod: func() *v1.Pod {
				pod := indexer("1").Obj()
				pod.Spec.Affinity = &v1.Affinity{PodAntiAffinity: &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []v1.PodAffinityTerm{{
					TopologyKey: v1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: db}, Namespaces: []string{"default"},
				}}}}
				return pod
			}()},
		{name: "the node with the fewest victims", pod: indexer("4").Obj(), want: "second: hog",
			objects: objects{second, borrower("a", "2").Obj(), borrower("b", "2").Obj(), borrower("hog", "4").Node("second").Obj()}},
		{name: "a borrower that is leaving anyway", pod: indexer("2").Obj(), want: "second: a b",
			objects: objects{second, hog, borrower("a", "1").Node("second").Terminating().Obj(), borrower("b", "1").Node("second").Terminating().Obj(), borrower("c", "2").Node("second").Obj()}},
		{name: "priority is no shield", pod: indexer("1").Priority(-5).Obj(), objects: objects{borrower("hog", "4").Priority(1e9).Obj()}, want: "n: hog"},
		{name: "none if that is not enough", pod: indexer("3").Obj(), objects: objects{borrower("a", "2").Obj(), borrower("m", "2").Namespace("search").Obj()}, want: spills},
		{name: "reclaim: Never", terms: v1alpha1.Lending{Reclaim: v1alpha1.ReclaimNever}, pod: indexer("1").Obj(), objects: objects{hog}, want: spills},
		{name: "preemptionPolicy: Never", pod: indexer("1").PreemptionPolicy(v1.PreemptNever).Obj(), objects: objects{hog}, want: spills},
		{name: "no PostFilter", profile: "{plugins: {postFilter: {disabled: [{name: '*'}]}}}", pod: indexer("1").Obj(), objects: objects{hog}, want: spills},
		{name: "another scheduler's pod", pod: indexer("1").Obj(), objects: objects{borrower("a", "4").SchedulerName(v1.DefaultSchedulerName).Obj()}, want: spills},
		{name: "another profile's pod", profile: "{schedulerName: berth}, {schedulerName: packed}", pod: indexer("1").Obj(),
			objects: objects{borrower("a", "4").SchedulerName("packed").Obj()}, want: "n: a"},
		{name: "a daemon", pod: indexer("1").Obj(), objects: objects{logs, kit.Of("DaemonSet", logs, borrower("a", "4")).Obj()}, want: spills},
		{name: "a static pod", pod: indexer("1").Obj(), objects: objects{borrower("a", "4").Annotation(v1.MirrorPodAnnotationKey, "x").Obj()}, want: spills},
		{name: "a critical pod", pod: indexer("1").Obj(), objects: objects{borrower("a", "4").Priority(scheduling.SystemCriticalPriority).Obj()}, want: spills},
		{name: "a member of another pool on the node", pod: indexer("1").Obj(), objects: objects{shares, kit.Team("batch"), borrower("a", "4").Namespace("batch").Obj()}, want: spills},
		{name: "around a budget", pod: indexer("2").Obj(), want: "n: a b",
			objects: objects{budgetOf(0, db), borrower("db", "2").Labels(db).Obj(), borrower("a", "1").Obj(), borrower("b", "1").Obj()}},
		{name: "up to a budget", pod: indexer("3").Obj(), want: "n: a large",
			objects: objects{budgetOf(1, db), borrower("large", "2").Labels(db).Obj(), borrower("small", "1").Labels(db).Obj(), borrower("a", "1").Priority(9).Obj()}},
		{name: "never past one", pod: indexer("4").Obj(), objects: objects{budgetOf(1, db), borrower("a", "2").Labels(db).Obj(), borrower("b", "2").Labels(db).Obj()}, want: spills},
		{name: "a budget shields no pod that never started", pod: indexer("1").Obj(), objects: objects{budgetOf(0, nil), borrower("a", "4").Phase(v1.PodPending).Obj()}, want: "n: a"},
		{name: "a pod whose template names its node", pod: indexer("1").Obj(), objects: objects{pinned, kit.Of("ReplicaSet", pinned, borrower("a", "4")).Obj()}, want: spills},
		{name: "a borrower that is long overdue", pod: indexer("1").Obj(), objects: objects{overdue}, want: spills},
		{name: "a member that has evicted once", pod: indexer("1").Annotation("berth.dev/reclaims", "1").Obj(), objects: objects{hog}, want: "n: hog"},
		{name: "one that has twice", pod: indexer("1").Annotation("berth.dev/reclaims", "2").Obj(), objects: objects{hog}, want: spills},
		{name: "which still waits for those that are leaving", pod: indexer("1").Annotation("berth.dev/reclaims", "2").Obj(),
			objects: objects{borrower("a", "4").Terminating().Obj()}, want: "n: a"},
		{name: "an empty selector covers every pod", pod: indexer("1").Obj(), objects: objects{budgetOf(0, nil), hog}, want: spills},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c := kit.New(t, kit.Options{Profile: tc.profile}, lending(tc.terms, append(tc.objects, kit.Node("w", "4", "8Gi").Obj())...)...)
			outcome, got := c.Try(tc.pod), "waits"
			if plan := plugin.ReclaimOf(outcome.State); outcome.Node == "w" {
				got = spills
			} else if plan != nil && plan.Node != "" {
				got = plan.Node + ": " + strings.Join(slices.Sorted(slices.Values(kube.Names(plan.Victims))), " ")
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestDeletionCost(t *testing.T) {
	worker, master := kit.Node("w", "4", "8Gi").Obj(), kit.Master("m", "16", "64Gi").Obj()
	own := kit.Pod("p", "5", "1Gi").Annotation(v1.PodDeletionCost, "7").Obj()
	small := kit.Node("n", "1", "8Gi").Label("pool", "search").Obj()
	for _, tc := range []struct {
		name      string
		objects   []runtime.Object
		pod       *v1.Pod
		nominated string
		want      string
	}{
		{name: "in its pool", objects: search("", "", inPool().Obj(), worker), pod: indexer("1").Obj()},
		{name: "spilled to a worker", objects: search("", "", small, worker), pod: indexer("2").Obj(), want: "-100"},
		{name: "nominated to one", objects: search("", "", small, worker), pod: indexer("2").Obj(), nominated: "w", want: "-100"},
		{name: "a worker is an outsider's best", objects: search("", "", inPool().Obj(), worker), pod: outsider().Obj()},
		{name: "borrowing", objects: lending(v1alpha1.Lending{}, kit.Node("w", "1", "8Gi").Obj()), pod: kit.Pod("p", "2", "").Obj(), want: "-200"},
		{name: "on a master", objects: []runtime.Object{worker, master}, pod: kit.Pod("p", "5", "1Gi").Obj(), want: "-300"},
		{name: "with no worker to prefer", objects: []runtime.Object{master}, pod: kit.Pod("p", "5", "1Gi").Obj()},
		{name: "with a cost of its own", objects: []runtime.Object{worker, master}, pod: own},
	} {
		tc.pod.Status.NominatedNodeName = tc.nominated
		outcome := kit.New(t, kit.Options{}, tc.objects...).Try(tc.pod)
		if got := plugin.BindingAnnotations(outcome.State)[v1.PodDeletionCost]; got != tc.want || outcome.Node == "" {
			t.Errorf("%s: went to %q with the cost %q, want %q", tc.name, outcome.Node, got, tc.want)
		}
	}
}
