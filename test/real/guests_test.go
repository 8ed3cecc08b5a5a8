//go:build linux

package real

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/real/harness"
)

const mebibyte = 1 << 20

// rogue asks for 100Mi, states no limit, and then takes 150 MiB a second up to the master's whole memory.
func (tn tenant) rogue() corev1.PodTemplateSpec {
	return tn.app("rogue", tn.Master, "100Mi", "hog", "150", "3072")
}

func (tn tenant) master(t testing.TB) (node *corev1.Node) {
	t.Helper()
	harness.Eventually(t, func() (err error) {
		node, err = tn.Client.CoreV1().Nodes().Get(t.Context(), tn.Master.Name, metav1.GetOptions{})
		return err
	})
	return node
}

// checkCap compares a guest's limit with its charge plus half of the 20% that the master never lends.
func (tn tenant) checkCap(t *testing.T, limits corev1.ResourceList, chargeMiB int64) (capMiB int64) {
	t.Helper()
	want := chargeMiB + tn.master(t).Status.Allocatable.Memory().Value()/10/mebibyte
	capMiB = limits.Memory().Value() / mebibyte
	if capMiB < want-1 || capMiB > want+1 {
		t.Fatalf("the guest's memory limit is %dMi, want %dMi", capMiB, want)
	}
	return capMiB
}

func testRogueGuest(t *testing.T, tn tenant) {
	tn.createPod(t, tn.app("neighbour", tn.Master, "16Mi"))
	tn.expect(t, "neighbour", states{"Running on master": 1})

	tn.createPod(t, tn.rogue())
	pod := tn.expect(t, "rogue", states{"Failed on master": 1})[0]
	capMiB := tn.checkCap(t, pod.Spec.Containers[0].Resources.Limits, 100)
	// The reason is not checked: containerd can miss the kernel's notice, and then says Error for OOMKilled.
	end := pod.Status.ContainerStatuses[0].State.Terminated
	if end == nil || end.ExitCode != 128+9 {
		t.Fatalf("the rogue was not killed: %+v", pod.Status)
	}
	if held, err := strconv.ParseInt(end.Message, 10, 64); err != nil || held > capMiB || held < capMiB-64 {
		t.Errorf("the rogue died holding %q MiB, want just under its cap of %d", end.Message, capMiB)
	}
	tn.expect(t, "neighbour", states{"Running on master": 1})
}

func testKubeletRestart(t *testing.T, tn tenant) {
	tn.createPod(t, tn.app("guest", tn.Master, "100Mi"))
	tn.deploy(t, 7, tn.app("web", tn.Narrow, "16Mi"))
	containers := func() (ids []string) {
		for _, pod := range append(tn.expect(t, "guest", states{"Running on master": 1}), tn.expect(t, "web", fullRange)...) {
			for _, status := range pod.Status.ContainerStatuses {
				ids = append(ids, pod.Name+" "+status.ContainerID)
			}
		}
		return ids
	}
	before := containers()

	// A restarted kubelet admits all its pods again, oldest first. A new pod that runs shows that it is done.
	for _, node := range []*harness.Node{tn.Master, tn.Narrow} {
		node.RestartKubelet(t)
		marker := tn.app("marker", nil, "16Mi")
		marker.Spec.NodeName, marker.Spec.HostNetwork = node.Name, true
		tn.createPod(t, marker)
	}
	tn.expect(t, "marker", states{"Running on master": 1, "Running on narrow": 1})

	if diff := cmp.Diff(before, containers()); diff != "" {
		t.Errorf("the containers (-before +after):\n%s", diff)
	}
	// The status gives what the runtime enforces.
	tn.checkCap(t, tn.pods(t, "guest")[0].Status.ContainerStatuses[0].Resources.Limits, 100)
	tn.checkNoAddressFailed(t)
}

// usageIs waits for a sample of the master's memory that accept takes, and returns it.
func (tn tenant) usageIs(t *testing.T, accept func(mib int64) bool) (mib int64) {
	t.Helper()
	harness.Eventually(t, func() error {
		sample, err := tn.Usage(t, tn.Master)
		if err != nil {
			return err
		}
		mib = sample.Usage.Memory().Value() / mebibyte
		if !accept(mib) {
			return fmt.Errorf("the master uses %dMi", mib)
		}
		return nil
	})
	return mib
}

func testPausedMaster(t *testing.T, tn tenant) {
	// The master lends up to 2,377Mi. By requests alone a guest of 900Mi fits, but not once 1,600Mi are in use.
	hog := tn.app("hog", nil, "16Mi", "hog", "500", "1100")
	hog.Spec.NodeName = tn.Master.Name
	tn.createPod(t, hog)
	tn.usageIs(t, func(mib int64) bool { return mib > 1600 })
	// No answer of the scheduler's says that it has this sample, short of binding the guest. It asks every few seconds,
	// so it has one by the time that the next is taken.
	tn.waitForNextSample(t)
	guest := tn.app("guest", tn.Master, "900Mi")
	tn.createPod(t, guest)
	if state := tn.verdict(t, "guest"); state != "Refused: headroom" {
		t.Fatalf("a guest for the busy master is %s", state)
	}

	resume := tn.Master.PauseKubelet(t)
	harness.Eventually(t, func() error {
		if _, err := tn.Usage(t, tn.Master); !apierrors.IsNotFound(err) {
			return fmt.Errorf("metrics-server's answer for the master is %w, want a 404", err)
		}
		return nil
	})
	// Until the node is marked NotReady, only the last sample keeps guests off. The tries span several of Berth's polls.
	for range 5 {
		tn.deletePods(t, "guest")
		tn.createPod(t, guest)
		if state := tn.verdict(t, "guest"); !strings.HasPrefix(state, "Refused") {
			t.Fatalf("with no answer from metrics-server, a guest for the busy master is %s", state)
		}
		time.Sleep(2 * time.Second)
	}

	resume()
	tn.deletePods(t, "hog")
	tn.expect(t, "guest", states{"Running on master": 1})
}

func (tn tenant) waitForNextSample(t *testing.T) {
	t.Helper()
	since := time.Now()
	harness.Eventually(t, func() error {
		sample, err := tn.Usage(t, tn.Master)
		if err == nil && sample.Timestamp.Time.Before(since) {
			return fmt.Errorf("the master's sample is from %s", sample.Timestamp)
		}
		return err
	})
}
