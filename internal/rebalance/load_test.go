package rebalance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	kit "berth.dev/berth/test/schedtest"
)

func routes(moves []Move) (lines []string) {
	for _, move := range moves {
		lines = append(lines, fmt.Sprint(move.cause, " ", move.From, " ", move.To))
	}
	return lines
}

func podUsage(pod *v1.Pod, milliCPU int) cluster.Object {
	used := v1.ResourceList{v1.ResourceCPU: *resource.NewMilliQuantity(int64(milliCPU), resource.DecimalSI)}
	return &metricsv1beta1.PodMetrics{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, Containers: []metricsv1beta1.ContainerMetrics{{Usage: used}}}
}

func TestEvenOut(t *testing.T) {
	singles := func(count int) (objects []cluster.Object) {
		for i := range count {
			objects = append(objects, newWorkload(fmt.Sprint("app", i), 1, "a").objects()...)
		}
		return objects
	}
	sampled := func(a, b string) []cluster.Object {
		return []cluster.Object{kit.Usage("a", a, "1Gi", time.Second), kit.Usage("b", b, "1Gi", time.Second)}
	}
	stock := newWorkload("web", 2, "a")
	stock.specs(func(spec *v1.PodSpec) { spec.SchedulerName = v1.DefaultSchedulerName })
	for name, test := range map[string]struct {
		objects []cluster.Object
		options Options
		want    []string
	}{
		"four replicas on one node":   {objects: newWorkload("web", 4, "a").objects(), want: []string{"crowded a b", "crowded a b"}},
		"three":                       {objects: newWorkload("web", 3, "a").objects(), want: []string{"crowded a b"}},
		"kube-scheduler's, by hand":   {objects: stock.objects(), want: []string{"crowded a b"}},
		"kube-scheduler's, in a loop": {objects: stock.objects(), options: Options{Unattended: true}},
		"hot by requests":             {objects: singles(10), want: slices.Repeat([]string{"hot a b"}, 4)},
		"hot by requests, but idle":   {objects: append(singles(10), sampled("1", "1")...)},
		"hot by use":                  {objects: append(singles(3), sampled("9500m", "1")...), want: slices.Repeat([]string{"hot a b"}, 3)},
		"no node is much cooler":      {objects: append(singles(3), sampled("8500m", "6")...)},
		"the other has no sample":     {objects: append(singles(3), sampled("9500m", "1")[0])},
		"the sample predates a move": {objects: append(singles(3), sampled("8500m", "4")...),
			options: Options{Recent: RecentMoves{}.With(Move{From: "a", used: rules.Amount{MilliCPU: 1000}}, kit.Pod("moved", "1", "").Node("b").Obj())}},
	} {
		got := plan(t, test.options, append(test.objects, worker("a", "10"), worker("b", "10"))...)
		if diff := cmp.Diff(test.want, routes(got.Moves)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// TestAPlanLeavesNothingToMove has samples that are off by up to 4% of a node. Where that error stays as it was, the second plan is
// empty. Where it is drawn again, a node may newly read as hot, but the moves end, and no pod goes back.
func TestAPlanLeavesNothingToMove(t *testing.T) {
	total := map[Cause]int{}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 24))
		nodes := []string{"a", "b", "c", "d"}[:2+random.IntN(3)]
		var workloads []*testWorkload
		pods, use, noise := map[string]*v1.Pod{}, map[string]int{}, map[string]int{}
		for i := range 4 + random.IntN(5) {
			w, milliCPU := newWorkload(fmt.Sprint("w", i), 1+random.IntN(3), ""), 200+random.IntN(1500)
			w.specs(func(spec *v1.PodSpec) { spec.Containers[0].Resources.Requests = cpu("100m") })
			for _, pod := range w.pods {
				pod.Spec.NodeName = nodes[max(random.IntN(3*len(nodes))-2*len(nodes), 0)]
				pods[pod.Name], use[pod.Name] = pod, milliCPU
			}
			workloads = append(workloads, w)
		}
		visited := map[string][]string{}
		round := func(redraw bool) []Move {
			var objects []cluster.Object
			for _, w := range workloads {
				objects = append(objects, w.objects()...)
			}
			for _, node := range nodes {
				if redraw {
					noise[node] = random.IntN(641) - 320
				}
				used := 400 + noise[node]
				for name, pod := range pods {
					if pod.Spec.NodeName == node {
						used, objects = used+use[name], append(objects, podUsage(pod, use[name]))
					}
				}
				objects = append(objects, worker(node, "8"), kit.Usage(node, fmt.Sprint(used, "m"), "1Gi", time.Second))
			}
			moves := plan(t, Options{}, objects...).Moves
			for _, move := range moves {
				if visited[move.Name] = append(visited[move.Name], move.From); move.cause == Hot && slices.Contains(visited[move.Name], move.To) {
					t.Errorf("seed %d: %s goes back to %s", seed, move.Name, move.To)
				}
				pods[move.Name].Spec.NodeName = move.To
				total[move.cause]++
			}
			return moves
		}
		round(true)
		if left := round(false); len(left) > 0 {
			t.Errorf("seed %d: the second plan has %v", seed, routes(left))
		}
		later := 0
		for range 6 {
			later += len(round(true))
		}
		if later > len(nodes) {
			t.Errorf("seed %d: noise alone moved %d pods", seed, later)
		}
	}
	if total[Crowded] < 40 || total[Hot] < 10 {
		t.Errorf("%v are too few moves to prove anything", total)
	}
}

func TestRequestsDoNotStandInForAMetricsAPIThatFails(t *testing.T) {
	state := stateOf(worker("a", "2"), worker("b", "10"))
	for _, object := range slices.Concat(newWorkload("one", 1, "a").objects(), newWorkload("two", 1, "a").objects(), []cluster.Object{kit.Team("default")}) {
		state.Put(object)
	}
	if moves := MakePlan(schedulerOn(t, state.Clone()), Options{}).Moves; len(moves) == 0 {
		t.Fatal("with no metrics API, the full node is not hot")
	}
	state.Gaps = []cluster.Gap{{Resource: "nodes.metrics.k8s.io"}}
	if moves := MakePlan(schedulerOn(t, state), Options{}).Moves; len(moves) > 0 {
		t.Errorf("got %v", routes(moves))
	}
}
