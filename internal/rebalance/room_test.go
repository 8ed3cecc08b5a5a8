package rebalance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/simulator/cluster"
	kit "berth.dev/berth/test/schedtest"
)

// sized is a workload of kube-scheduler's whose pods ask for so much CPU. With no node they are Pending.
func sized(name string, replicas int, node, amount string, changes ...func(*testWorkload)) []cluster.Object {
	w := newWorkload(name, replicas, node)
	w.specs(func(spec *v1.PodSpec) {
		spec.SchedulerName, spec.Containers[0].Resources.Requests = v1.DefaultSchedulerName, cpu(amount)
	})
	for _, pod := range w.pods {
		if node == "" {
			pod.Status = v1.PodStatus{Phase: v1.PodPending}
		}
	}
	for _, change := range changes {
		change(w)
	}
	return w.objects()
}

func recreated(w *testWorkload) {
	w.deployment.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}
}

func withSpec(change func(*v1.PodSpec)) func(*testWorkload) {
	return func(w *testWorkload) { w.specs(change) }
}

func onlyOn(node string) func(*testWorkload) {
	return withSpec(func(spec *v1.PodSpec) { spec.NodeSelector = map[string]string{v1.LabelHostname: node} })
}

// fixed is a pod that nothing would recreate.
func fixed(node, amount string) []cluster.Object {
	return []cluster.Object{kit.Ready(kit.Pod("fixed-"+node, amount, "").Node(node)).Obj()}
}

func workers(names ...string) (nodes []cluster.Object) {
	for _, name := range names {
		nodes = append(nodes, worker(name, "8"))
	}
	return nodes
}

func steps(moves []Move) (lines []string) {
	for _, move := range moves {
		line := fmt.Sprint(move.Name, " ", move.From, ">", move.To)
		for word, holds := range map[string]bool{" restart": move.Restart != "", " down": move.Down} {
			if holds {
				line += word
			}
		}
		if move.For != "" {
			line += " for " + strings.TrimPrefix(move.For, "default/")
		}
		lines = append(lines, line)
	}
	return lines
}

