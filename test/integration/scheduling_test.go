package integration

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
	testutils "k8s.io/kubernetes/test/integration/util"

	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

const searchTaint = "dedicated=search:NoSchedule"

func searchNode(name, cpu string) *v1.Node {
	return kit.Node(name, cpu, "8Gi").Taints(kit.Taints(searchTaint)).Obj()
}

func searchPod(name, cpu string) *st.PodWrapper {
	return kit.Pod(name, cpu, "").Tolerations(kit.Tolerating(searchTaint))
}

func TestScheduling(t *testing.T) {
	server := testutils.InitTestAPIServer(t, "berth", nil)
	for _, tc := range []struct {
		name, profile string
		run           func(*cluster)
	}{
		{"a pod goes tier by tier", "", tierByTier},
		{"a pod with no limit waits for the guard", "", waitsForTheGuard},
		{"a burst stops at the headroom and follows what is freed", "", burstOnAMaster},
		{"a range that arrives frees a pod", kit.WithArgs("PodCIDR", "ipam: HostLocal"), rangeArrives},
		{"a condition's reason frees a pod", "", reasonChanges},
		{"a CNI's word closes a node until its pod gets an IP", "", cniRunsOut},
		{"a preemptor may evict the pod whose IP lifted a limit", "", evictsTheEvidence},
		{"the last worker leaving frees a pod", kit.WithArgs("ControlPlaneHeadroom", "use: NoWorkers"), lastWorkerLeaves},
		{"a DaemonSet gates until it is Ready or gone", kit.WithArgs("DaemonSetGate", "daemonSets: [default/logs, default/cni]"), gateOpens},
		{"a pod that a DaemonSet adopts is retried", "", daemonAdopts},
		{"preemption frees headroom and addresses", "", preemptsForLimits},
		{"a pod takes a worse tier before it preempts", "", spillsBeforePreempting},
		{"an outsider spares a pool's members", "", sparesMembers},
		{"a volume decides over a better tier", "", func(c *cluster) { volumeInAWorseTier(c, server) }},
		{"a volume's users share a node that has its driver", "", volumeTies},
		{"a driver that restarts costs no pod its place", "", driverRestarts},
		{"a pod is woken by its event, and by no other", "", wokenByItsEvent},
		{"a resource claim decides over a better tier", "", claimInAWorseTier},
		{"a binding whose answer is lost keeps its address", "", func(c *cluster) { bindingAnswerLost(c, server) }},
	} {
		t.Run(tc.name, func(t *testing.T) { tc.run(onHarness(t, server, tc.profile)) })
	}
}

func tierByTier(c *cluster) {
	c.create(kit.Master("m", "16", "64Gi").Obj(), kit.Node("soft", "1", "8Gi").Taints(kit.Taints("dedicated=batch:PreferNoSchedule")).Obj(),
		kit.Node("w", "1", "8Gi").Obj(), searchNode("s", "1"))
	for _, node := range []string{"s", "w", "soft", "m"} {
		c.submit(searchPod("to-"+node, "1").Obj(), node)
	}
}

func burstOnAMaster(c *cluster) {
	master, hog := kit.Master("m", "4", "10Gi").Obj(), kit.Pod("hog", "1", "").Node("m").Obj()
	c.create(master, kit.Node("w", "4", "8Gi").Unschedulable(true).Obj(), hog)
	pods := c.burst(8, "500m")
	c.expect(pods, "headroom", slices.Repeat([]string{"m"}, 3)...)
	c.delete(hog)
	c.expect(pods, "headroom", slices.Repeat([]string{"m"}, 5)...)
	c.patch(master, `{"metadata": {"annotations": {"berth.dev/max-utilization-percent": "100"}}}`)
	c.expect(pods, "headroom", slices.Repeat([]string{"m"}, 7)...)
}

func rangeArrives(c *cluster) {
	node := kit.Node("n", "4", "8Gi").Obj()
	c.create(node)
	pod := c.submitToWait(kit.Pod("p", "", "").Obj(), "pod IP")
	c.patch(node, `{"spec": {"podCIDR": "10.0.0.0/30", "podCIDRs": ["10.0.0.0/30"]}}`)
	c.expectOn(pod, "n")
}

