package volumeaccess_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/storage/volume"
	st "k8s.io/kubernetes/pkg/scheduler/testing"

	kit "berth.dev/berth/test/schedtest"
)

const driver = "ebs.csi.aws.com"

var (
	csi    = v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "1"}}
	inTree = v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "1"}}
	nfs    = v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{Server: "s", Path: "/"}}
)

func runs(node string, drivers ...string) *storagev1.CSINode {
	csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	for _, name := range drivers {
		csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{Name: name})
	}
	return csiNode
}

func bound(source v1.PersistentVolumeSource, modes ...v1.PersistentVolumeAccessMode) []runtime.Object {
	return []runtime.Object{
		st.MakePersistentVolume().Name("pv").PersistentVolumeSource(source).AccessModes(modes).Obj(),
		st.MakePersistentVolumeClaim().Namespace("default").Name("data").Annotation(volume.AnnBindCompleted, "yes").VolumeName("pv").AccessModes(modes[:1]).Obj(),
	}
}

func unbound(provisioner string) []runtime.Object {
	return []runtime.Object{
		st.MakeStorageClass().Name("disk").Provisioner(provisioner).VolumeBindingMode(storagev1.VolumeBindingWaitForFirstConsumer).Obj(),
		st.MakePersistentVolumeClaim().Namespace("default").Name("data").StorageClassName(new("disk")).AccessModes([]v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}).Obj(),
	}
}

func user(name string) *st.PodWrapper { return kit.Pod(name, "", "").PVC("data") }

func revision(hash string) *st.PodWrapper {
	return kit.Of("ReplicaSet", kit.ReplicaSet("db-"+hash), user("db-"+hash+"-0")).Label("pod-template-hash", hash)
}

// TestFilter asks about the nodes a and b, which run the driver, and bare, which does not.
func TestFilter(t *testing.T) {
	once, holder := bound(csi, v1.ReadWriteOnce), kit.Ready(user("holder").Node("a")).Obj()
	down := kit.Node("a", "4", "8Gi").Condition(v1.NodeReady, v1.ConditionUnknown, "", "").Obj()
	inline := kit.Pod("app", "", "").Volume(v1.Volume{Name: "v", VolumeSource: v1.VolumeSource{CSI: &v1.CSIVolumeSource{Driver: driver}}})
	const open, lacks, held = "", "CSI driver", "ReadWriteOnce"
	for name, tc := range map[string]struct {
		storage, others []runtime.Object
		pod             *st.PodWrapper
		want            [3]string
	}{
		"a free volume":           {once, nil, user("app"), [3]string{open, open, lacks}},
		"an inline volume":        {nil, nil, inline, [3]string{open, open, lacks}},
		"a migrated volume":       {bound(inTree, v1.ReadWriteOnce), []runtime.Object{holder}, user("app"), [3]string{open, held, lacks}},
		"a migrated class":        {unbound("kubernetes.io/aws-ebs"), nil, user("app"), [3]string{open, open, lacks}},
		"a class with no CSI":     {unbound("rancher.io/local-path"), nil, user("app"), [3]string{}},
		"a holder":                {once, []runtime.Object{holder}, user("app"), [3]string{open, held, lacks}},
		"one being bound":         {unbound(driver), []runtime.Object{user("first").Node("b").Obj()}, user("app"), [3]string{held, open, lacks}},
		"one that runs wins":      {once, []runtime.Object{holder, user("a-stuck-one").Node("b").Obj()}, user("app"), [3]string{open, held, lacks}},
		"a terminating holder":    {once, []runtime.Object{user("holder").Node("a").Terminating().Obj()}, user("app"), [3]string{open, open, lacks}},
		"a holder that is down":   {once, []runtime.Object{holder, down}, user("app"), [3]string{open, open, lacks}},
		"a holder with no driver": {once, []runtime.Object{user("holder").Node("bare").Obj()}, user("app"), [3]string{open, open, lacks}},
		"another namespace":       {once, []runtime.Object{user("holder").Namespace("kube-system").Node("a").Obj()}, user("app"), [3]string{open, open, lacks}},
		"an older revision":       {once, []runtime.Object{revision("old").Node("a").Obj()}, revision("new"), [3]string{open, open, lacks}},
		"the same revision":       {once, []runtime.Object{revision("new").Name("twin").UID("twin").Node("a").Obj()}, revision("new"), [3]string{open, held, lacks}},
		"a shared volume":         {bound(csi, v1.ReadWriteOnce, v1.ReadWriteMany), []runtime.Object{holder}, user("app"), [3]string{open, open, lacks}},
		"NFS":                     {bound(nfs, v1.ReadWriteOnce), []runtime.Object{holder}, user("app"), [3]string{}},
		"nothing to attach": {once, []runtime.Object{holder, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}}},
			user("app"), [3]string{open, open, lacks}},
	} {
		t.Run(name, func(t *testing.T) {
			// VolumeBinding's caches are filled by informers, which don't run here.
			c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: VolumeBinding}]}}}"},
				kit.Node("a", "4", "8Gi").Obj(), kit.Node("b", "4", "8Gi").Obj(), kit.Node("bare", "4", "8Gi").Obj(), runs("a", driver), runs("b", driver), runs("bare"))
			c.Put(append(tc.storage, tc.others...)...)
			for i, node := range []string{"a", "b", "bare"} {
				if got := c.Filter(tc.pod.Obj(), node); got.IsSuccess() != (tc.want[i] == open) || !strings.Contains(got.Message(), tc.want[i]) {
					t.Errorf("on %s: got %q, want %q", node, got.Message(), tc.want[i])
				}
			}
		})
	}
}

// A driver's DaemonSet has no taint lifted for it, so a volume can never mount on a master that is open only by a lifted taint.
func TestADriverThatNoNodeListsClosesOnlyLiftedNodes(t *testing.T) {
	c := kit.New(t, kit.Options{Profile: "{plugins: {multiPoint: {disabled: [{name: VolumeBinding}]}}}"},
		kit.Node("worker", "4", "8Gi").Obj(), kit.Master("master", "4", "8Gi").Obj(), kit.Guard("master").Obj(), runs("worker"), runs("master"))
	c.Put(bound(csi, v1.ReadWriteOnce)...)
	pod := user("app").Obj()
	if got := c.Filter(pod, "worker"); !got.IsSuccess() {
		t.Errorf("on the worker: got %q, want it open", got.Message())
	}
	if got := c.Filter(pod, "master"); !strings.Contains(got.Message(), "CSI driver") {
		t.Errorf("on the master: got %q, want it to lack the driver", got.Message())
	}
}
