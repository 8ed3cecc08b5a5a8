package search_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

func apart(pod *st.PodWrapper, kind st.PodAffinityKind) {
	pod.PodAntiAffinityIn("app", v1.LabelHostname, []string{pod.ObjectMeta.Labels["app"]}, kind)
	for i := range pod.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		pod.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution[i].Weight = 1
	}
}

// shapes turn a plain replica into one of the kinds that people run.
var shapes = map[string]func(*st.PodWrapper){
	"plain":                  func(*st.PodWrapper) {},
	"soft-anti-affinity":     func(pod *st.PodWrapper) { apart(pod, st.PodAntiAffinityWithPreferredReq) },
	"required-anti-affinity": func(pod *st.PodWrapper) { apart(pod, st.PodAntiAffinityWithRequiredReq) },
	"spread": func(pod *st.PodWrapper) {
		siblings := st.MakeLabelSelector().Label("app", "web").Obj()
		pod.SpreadConstraint(1, v1.LabelTopologyZone, v1.DoNotSchedule, siblings, nil, nil, nil, nil).
			SpreadConstraint(1, v1.LabelHostname, v1.ScheduleAnyway, siblings, nil, nil, nil, nil)
	},
	"overflow": func(pod *st.PodWrapper) {
		pod.Toleration(kit.ControlPlane).Spec.Containers[0].Resources.Limits = pod.Spec.Containers[0].Resources.Requests
	},
}

// crowded returns a cluster with two running pods on each worker, which have soft anti-affinity and may fill it, and a
// maker of replicas.
func crowded(tb testing.TB, options kit.Options, size int, full bool, shape func(*st.PodWrapper)) (*kit.Cluster, func(int) *v1.Pod) {
	web := kit.ReplicaSet("web")
	c := kit.New(tb, options, append(workers(size), web)...)
	for i := range 3 + size/150 {
		c.Put(kit.Master(fmt.Sprint("m", i), "32", "128Gi").Obj())
	}
	for i := range 2 * size {
		neighbour := kit.Pod(fmt.Sprint("neighbour", i), map[bool]string{false: "100m", true: "8"}[full], "").Label("app", fmt.Sprint("other", i/100))
		apart(neighbour, st.PodAntiAffinityWithPreferredReq)
		c.Put(neighbour.Node(fmt.Sprint("w", i%size)).Obj())
	}
	return c, func(i int) *v1.Pod {
		pod := kit.Of("ReplicaSet", web, kit.Pod(fmt.Sprint("p", i), "100m", "128Mi"))
		shape(pod)
		return pod.Obj()
	}
}

func BenchmarkCycle(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		for _, size := range []int{500, 5000} {
			for _, variant := range []struct {
				name    string
				options kit.Options
			}{{"stock", kit.Options{Config: stock(b)}}, {"berth", kit.Options{}}} {
				b.Run(fmt.Sprintf("%s/%d/%s", name, size, variant.name), func(b *testing.B) {
					c, replica := crowded(b, variant.options, size, name == "overflow", shapes[name])
					var bound []*v1.Pod
					for i := 0; b.Loop(); i++ {
						bound = append(bound, c.Place(replica(i)))
						if len(bound) > size*3/5 {
							c.Remove(bound[0])
							bound = bound[1:]
						}
					}
				})
			}
		}
	}
}
