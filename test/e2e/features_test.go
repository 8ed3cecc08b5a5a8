package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// TestShippedRightsSuffice takes the scheduler through everything that makes it read or write.
func TestShippedRightsSuffice(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		mustKubectl(t, c, "", "create", "-f", "testdata/cilium-crd.yaml")
		c.Install(t, withoutOwnPods)
		c.Create(t, masterNode("master", "8"), workerNode("worker-1", "2", nil), workerNode("worker-2", "2", nil),
			workerNode("search-1", "1", map[string]string{"pool": "search"}), poolFor("search"))
		c.StartStockScheduler(t)
		scheduler := c.StartScheduler(t)

		t.Run("beside the stock scheduler", func(t *testing.T) { checkCoexistence(t, c) })
		t.Run("volumes that wait for a first consumer", func(t *testing.T) { checkVolumes(t, c) })
		t.Run("devices", func(t *testing.T) { checkDevices(t, c) })
		t.Run("preemption", func(t *testing.T) { checkPreemption(t, c) })
		t.Run("events and metrics", func(t *testing.T) { checkReports(t, c, scheduler) })
		t.Run("who may scrape", func(t *testing.T) { checkScrapers(t, c, scheduler) })

		if scheduler.Logged("Waiting for a CRD", "ciliumnodes") == nil {
			t.Error("the scheduler did not find Cilium's CRD, so its right to read that was not tried")
		}
		if refused := scheduler.Metrics(t).Sum("rest_client_requests_total", "code", "403"); refused > 0 {
			t.Errorf("the API server refused %v requests", refused)
		}
		if code := scheduler.Stop(t); code != 0 {
			t.Errorf("exit code after SIGTERM = %d, want 0", code)
		}
		if holder := leaseHolder(t, c, harness.Namespace, "berth-scheduler"); holder != "" {
			t.Errorf("after SIGTERM the lease is still held by %s, which would delay every rollout", holder)
		}
		scheduler.CheckNothingForbidden(t)
	})
}

func pinned(pod *corev1.Pod, node string) *corev1.Pod {
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	return pod
}

func leaseHolder(t *testing.T, c *harness.Cluster, namespace, name string) string {
	t.Helper()
	lease, err := c.Client.CoordinationV1().Leases(namespace).Get(t.Context(), name, metav1.GetOptions{})
	expect.Must(t, err)
	return *lease.Spec.HolderIdentity
}

func wantEvent(t *testing.T, c *harness.Cluster, pod *corev1.Pod, reporter, reason, text string) {
	t.Helper()
	expect.Eventually(t, func() error {
		events, err := c.Client.CoreV1().Events(pod.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod.Name})
		if err != nil {
			return err
		}
		var seen []string
		for _, event := range events.Items {
			if event.ReportingController == reporter && event.Reason == reason && strings.Contains(event.Message, text) {
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		return fmt.Errorf("pod %s has no %s event from %s that says %q, only %q", pod.Name, reason, reporter, text, seen)
	})
}

func checkCoexistence(t *testing.T, c *harness.Cluster) {
	ours, theirs := berthPod("default", "ours", "10m"), pinned(berthPod("default", "theirs", "10m"), "worker-1")
	theirs.Spec.SchedulerName = corev1.DefaultSchedulerName
	c.Create(t, ours, theirs)
	wantEvent(t, c, ours, "berth", "Scheduled", "worker-")
	wantEvent(t, c, theirs, corev1.DefaultSchedulerName, "Scheduled", "worker-1")
	berth, stock := leaseHolder(t, c, harness.Namespace, "berth-scheduler"), leaseHolder(t, c, "kube-system", "kube-scheduler")
	if berth == "" || stock == "" || berth == stock {
		t.Errorf("the leases are held by %q and %q, want one scheduler each", berth, stock)
	}
}

func checkVolumes(t *testing.T, c *harness.Cluster) {
	mustKubectl(t, c, "", "create", "-f", "testdata/volumes.yaml")
	consumer := func(claim string) *corev1.Pod {
		pod := berthPod("default", claim, "10m")
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}}
		return pod
	}
	local, provisioned := consumer("local"), consumer("provisioned")
	c.Create(t, local, provisioned)
	wantPodOn(t, c, local, "worker-2")

	mustKubectl(t, c, "", "wait", "pvc/provisioned", "--timeout=1m", `--for=jsonpath={.metadata.annotations.volume\.kubernetes\.io/selected-node}=worker-1`)
	mustKubectl(t, c, "", "create", "-f", "testdata/provisioned-volume.yaml")
	wantPodOn(t, c, provisioned, "worker-1")
}

func checkDevices(t *testing.T, c *harness.Cluster) {
	mustKubectl(t, c, "", "create", "-f", "testdata/devices.yaml")
	claiming := berthPod("default", "claiming", "10m")
	claiming.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
	c.Create(t, claiming)
	wantPodOn(t, c, claiming, "worker-2")

	if c.Server == harness.Released {
		return // Devices as extended resources are on by default from 1.36.
	}
	extended := berthPod("default", "extended", "10m")
	extended.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"deviceclass.resource.kubernetes.io/gpu": resource.MustParse("1")}
	c.Create(t, extended)
	wantPodOn(t, c, extended, "worker-2")
}

func checkPreemption(t *testing.T, c *harness.Cluster) {
	victim, urgent := pinned(berthPod("default", "victim", "1500m"), "worker-1"), pinned(berthPod("default", "urgent", "1500m"), "worker-1")
	urgent.Spec.PriorityClassName = "system-cluster-critical"
	c.Create(t, victim)
	wantPodOn(t, c, victim, "worker-1")
	c.Create(t, urgent)
	wantPodOn(t, c, urgent, "worker-1")
	wantEvent(t, c, victim, "berth", "Preempted", "worker-1")
}

func checkReports(t *testing.T, c *harness.Cluster, scheduler *harness.Scheduler) {
	member, spilling, tooBig := berthPod("search", "member", "500m"), berthPod("search", "spilling", "3"), berthPod("default", "too-big", "7")
	c.Create(t, member, spilling, tooBig)
	wantPodOn(t, c, member, "search-1")
	wantEvent(t, c, spilling, "berth", "SpilledFromPool", "search")
	wantEvent(t, c, spilling, "berth", "PlacedOnControlPlane", "master")
	wantEvent(t, c, tooBig, "berth", "FailedScheduling", "headroom")

	// The master may be filled to 6.4 cores, of which the baseline takes half a core.
	expect.Eventually(t, func() error {
		metrics := scheduler.Metrics(t)
		got := [...]float64{
			metrics.Sum("berth_control_plane_headroom_lent_cpu_cores", "node", "master"),
			metrics.Sum("berth_control_plane_headroom_left_cpu_cores", "node", "master"),
			metrics.Sum("berth_placements_total", "tier", "own-pool"),
			metrics.Sum("berth_placements_total", "tier", "control-plane"),
		}
		if want := [...]float64{3, 2.9, 1, 1}; got != want {
			return fmt.Errorf("cores lent, cores left, placements in a pool and on a master = %v, want %v", got, want)
		}
		return nil
	})
}
