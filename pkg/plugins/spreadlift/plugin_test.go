package spreadlift_test

import (
	"fmt"
	"maps"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/pkg/plugins/spreadlift"
	kit "berth.dev/berth/test/schedtest"
)

const honor, ignore = v1.NodeInclusionPolicyHonor, v1.NodeInclusionPolicyIgnore

func replica(name, namespace string, constraint v1.TopologySpreadConstraint) *st.PodWrapper {
	pod := kit.Pod(name, "100m", "64Mi").Namespace(namespace).Label("app", "web")
	constraint.MaxSkew, constraint.LabelSelector = 1, &metav1.LabelSelector{MatchLabels: pod.Obj().Labels}
	pod.Spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{constraint}
	return pod
}

func byHost(taints, affinity v1.NodeInclusionPolicy) v1.TopologySpreadConstraint {
	return v1.TopologySpreadConstraint{TopologyKey: v1.LabelHostname, WhenUnsatisfiable: v1.DoNotSchedule, NodeTaintsPolicy: &taints, NodeAffinityPolicy: &affinity}
}

func inPool(name, cpu string) *st.NodeWrapper {
	return kit.Node(name, cpu, "64Gi").Label("pool", "search").Taints(kit.Taints("dedicated=search:NoSchedule"))
}

// hog makes the scores favour every other node.
func hog(node string) *v1.Pod { return kit.Pod("hog", "60", "60Gi").Node(node).Obj() }

func TestPlacement(t *testing.T) {
	worker := func(name, cpu string) *v1.Node { return kit.Node(name, cpu, "64Gi").Obj() }
	master := func(name string) *v1.Node { return kit.Master(name, "100", "100Gi").Obj() }
	preferred := kit.Pool("search", v1alpha1.PlacementPreferred, v1alpha1.OutsidersRefuse)
	required := kit.Pool("search", v1alpha1.PlacementRequired, v1alpha1.OutsidersRefuse)
	softByZone := v1.TopologySpreadConstraint{TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.ScheduleAnyway, NodeTaintsPolicy: new(honor)}
	for _, tc := range []struct {
		name, namespace string
		objects         []runtime.Object
		constraint      v1.TopologySpreadConstraint
		want            map[string]int
	}{
		{"a pool's lifted taint", "search", []runtime.Object{preferred, inPool("a", "64").Obj(), inPool("b", "64").Obj(), hog("b")},
			byHost(honor, honor), map[string]int{"a": 2, "b": 2}},
		{"masters' lifted taints", "default", []runtime.Object{master("a"), master("b"), hog("b")},
			byHost(honor, honor), map[string]int{"a": 2, "b": 2}},
		{"an idle master forces no pod off the workers", "default", []runtime.Object{worker("a", "64"), worker("b", "64"), master("m")},
			byHost(honor, honor), map[string]int{"a": 2, "b": 2}},
		{"the workers count while masters are searched", "default", []runtime.Object{worker("a", "100m"), master("m")},
			byHost(honor, honor), map[string]int{"a": 1, "m": 2, "": 1}},
		{"a Required pool limits the domains", "search", []runtime.Object{required, inPool("a", "64").Obj(), inPool("b", "64").Obj(), hog("b"), worker("w", "64")},
			byHost(ignore, honor), map[string]int{"a": 2, "b": 2}},
		{"unless node affinity is ignored", "search", []runtime.Object{required, inPool("a", "64").Obj(), inPool("b", "64").Obj(), worker("w", "64")},
			byHost(ignore, ignore), map[string]int{"a": 1, "b": 1, "": 2}},
		{"a soft constraint", "search", []runtime.Object{preferred,
			inPool("a", "64").Label(v1.LabelTopologyZone, "1").Obj(), inPool("b", "64").Label(v1.LabelTopologyZone, "2").Obj(), kit.Pod("load", "16", "16Gi").Node("b").Obj()},
			softByZone, map[string]int{"a": 2, "b": 2}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, got := kit.New(t, kit.Options{}, append(tc.objects, kit.Team("search"))...), map[string]int{}
			for i := range 4 {
				if bound := c.Place(replica(fmt.Sprint("p", i), tc.namespace, tc.constraint).Obj()); bound != nil {
					got[bound.Spec.NodeName]++
				} else {
					got[""]++
				}
			}
			if !maps.Equal(got, tc.want) {
				t.Errorf("pods by node: got %v, want %v", got, tc.want)
			}
		})
	}
}

func TestFilter(t *testing.T) {
	masters := []runtime.Object{kit.Master("n", "4", "8Gi").Obj(), kit.Master("other", "4", "8Gi").Obj()}
	pod := func(name string) *st.PodWrapper { return replica(name, "default", byHost(honor, honor)) }
	byRack := byHost(honor, honor)
	byRack.TopologyKey = "rack"
	kit.RunFilterCases(t, spreadlift.Name, []kit.FilterCase{
		{Name: "an empty node", Objects: masters, Pod: pod("p").Obj()},
		{Name: "a nominated pod counts", Objects: masters, Nominated: pod("next").Obj(), Pod: pod("p").Obj(), WantCode: fwk.Unschedulable, WantReason: "topology spread"},
		{Name: "a missing key", Objects: masters, Pod: replica("p", "default", byRack).Obj(), WantCode: fwk.UnschedulableAndUnresolvable, WantReason: "missing required label"},
	})
}
