//go:build linux

package real

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/real/harness"
)

// leak asks for 100Mi, states no limit, and then takes this many MiB a second, up to a master's whole memory.
func (tn tenant) leak(name string, on *harness.Node, rate string) corev1.PodTemplateSpec {
	return tn.app(name, on, "100Mi", "hog", rate, "3072")
}

// filler writes this many MiB to a memory volume, on its first run only.
func (tn tenant) filler(name, size string) corev1.PodTemplateSpec {
	template := tn.app(name, tn.Master, "100Mi", "fill", "/volume/file", size)
	template.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}}}
	template.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v", MountPath: "/volume"}}
	return template
}

// expectStopped waits until one of an app's pods has had its event and has been killed.
func (tn tenant) expectStopped(t testing.TB, app string) {
	t.Helper()
	expect.Eventually(t, func() error {
		report, _ := tn.KubectlBerth(t, "explain", "--namespace", tn.namespace) // It exits with 1 for such a pod.
		for line := range strings.Lines(report) {
			if strings.Contains(line, app+"-") && strings.Contains(line, "stopped by berth-guard") {
				return nil
			}
		}
		return fmt.Errorf("explain does not say that the guard stopped %s: %s", app, report)
	})
}

// checkControlPlane fails if the master's own pods have been disturbed.
func (tn tenant) checkControlPlane(t testing.TB) {
	t.Helper()
	pods, err := tn.Client.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{LabelSelector: "component in (etcd, kube-apiserver)"})
	expect.Must(t, err)
	for _, pod := range pods.Items {
		if status := pod.Status.ContainerStatuses[0]; status.RestartCount > 0 {
			t.Errorf("%s has restarted: %+v", pod.Name, status.LastTerminationState)
		}
	}
}

func testLeakBesideHonestPods(t *testing.T, tn tenant) {
	// Each needs several times what it requests.
	tn.createPod(t, tn.app("hungry", tn.Master, "100Mi", "hog", "500", "400"))
	tn.createPod(t, tn.filler("cache", "300"))
	for _, app := range []string{"hungry", "cache"} {
		if pod := tn.expect(t, app, states{"Running on master": 1})[0]; len(pod.Spec.Containers[0].Resources.Limits) > 0 || tn.cgroupLimit(t, pod) != math.MaxInt64 {
			t.Errorf("%s was given a limit", app)
		}
	}
	tn.createPod(t, tn.leak("rogue", tn.Master, "100"))
	tn.expectStopped(t, "rogue")
	if report, _ := tn.KubectlBerth(t, "check"); !strings.Contains(report, tn.namespace+"/rogue") {
		t.Errorf("check does not name the rogue:\n%s", report)
	}
	for _, app := range []string{"hungry", "cache"} {
		tn.expectUncapped(t, tn.expect(t, app, states{"Running on master": 1})[0])
	}
	tn.checkControlPlane(t)
}

func testEveryReplicaLeaks(t *testing.T, tn tenant) {
	tn.deploy(t, 12, tn.leak("leak", tn.Master, "20"))
	tn.expectStopped(t, "leak")
	tn.checkControlPlane(t)
}

func testLeakingInitContainer(t *testing.T, tn tenant) {
	guest := tn.app("migrate", tn.Master, "100Mi")
	guest.Spec.InitContainers = tn.leak("", nil, "300").Spec.Containers
	guest.Spec.InitContainers[0].Name = "init"
	tn.createPod(t, guest)
	tn.expectStopped(t, "migrate")
}

func testOtherSchedulersLeaks(t *testing.T, tn tenant) {
	theirs := tn.leak("theirs", tn.Master, "100000")
	theirs.Spec.SchedulerName, theirs.Spec.Tolerations = corev1.DefaultSchedulerName, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	theirs.Spec.Containers[0].Resources = corev1.ResourceRequirements{}
	for range 4 {
		tn.createPod(t, theirs)
	}
	tn.expect(t, "theirs", states{"Failed on master": 4})
	tn.expectStopped(t, "theirs")
	tn.checkControlPlane(t)
}

