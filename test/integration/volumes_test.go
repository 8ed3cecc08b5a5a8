package integration

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

func volumeTies(c *cluster) {
	const driver = "disk.example.com"
	runs := func(node string) *storagev1.CSINode {
		return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: node}}}}
	}
	size, once := v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	c.create(kit.Node("small", "2", "8Gi").Obj(), kit.Node("large", "8", "8Gi").Obj(), runs("small"),
		st.MakePersistentVolume().Name("tied").Capacity(size).AccessModes(once).
			PersistentVolumeSource(v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "1"}}).Obj(),
		st.MakePersistentVolumeClaim().Namespace("default").Name("tied").Annotation(volume.AnnBindCompleted, "yes").VolumeName("tied").AccessModes(once).
			Resources(v1.VolumeResourceRequirements{Requests: size}).Obj())

	first := c.submitToWait(kit.Pod("first", "3", "").PVC("tied").Obj(), "CSI driver")
	c.create(runs("large"))
	c.expectOn(first, "large")

	second := c.submit(kit.Pod("second", "3", "").PVC("tied").Obj(), "large")
	third := c.submitToWait(kit.Pod("third", "1", "").PVC("tied").NodeSelector(map[string]string{v1.LabelHostname: "small"}).Obj(), "ReadWriteOnce")
	c.delete(first)
	c.delete(second)
	c.expectOn(third, "small")
}

func driverRestarts(c *cluster) {
	const driver = "restarting.example.com"
	listing := func(node string) *storagev1.CSINode {
		return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: node}}}}
	}
	inline := func(name, cpu string) *v1.Pod {
		return kit.Pod(name, cpu, "").Volume(v1.Volume{Name: "v", VolumeSource: v1.VolumeSource{CSI: &v1.CSIVolumeSource{Driver: driver}}}).Obj()
	}
	empty, full, web, db := listing("empty"), listing("full"), kit.Pod("web", "3", "").Node("full").Obj(), inline("db", "3")
	c.create(kit.Node("empty", "4", "8Gi").Obj(), kit.Node("full", "4", "8Gi").Obj(), kit.Master("m", "16", "64Gi").Obj(), empty, full, web,
		&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "database"}, Value: 1000})
	c.patch(empty, `{"spec": {"drivers": []}}`)
	// The scheduler has seen that once it refuses the node.
	probe := inline("probe", "5")
	c.submitToWait(probe, "restarting the CSI driver")
	c.delete(probe)

	db.Spec.PriorityClassName = "database"
	c.submitToWait(db, "no pod is preempted")
	// With no node listing the driver, the master stays closed too.
	c.patch(full, `{"spec": {"drivers": []}}`)
	c.submitToWait(inline("small", "100m"), "2 node(s) were restarting")
	c.patch(empty, fmt.Sprintf(`{"spec": {"drivers": [{"name": %q, "nodeID": "empty"}]}}`, driver))
	c.expectOn(db, "empty")
	if !c.exists(web) || terminating(c.stored(web)) {
		c.Error("web was preempted")
	}
}
