package nodeload_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	kit "berth.dev/berth/test/schedtest"
)

const withoutLoad = "{plugins: {multiPoint: {disabled: [{name: NodeLoad}]}}}"

func worker(name string) *v1.Node { return kit.Node(name, "16", "8Gi").Obj() }

func using(node, memory string) runtime.Object { return kit.Usage(node, "0", memory, 20*time.Second) }

func TestPlacement(t *testing.T) {
	rebooted := worker("b")
	rebooted.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	withImage := worker("a")
	withImage.Status.Images = []v1.ContainerImage{{Names: []string{"app:1"}, SizeBytes: 2 << 30}}
	web := kit.ReplicaSet("web")
	const packing = "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}"
	for name, tc := range map[string]struct {
		profile  string
		objects  []runtime.Object
		pods     int
		replicas bool
		want     map[string]int
	}{
		"the idle node wins":    {objects: []runtime.Object{using("a", "7400Mi"), using("b", "800Mi")}, pods: 8, want: map[string]int{"b": 8}},
		"a burst does not herd": {objects: []runtime.Object{using("a", "2000Mi"), using("b", "2400Mi")}, pods: 20, want: map[string]int{"a": 11, "b": 9}},
		"replicas stay apart":   {objects: []runtime.Object{web, using("a", "6000Mi"), using("b", "100Mi")}, pods: 2, replicas: true, want: map[string]int{"a": 1, "b": 1}},
		"but not on a hot node": {objects: []runtime.Object{web, using("a", "7800Mi"), using("b", "100Mi")}, pods: 2, replicas: true, want: map[string]int{"b": 2}},
		"requests and images don't outvote it": {pods: 1, want: map[string]int{"b": 1},
			objects: []runtime.Object{withImage, kit.Pod("reserved", "10", "5Gi").Node("b").Obj(), using("a", "7700Mi"), using("b", "1Gi")}},
		"a sample beyond the capacity":         {objects: []runtime.Object{using("a", "9Gi"), using("b", "6Gi")}, pods: 2, want: map[string]int{"b": 2}},
		"a node with no sample is not flooded": {objects: []runtime.Object{using("a", "4Gi")}, pods: 4, want: map[string]int{"a": 4}},
		"nor closed":                           {objects: []runtime.Object{kit.Pod("full", "16", "").Node("a").Obj(), using("a", "1Gi")}, pods: 2, want: map[string]int{"b": 2}},
		"one that has just become Ready":       {objects: []runtime.Object{rebooted, using("a", "4Gi")}, pods: 4, want: map[string]int{"b": 4}},
		"stale samples":                        {objects: []runtime.Object{kit.Usage("a", "0", "7Gi", 3*time.Minute), kit.Usage("b", "0", "0", 3*time.Minute)}, pods: 4, want: map[string]int{"a": 2, "b": 2}},
		"a profile that packs": {profile: packing, pods: 2, want: map[string]int{"a": 2},
			objects: []runtime.Object{kit.Pod("resident", "8", "4Gi").Node("a").Obj(), using("a", "7Gi"), using("b", "0")}},
	} {
		t.Run(name, func(t *testing.T) {
			c := kit.New(t, kit.Options{Profile: tc.profile}, append([]runtime.Object{worker("a"), worker("b")}, tc.objects...)...)
			got := map[string]int{}
			for i := range tc.pods {
				pod := kit.Pod(fmt.Sprint("p", i), "10m", "64Mi").Phase(v1.PodPending)
				if tc.replicas {
					kit.Of("ReplicaSet", web, pod)
				}
				got[c.Place(pod.Obj()).Spec.NodeName]++
			}
			if !maps.Equal(got, tc.want) {
				t.Errorf("got %v, want %v", got, tc.want)
			}
		})
	}
}