// cgroupLimit reads the memory limit of the cgroup of a pod on the master.
func (tn tenant) cgroupLimit(t *testing.T, pod corev1.Pod) int64 {
	t.Helper()
	text := tn.Master.Run(t, "sh", "-c", fmt.Sprintf("cd /sys/fs/cgroup; cat kubepods/*/pod%s/memory.max 2>/dev/null || cat memory/kubepods/*/pod%[1]s/memory.limit_in_bytes", pod.UID))
	if limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil && limit < 1<<60 {
		return limit
	}
	return math.MaxInt64
}

func (tn tenant) expectUncapped(t *testing.T, pod corev1.Pod) {
	t.Helper()
	expect.Eventually(t, func() error {
		if limit := tn.cgroupLimit(t, pod); limit != math.MaxInt64 {
			return fmt.Errorf("%s is still capped at %dMi", pod.Name, limit/mebibyte)
		}
		return nil
	})
}

func testGuardKilledWithNoAPIServer(t *testing.T, tn tenant) {
	// A memory volume outlasts the kill of its writer, so the master stays short and the cap stays on.
	tn.deploy(t, 1, tn.filler("volume", "3072"))
	pod := tn.expect(t, "volume", states{"Running on master": 1})[0]
	resume := tn.Master.Pause(t, "kube-apiserver")
	expect.Eventually(t, func() error {
		if tn.cgroupLimit(t, pod) == math.MaxInt64 {
			return errors.New("the leak is not capped")
		}
		return nil
	})
	resume()
	tn.expectStopped(t, "volume")

	defer tn.Master.Pause(t, "kube-apiserver")()
	if tn.cgroupLimit(t, pod) == math.MaxInt64 {
		t.Fatal("the cap was lifted before the guard was killed")
	}
	tn.Master.Signal(t, "berth-guard", "KILL")
	tn.expectUncapped(t, pod)
}

func testNoWorkers(t *testing.T, tn tenant) {
	const role = "node-role.kubernetes.io/control-plane"
	tn.Kubectl(t, "", "label", "node", tn.Worker.Name, tn.Narrow.Name, role+"=")
	defer tn.Kubectl(t, "", "label", "node", tn.Worker.Name, tn.Narrow.Name, role+"-")
	tn.WaitForGuards(t, 3)

	// Beside workers, a master would refuse the first for its privileges and the second for headroom.
	hub := tn.app("hub", tn.Narrow, "16Mi")
	hub.Spec.HostNetwork = true
	tn.createPod(t, hub)
	tn.createPod(t, tn.app("large", tn.Narrow, "800Mi"))
	tn.expect(t, "hub", states{"Running on narrow": 1})
	tn.expect(t, "large", states{"Running on narrow": 1})
	if report, _ := tn.KubectlBerth(t, "audit"); strings.Contains(report, "kubectl taint") || strings.Contains(report, "UnsafeGuest") {
		t.Errorf("audit finds fault with masters alone:\n%s", report)
	}
	tn.createPod(t, tn.leak("rogue", tn.Narrow, "300"))
	tn.expectStopped(t, "rogue")
}

// TestCgroupV2 runs under software emulation, so `make test-cgroup2` runs it and `make test-real` does not.
func TestCgroupV2(t *testing.T) {
	c := harness.Start(t, harness.Options{})
	vm := c.StartVM(t)
	c.InstallChart(t, "")
	c.WaitForGuards(t, 2)
	// With a node of their own, pods need no share of its headroom.
	on := func(template corev1.PodTemplateSpec) corev1.PodTemplateSpec {
		template.Spec.NodeName = vm.Name
		return template
	}
	run(t, c, testCase{"a leak is killed, and a pod beside it runs on", func(t *testing.T, tn tenant) {
		tn.createPod(t, on(tn.app("hungry", nil, "16Mi", "hog", "100", "150")))
		tn.expect(t, "hungry", states{"Running on vm": 1})
		tn.createPod(t, on(tn.leak("rogue", nil, "50")))
		tn.expectStopped(t, "rogue")
		tn.expect(t, "hungry", states{"Running on vm": 1})
	}}, testCase{"a pod above its request gives way to one that grows within its own", func(t *testing.T, tn tenant) {
		tn.createPod(t, on(tn.app("squatter", nil, "16Mi", "hog", "200", "700")))
		tn.expect(t, "squatter", states{"Running on vm": 1})
		tn.createPod(t, on(tn.app("owner", nil, "1200Mi", "hog", "15", "1100")))
		tn.expectStopped(t, "squatter")
		tn.expect(t, "owner", states{"Running on vm": 1})
	}})
}