func reasonChanges(c *cluster) {
	node := kit.WithCIDRs(kit.Node("n", "4", "8Gi").Condition(v1.NodeNetworkUnavailable, v1.ConditionFalse, "", "RouteCreated"), "10.0.0.0/31")
	c.create(node)
	pod := c.submitToWait(kit.Pod("p", "", "").Obj(), "pod IP")
	c.patchStatus(node, `{"status": {"conditions": [{"type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp"}]}}`)
	c.expectOn(pod, "n")
}

func lastWorkerLeaves(c *cluster) {
	worker := kit.Node("w", "4", "8Gi").Unschedulable(true).Obj()
	c.create(worker, kit.Master("m", "4", "8Gi").Obj())
	pod := c.submitToWait(kit.Pod("p", "", "").Obj(), "control-plane")
	c.delete(worker)
	c.expectOn(pod, "m")
}

func gateOpens(c *cluster) {
	logs, cni := kit.DaemonSet("logs", nil), kit.DaemonSet("cni", map[string]string{"second": "yes"})
	c.create(logs, cni, kit.Node("first", "1", "8Gi").Obj(), kit.Node("second", "1", "8Gi").Label("second", "yes").Obj())
	shipper := c.submit(kit.Of("DaemonSet", logs, kit.Pod("shipper", "", "")).NodeSelector(map[string]string{v1.LabelHostname: "first"}).Obj(), "first")
	c.create(kit.Ready(kit.Of("DaemonSet", logs, kit.Pod("shipper-2", "", ""))).Node("second").Obj())
	pods := c.burst(2, "1")
	c.expect(pods, "DaemonSet")
	c.patchStatus(shipper, `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	c.expect(pods, "DaemonSet", "first")
	c.delete(cni)
	c.expect(pods, "", "first", "second")
}

func daemonAdopts(c *cluster) {
	logs := kit.DaemonSet("late", nil)
	c.create(searchNode("s", "1"))
	pod := c.submitToWait(kit.Pod("p", "", "").Tolerations([]v1.Toleration{{Operator: v1.TolerationOpExists}}).Obj(), "dedicated pool")
	c.create(logs)
	c.patch(pod, `{"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "late", "controller": true, "uid": "`+string(logs.UID)+`"}]}}`)
	c.expectOn(pod, "s")
}

func preemptsForLimits(c *cluster) {
	c.create(kit.Master("m", "4", "10Gi").Obj(), kit.WithCIDRs(kit.Node("w", "1", "8Gi"), "10.0.0.0/30"))
	holder := c.submit(kit.Pod("holder", "", "").Priority(1).Obj(), "w")
	big, small := c.submit(kit.Pod("big", "2", "").Priority(1).Obj(), "m"), c.submit(kit.Pod("small", "500m", "").Priority(2).Obj(), "m")

	c.submit(kit.Pod("needs-headroom", "2", "").Priority(9).Obj(), "m")
	c.submit(kit.Pod("needs-address", "", "").Priority(9).NodeSelector(map[string]string{v1.LabelHostname: "w"}).Obj(), "w")
	if c.exists(holder) || c.exists(big) || !c.exists(small) {
		c.Errorf("still there: holder %v, big %v, small %v; want only small", c.exists(holder), c.exists(big), c.exists(small))
	}
}

func spillsBeforePreempting(c *cluster) {
	c.create(searchNode("s", "1"), kit.Master("m", "4", "8Gi").Obj())
	low := c.submit(searchPod("low", "1").Priority(1).Obj(), "s")
	if c.submit(searchPod("high", "1").Priority(9).Obj(), "m"); !c.exists(low) {
		c.Error("a pod was preempted while a master had room")
	}
}

func sparesMembers(c *cluster) {
	guest := func(name string, priority int32) *v1.Pod {
		return kit.Pod(name, "1", "").Priority(priority).Toleration("dedicated").Obj()
	}
	c.create(searchNode("s", "2"))
	member, other := c.submit(searchPod("member", "1").Priority(1).Obj(), "s"), c.submit(guest("other", 5), "s")
	c.submit(guest("first", 9), "s")
	c.submitToWait(guest("second", 9), "No preemption victims")
	if !c.exists(member) || c.exists(other) {
		c.Errorf("still there: the member %v, the other outsider %v; want only the member", c.exists(member), c.exists(other))
	}
}

func volumeInAWorseTier(c *cluster, server *testutils.TestContext) {
	factory := informers.NewSharedInformerFactory(c.typed, 0)
	testutils.StartFakePVController(c.Context(), server.ClientSet, factory)
	factory.Start(c.Context().Done())
	factory.WaitForCacheSync(c.Context().Done())

	size, modes := v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	c.create(searchNode("s", "4"), kit.Node("w1", "4", "8Gi").Obj(), kit.Node("w2", "4", "8Gi").Obj(),
		st.MakeStorageClass().Name("local").Provisioner("kubernetes.io/no-provisioner").VolumeBindingMode(storagev1.VolumeBindingWaitForFirstConsumer).Obj(),
		st.MakePersistentVolume().Name("disk").StorageClassName("local").Capacity(size).AccessModes(modes).
			HostPathVolumeSource(&v1.HostPathVolumeSource{Path: "/data"}).NodeAffinityIn(v1.LabelHostname, []string{"w2"}).Obj(),
		st.MakePersistentVolumeClaim().Name("data").Namespace("default").StorageClassName(new("local")).AccessModes(modes).
			Resources(v1.VolumeResourceRequirements{Requests: size}).Obj())
	c.patchStatus(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}}, `{"status": {"phase": "Available"}}`)
	c.submit(searchPod("db", "1").PVC("data").Obj(), "w2")
}

