package integration

import (
	v1 "k8s.io/api/core/v1"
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
