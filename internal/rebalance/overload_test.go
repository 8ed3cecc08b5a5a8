package rebalance

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

func TestOverloads(t *testing.T) {
	// look is what the loop sees in one round: a sample's number and the master's memory in it.
	type look struct {
		sample       int
		memory, want string
	}
	const over, under = "30Gi", "20Gi"
	twice := func(want string) []look { return []look{{1, over, ""}, {2, over, want}} }
	for name, test := range map[string]struct {
		replicas int
		change   func(*testWorkload)
		looks    []look
	}{
		"two samples":            {replicas: 2, looks: twice("evicting default/web-1")},
		"one sample, seen twice": {replicas: 2, looks: []look{{1, over, ""}, {1, over, ""}}},
		"two spikes":             {replicas: 2, looks: []look{{1, over, ""}, {2, under, ""}, {3, over, ""}}},
		"a move starts the count again": {replicas: 2, looks: append(twice("evicting default/web-1"),
			look{3, over, ""}, look{4, over, ""}, look{5, over, "evicting default/web-1"})},
		"a bystander can't end the excess": {replicas: 2, looks: twice(""), change: func(w *testWorkload) {
			w.pods[1].Annotations = map[string]string{rules.DoNotDisrupt: "true"}
		}},
		"the worst guest must stay": {replicas: 2, looks: []look{{1, "29Gi", ""}, {2, "29Gi", "evicting default/web-0"}}, change: func(w *testWorkload) {
			w.pods[1].Annotations = map[string]string{rules.DoNotDisrupt: "true"}
		}},
		"a lone replica with nowhere to go": {replicas: 1, looks: twice("")},
		"a lone replica with room elsewhere": {replicas: 1, looks: []look{{1, "29Gi", ""}, {2, "29Gi", "restarting deployment/web"}}, change: func(w *testWorkload) {
			w.others = append(w.others, worker("worker", "2"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w, began := newWorkload("web", test.replicas, "master"), time.Now().Add(-10*time.Second)
			if test.change != nil {
				test.change(w)
			}
			var overloads Overloads
			for _, look := range test.looks {
				at := metav1.NewTime(began.Add(time.Duration(look.sample) * time.Second))
				usage := func(memory string) v1.ResourceList {
					return v1.ResourceList{v1.ResourceMemory: resource.MustParse(memory)}
				}
				objects := []cluster.Object{master(), worker("small", "1m"), &metricsv1beta1.NodeMetrics{ObjectMeta: metav1.ObjectMeta{Name: "master"}, Timestamp: at, Usage: usage(look.memory)}}
				for i, pod := range w.pods {
					objects = append(objects, &metricsv1beta1.PodMetrics{
						ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, Timestamp: at,
						Containers: []metricsv1beta1.ContainerMetrics{{Name: "app", Usage: usage([]string{"4Gi", "9Gi"}[i])}},
					})
				}
				got := ""
				if move := overloads.Relieve(schedulerOn(t, stateOf(append(objects, w.objects()...)...)), Options{Unattended: true}); move != nil {
					got = move.Action()
				}
				if (got == "") != (look.want == "") || !strings.HasPrefix(got, look.want) {
					t.Errorf("at sample %d: got %q, want %q", look.sample, got, look.want)
				}
			}
		})
	}
}