// overfills fills 5 workers of 8Gi to 70% of their memory, with pods whose use is their request times a log-normal factor.
// Each is sampled before the next comes, except that the last burstShare of them come at once. It reports whether a node passes 95%.
func overfills(tb testing.TB, profile string, seed uint64, burstShare float64) bool {
	const nodes, capacity = 5, 8192
	c, random, used := kit.New(tb, kit.Options{Profile: profile}), rand.New(rand.NewPCG(seed, 24)), map[string]int{}
	for i := range nodes {
		c.Put(worker(fmt.Sprint("w", i)), using(fmt.Sprint("w", i), "0"))
	}
	const goal = 0.7 * nodes * capacity
	for i, total := 0, 0; float64(total) < goal; i++ {
		request := 64 << random.IntN(3)
		use := min(int(float64(request)*math.Exp(0.3+0.8*random.NormFloat64())), 2048)
		pod, sampled := kit.Pod(fmt.Sprint("p", i), "10m", fmt.Sprint(request, "Mi")), float64(total) < (1-burstShare)*goal
		if !sampled {
			pod.Phase(v1.PodPending)
		}
		node := c.Place(pod.Obj()).Spec.NodeName
		if used[node], total = used[node]+use, total+use; 100*used[node] > 95*capacity {
			return true
		}
		if sampled {
			c.Put(using(node, fmt.Sprint(used[node], "Mi")))
		}
	}
	return false
}

// BenchmarkOverfill reports in how many of 200 seeded clusters some node passes 95% of its memory.
func BenchmarkOverfill(b *testing.B) {
	for name, burstShare := range map[string]float64{"trickle": 0, "burst": 1.0 / 3} {
		b.Run(name, func(b *testing.B) {
			for unit, profile := range map[string]string{"by-requests": withoutLoad, "by-load": ""} {
				count := 0
				for seed := range uint64(200) {
					if overfills(b, profile, seed, burstShare) {
						count++
					}
				}
				b.ReportMetric(float64(count), unit)
			}
		})
	}
}

func TestAThirdNodeOverrulesNoPreference(t *testing.T) {
	web := kit.ReplicaSet("web")
	for _, third := range []string{"800Mi", "4900Mi", "6400Mi", "7900Mi"} {
		objects := []runtime.Object{web, worker("third"), using("third", third)}
		for _, name := range []string{"ssd-a", "ssd-b", "hdd-a", "hdd-b", "hdd-c"} {
			objects = append(objects, kit.Node(name, "16", "32Gi").Label("disk", name[:3]).Obj(), using(name, "3200Mi"))
		}
		c := kit.New(t, kit.Options{}, objects...)
		for i := range 6 {
			pod := kit.Of("ReplicaSet", web, kit.Pod(fmt.Sprint("p", i), "10m", "64Mi").Phase(v1.PodPending)).Obj()
			pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
				Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: "disk", Operator: v1.NodeSelectorOpIn, Values: []string{"ssd"}}}},
			}}}}
			if node := c.Place(pod).Spec.NodeName; node[:3] != "ssd" {
				t.Errorf("with %s in use on the third node, replica %d went to %s", third, i, node)
			}
		}
	}
}

func TestASampleCannotShowAPodThatStartedAfterIt(t *testing.T) {
	longAgo := metav1.NewTime(time.Now().Add(-time.Hour))
	for started, want := range map[metav1.Time]string{longAgo: "a", metav1.Now(): "b"} {
		slow := kit.Pod("slow", "", "4Gi").Node("a").Phase(v1.PodRunning).CreationTimestamp(longAgo).Obj()
		slow.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: longAgo}}
		slow.Status.ContainerStatuses = []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: started}}}}
		c := kit.New(t, kit.Options{}, worker("a"), worker("b"), slow, using("a", "500Mi"), using("b", "3Gi"))
		if got := c.Place(kit.Pod("p", "10m", "64Mi").Obj()).Spec.NodeName; got != want {
			t.Errorf("beside a pod that started at %v: got %s, want %s", started, got, want)
		}
	}
}
