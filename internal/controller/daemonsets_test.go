package controller_test

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/pkg/apis/v1alpha1"
	kit "berth.dev/berth/test/schedtest"
)

func testEnforcementWaits(f *fixture) {
	sets := f.cluster.Client.AppsV1().DaemonSets(metav1.NamespaceDefault)
	add := func(name string, tolerations ...v1.Toleration) {
		set := kit.DaemonSet(name, labelSet{"pool": "waits"})
		set.UID, set.Spec.Template.Spec.Tolerations = "", tolerations
		f.create(set)
		f.Cleanup(func() { _ = sets.Delete(context.Background(), name, metav1.DeleteOptions{}) }) // The fixture may have.
	}
	add("storage")
	add("tolerant", v1.Toleration{Operator: v1.TolerationOpExists})
	pool := newPool("waits", v1alpha1.EnforcementWarn)
	f.create(pool, newNode("waits-1", labelSet{"pool": "waits"}), newNamespace("longhorn-system", nil),
		newPod("longhorn-system", "instance-manager", onNode("waits-1"), ownedBy("longhorn.io/v1beta2", "InstanceManager", "one", "1")))
	f.run(f.cluster.Access)
	f.awaitCondition("waits", "Enforced=False/DaemonSetsShutOut", "DaemonSet default/storage.", `value: "waits"`, "namespace longhorn-system")
	f.awaitTaints(map[string]string{"waits-1": untainted})
	f.awaitPolicies(optIn)

	f.patch(pool, `{"spec": {"excludedDaemonSets": ["default/storage"]}}`)
	f.awaitCondition("waits", atAdmission)

	// It stays enforced beside a DaemonSet that comes later.
	add("latecomer")
	f.create(newNode("waits-2", labelSet{"pool": "waits"}))
	f.awaitTaints(map[string]string{"waits-1": added("dedicated=waits:NoSchedule"), "waits-2": added("dedicated=waits:NoSchedule")})
	f.awaitCondition("waits", atAdmission)
}