func claimInAWorseTier(c *cluster) {
	claim := st.MakeResourceClaim().Name("gpu").Namespace("default").Request("gpus").Obj()
	c.create(searchNode("s", "4"), kit.Node("w1", "4", "8Gi").Obj(), kit.Node("w2", "4", "8Gi").Obj(), kit.Master("m", "4", "8Gi").Obj(),
		&resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpus"}},
		st.MakeResourceSlice("w2", "gpu.example.com").Device("gpu-0").Obj(), claim)
	c.submit(searchPod("trainer", "1").PodResourceClaims(v1.PodResourceClaim{Name: "gpu", ResourceClaimName: new("gpu")}).Obj(), "w2")

	stored, err := c.typed.ResourceV1().ResourceClaims("default").Get(c.Context(), claim.Name, metav1.GetOptions{})
	if expect.Must(c, err); stored.Status.Allocation == nil || stored.Status.Allocation.Devices.Results[0].Pool != "w2" {
		c.Errorf("the claim was allocated %+v, want the device on w2", stored.Status.Allocation)
	}
}

// The first binding fails for the scheduler yet lands later, as when a server restarts in mid-request.
func bindingAnswerLost(c *cluster, server *testutils.TestContext) {
	var lost, landed atomic.Bool
	server.RoundTrip.Store(new(testutils.RoundTripWrapper(func(next http.RoundTripper, r *http.Request) (*http.Response, error) {
		if strings.Contains(r.URL.Path, "/pods/first") && !landed.Load() {
			lost.Store(true)
			return nil, errors.New("connection lost")
		}
		return next.RoundTrip(r)
	})))
	defer server.RoundTrip.Store(nil)

	first := kit.Pod("first", "", "").Obj()
	c.create(kit.WithCIDRs(kit.Node("n", "4", "8Gi"), "10.0.0.0/30"), first)
	c.eventually(lost.Load, "the first binding")
	second := c.submitToWait(kit.Pod("second", "", "").Obj(), "pod IP")

	binding := &v1.Binding{ObjectMeta: metav1.ObjectMeta{Name: first.Name}, Target: v1.ObjectReference{Name: "n"}}
	expect.Must(c, c.typed.CoreV1().RESTClient().Post().Namespace("default").Resource("bindings").Body(binding).Do(c.Context()).Error())
	landed.Store(true)
	c.expect([]*v1.Pod{first, second}, "pod IP", "n")
}

func waitsForTheGuard(c *cluster) {
	c.unguarded = true
	guard := kit.Guard("m").Obj()
	c.create(kit.Node("w", "4", "8Gi").Unschedulable(true).Obj(), kit.Master("m", "4", "8Gi").Obj(), guard)
	pod := c.submitToWait(kit.Pod("p", "100m", "").Obj(), "memory limit")
	c.patchStatus(guard, `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	c.expectOn(pod, "m")
}