func TestMakeRoom(t *testing.T) {
	pieces := func(changes ...func(*testWorkload)) []cluster.Object {
		return slices.Concat(workers("a", "b"), fixed("a", "5"), fixed("b", "3500m"), sized("cache", 1, "b", "2", changes...), sized("search", 1, "", "4"))
	}
	likesB := withSpec(func(spec *v1.PodSpec) {
		spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{"b"}}}},
		}}}}
	})
	port := withSpec(func(spec *v1.PodSpec) {
		spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80, Protocol: v1.ProtocolTCP}}
	})
	small := func(count int) (objects []cluster.Object) {
		for i := range count {
			objects = append(objects, sized(fmt.Sprint("app", i), 1, "b", "1")...)
		}
		return slices.Concat(objects, workers("a", "b"), fixed("b", fmt.Sprint(8-count)), sized("search", 1, "", fmt.Sprint(count), onlyOn("b")))
	}
	held := worker("a", "8")
	held.Spec.Unschedulable, held.Annotations = true, map[string]string{HeldAnnotation: "default/search-0"}
	cordoned := worker("a", "8")
	cordoned.Spec.Unschedulable = true
	moved := []string{"cache-0 b>a restart for search-0"}
	for name, test := range map[string]struct {
		objects  []cluster.Object
		options  Options
		want     []string
		wantHint string
	}{
		"room in pieces":                 {objects: pieces(), want: moved},
		"a pod that would come back":     {objects: pieces(likesB), want: moved},
		"only a restart is in the way":   {objects: pieces(recreated), wantHint: "default/search-0 would get room with --allow-downtime, and default/cache-0 would be down"},
		"with downtime":                  {objects: pieces(recreated), options: Options{Downtime: true}, want: []string{"cache-0 b>a down for search-0"}},
		"never unattended":               {objects: pieces(), options: Options{Unattended: true}},
		"for the workload":               {objects: pieces(), options: Options{For: "default/search"}, want: moved},
		"for another":                    {objects: pieces(), options: Options{For: "default/other"}, wantHint: "default/other has no Pending pod"},
		"past a cordon that a kill left": {objects: append(pieces(), held), want: moved},
		"not past someone's cordon":      {objects: append(pieces(), cordoned)},
		"three moves": {objects: small(3), options: Options{For: "default/search"},
			want: []string{"app0-0 b>a restart for search-0", "app1-0 b>a restart for search-0", "app2-0 b>a restart for search-0"}},
		"not four":                  {objects: small(4), options: Options{For: "default/search"}, wantHint: "no Pending pod"},
		"no part of a plan for max": {objects: small(3), options: Options{For: "default/search", Max: 2}, wantHint: "no Pending pod"},
		"the smallest that is enough": {
			objects: slices.Concat(workers("a", "b"), fixed("a", "4500m"), sized("large", 1, "b", "3"), sized("enough", 1, "b", "1500m"), sized("tiny", 1, "b", "500m"), sized("search", 1, "", "4")),
			options: Options{For: "default/search"}, want: []string{"enough-0 b>a restart for search-0"},
		},
		"no downtime where it can do without": {
			objects: slices.Concat(workers("a", "b"), fixed("a", "4500m"), sized("large", 1, "b", "3"), sized("enough", 1, "b", "2", recreated), sized("search", 1, "", "4")),
			options: Options{For: "default/search", Downtime: true}, want: []string{"large-0 b>a restart for search-0"},
		},
		"a host port": {
			objects: slices.Concat(workers("a", "b"), sized("large", 1, "b", "2"), sized("proxy", 1, "b", "1", port), sized("search", 1, "", "1", port, onlyOn("b"))),
			want:    []string{"proxy-0 b>a restart for search-0"},
		},
		"a quota with no room for a surge": {wantHint: "--allow-downtime", objects: append(pieces(), &v1.ResourceQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "q"}, Spec: v1.ResourceQuotaSpec{Hard: v1.ResourceList{v1.ResourcePods: cpu("4")[v1.ResourceCPU]}},
		})},
	} {
		t.Run(name, func(t *testing.T) {
			s := schedulerOn(t, stateOf(test.objects...))
			got := MakePlan(s, test.options)
			got.Moves = slices.DeleteFunc(got.Moves, func(move Move) bool { return move.cause != MakesRoom })
			if diff := cmp.Diff(test.want, steps(got.Moves)); diff != "" {
				t.Error(diff)
			}
			if hints := strings.Join(got.Hints, "\n"); (hints == "") != (test.wantHint == "") || !strings.Contains(hints, test.wantHint) {
				t.Errorf("got the hints %q, want %q", hints, test.wantHint)
			}
			if starts := s.Starts(kit.Pod("search-0", "", "").Obj()); starts != (test.want != nil) {
				t.Errorf("search starts: %v", starts)
			}
			if again := MakePlan(s, test.options); test.options.Max == 0 && len(again.Moves) > 0 {
				t.Errorf("a second plan moves %v", steps(again.Moves))
			}
		})
	}
}

func TestEvenOutKubeSchedulersPods(t *testing.T) {
	untainted := func(name string) cluster.Object {
		node := kit.Master(name, "8", "32Gi").Obj()
		node.Spec.Taints = nil
		return node
	}
	tainted := func(taint string) cluster.Object {
		node := worker("a", "8")
		node.Spec.Taints = kit.Taints(taint)
		return node
	}
	var half []cluster.Object
	for i := range 5 {
		half = append(half, sized(fmt.Sprint("app", i), 1, "a", "1")...)
	}
	critical := withSpec(func(spec *v1.PodSpec) { spec.PriorityClassName = "system-cluster-critical" })
	for name, test := range map[string]struct {
		objects []cluster.Object
		want    []string
	}{
		"a master that was tainted later": {slices.Concat(workers("a"), []cluster.Object{master()}, sized("web", 1, "master", "1")), []string{"tainted master a"}},
		"a worker that was tainted later": {slices.Concat(workers("b"), []cluster.Object{tainted("mine:NoSchedule")}, sized("web", 1, "a", "1")), []string{"tainted a b"}},
		"a taint that will pass":          {slices.Concat(workers("b"), []cluster.Object{tainted(v1.TaintNodeDiskPressure + ":NoSchedule")}, sized("web", 1, "a", "1")), nil},
		"replicas on untainted masters":   {append(sized("web", 2, "a", "1"), untainted("a"), untainted("b")), []string{"crowded a b"}},
		"CoreDNS":                         {append(sized("dns", 2, "a", "100m", critical), workers("a", "b")...), []string{"crowded a b"}},
		"a worker that was just added":    {slices.Concat(half, workers("a", "b")), []string{"hot a b"}},
		"an idle master is no such node":  {slices.Concat(half, workers("a"), []cluster.Object{untainted("m")}), nil},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(test.want, routes(plan(t, Options{}, test.objects...).Moves)); diff != "" {
				t.Error(diff)
			}
		})
	}
}
