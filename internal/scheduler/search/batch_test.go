package search_test

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

// statefulPod has a bound claim of its own, whose volume is in the zone.
func statefulPod(c *kit.Cluster, name, zone string) *st.PodWrapper {
	modes := []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	claim := st.MakePersistentVolumeClaim().Namespace("default").Name(name).Annotation(volume.AnnBindCompleted, "yes").VolumeName(name).AccessModes(modes).Obj()
	claim.Status.Phase = v1.ClaimBound
	c.Put(claim, st.MakePersistentVolume().Name(name).AccessModes(modes).NodeAffinityIn(v1.LabelTopologyZone, []string{zone}).
		PersistentVolumeSource(v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "disk", VolumeHandle: name}}).Obj())
	return kit.Pod(name, "100m", "").Label(appsv1.StatefulSetPodNameLabel, name).PVC(name)
}

func TestPodsWithClaimsOfTheirOwnShareABatch(t *testing.T) {
	c, zoneOf, zones := kit.New(t, kit.Options{}), map[string]string{}, []string{"a", "b"}
	for i := range 20 {
		node := kit.Node(fmt.Sprint("w", i), "16", "64Gi").Label(v1.LabelTopologyZone, zones[i%2]).Obj()
		zoneOf[node.Name] = zones[i%2]
		c.Put(node)
	}
	before := kit.Batched(t)
	for i := range 20 {
		if bound := c.Place(statefulPod(c, fmt.Sprint("db-", i), zones[i%2]).Obj()); bound == nil || zoneOf[bound.Spec.NodeName] != zones[i%2] {
			t.Fatalf("pod %d, whose volume is in zone %s, became %v", i, zones[i%2], bound)
		}
	}
	if batched := kit.Batched(t) - before; batched < 10 {
		t.Errorf("%v of 20 pods were batched", batched)
	}

	// Its volume is like the others', but a running pod ties it to one node.
	holder := c.Place(statefulPod(c, "held", "a").Obj())
	if got := c.Try(kit.Pod("second", "100m", "").PVC("held").Obj()).Node; got != holder.Spec.NodeName {
		t.Errorf("went to %q, and the volume is on %s", got, holder.Spec.NodeName)
	}
}

func TestPodsThatFitNowhereShareTheirReasons(t *testing.T) {
	c, pod := kit.New(t, kit.Options{}, workers(50)...), kit.Pod("p", "30", "").Obj()
	want := c.Try(pod).Unfit.Error()
	c.Try(pod)
	before := evaluations(t, "NodeResourcesFit", metrics.Filter)
	for range 10 {
		if got := c.Try(pod).Unfit.Error(); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	// A slow run may outlast a batch, and filter every node once more.
	if filtered := evaluations(t, "NodeResourcesFit", metrics.Filter) - before; filtered > 50 {
		t.Errorf("10 pods took %v filterings", filtered)
	}
}

func TestANodeIsReservedOnlyWhileTheNominationHolds(t *testing.T) {
	nominee := kit.Pod("next", "16", "").Priority(10).Obj()
	for name, end := range map[string]func(*kit.Cluster, *v1.Pod){
		"the pod outranks it": func(_ *kit.Cluster, pod *v1.Pod) { pod.Spec.Priority = new(int32(20)) },
		"it moves": func(c *kit.Cluster, _ *v1.Pod) {
			c.SchedulingQueue.Delete(klog.FromContext(c.Ctx), nominee)
			c.Nominate(nominee, "elsewhere")
		},
		"it is tried again": func(c *kit.Cluster, _ *v1.Pod) {
			retried := nominee.DeepCopy()
			retried.Status.NominatedNodeName = "w0"
			c.Try(retried)
			c.SchedulingQueue.DeleteNominatedPodIfExists(retried)
		},
	} {
		c, pod := kit.New(t, kit.Options{}, workers(1)...), kit.Pod("p", "1", "").Obj()
		c.Nominate(nominee, "w0")
		for range 4 {
			if got := c.Try(pod).Node; got != "" {
				t.Fatalf("%s: went to %s, whose room is promised", name, got)
			}
		}
		if end(c, pod); c.Try(pod).Node != "w0" {
			t.Errorf("%s, and the node is still reserved", name)
		}
	}
}
