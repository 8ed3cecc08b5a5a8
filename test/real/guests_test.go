//go:build linux

package real

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/real/harness"
)

const (
	mebibyte = 1 << 20
	capMiB   = 100 + 256
)

// rogue asks for 100Mi, states no limit, and then takes 150 MiB a second up to the master's whole memory.
func (tn tenant) rogue() corev1.PodTemplateSpec {
	return tn.app("rogue", tn.Master, "100Mi", "hog", "150", "3072")
}

// checkCap checks the limit of a guest that requests 100Mi.
func checkCap(t *testing.T, limits corev1.ResourceList) {
	t.Helper()
	if got := limits.Memory().Value() / mebibyte; got != capMiB {
		t.Fatalf("the guest's memory limit is %dMi, want %dMi", got, capMiB)
	}
}

func testRogueGuest(t *testing.T, tn tenant) {
	tn.createPod(t, tn.app("neighbour", tn.Master, "16Mi"))
	tn.expect(t, "neighbour", states{"Running on master": 1})

	tn.createPod(t, tn.rogue())
	pod := tn.expect(t, "rogue", states{"Failed on master": 1})[0]
	checkCap(t, pod.Spec.Containers[0].Resources.Limits)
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

func testEveryReplicaLeaks(t *testing.T, tn tenant) {
	tn.deploy(t, 12, tn.app("leak", tn.Master, "100Mi", "hog", "100", "3072"))
	// The master lends 1,353Mi: three caps, and 285Mi for them to grow into.
	tn.expect(t, "leak", states{"Running on master": 3, "Refused: headroom": 9})
	expect.Eventually(t, func() error {
		limits := int64(0)
		for _, pod := range tn.pods(t, "leak") {
			if pod.Spec.NodeName == "" {
				continue
			}
			limits += pod.Spec.Containers[0].Resources.Limits.Memory().Value() / mebibyte
			if pod.Status.ContainerStatuses[0].RestartCount == 0 {
				return fmt.Errorf("%s has not been killed", pod.Name)
			}
		}
		if limits > 1353 {
			t.Fatalf("the guests' limits add up to %dMi, which is more than the master lends", limits)
		} else if limits == 3*capMiB {
			return errors.New("no cap has grown")
		}
		return nil
	})
}

func testLeakingInitContainer(t *testing.T, tn tenant) {
	guest := tn.app("migrate", tn.Master, "100Mi")
	guest.Spec.InitContainers = tn.rogue().Spec.Containers
	guest.Spec.InitContainers[0].Name = "init"
	tn.createPod(t, guest)
	// These nodes run 1.34, which can't resize an init container.
	if state := tn.verdict(t, "migrate"); !strings.Contains(state, "memory limit") {
		t.Errorf("a guest with an unlimited init container is %s", state)
	}
}

func testHungryGuest(t *testing.T, tn tenant) {
	tn.deploy(t, 1, tn.app("hungry", tn.Master, "100Mi", "hog", "100", "500"))
	// The hog stops at 500Mi, so under a larger cap it is never killed again.
	expect.Eventually(t, func() error {
		status := tn.expect(t, "hungry", states{"Running on master": 1})[0].Status.ContainerStatuses[0]
		if status.State.Running == nil || status.Resources.Limits.Memory().Value() < 2*capMiB*mebibyte || time.Since(status.State.Running.StartedAt.Time) < 7*time.Second {
			return fmt.Errorf("the guest has not settled: %v", &status)
		}
		return nil
	})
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
	checkCap(t, tn.pods(t, "guest")[0].Status.ContainerStatuses[0].Resources.Limits)
	tn.checkNoAddressFailed(t)
}

// usageIs waits for a sample of the master's memory that accept takes, and returns it.
func (tn tenant) usageIs(t *testing.T, accept func(mib int64) bool) (mib int64) {
	t.Helper()
	expect.Eventually(t, func() error {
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
	// The master lends up to 2,377Mi. By the formula a guest capped at 900Mi fits, but not once 1,600Mi are in use.
	hog := tn.app("hog", nil, "16Mi", "hog", "500", "1100")
	hog.Spec.NodeName = tn.Master.Name
	tn.createPod(t, hog)
	tn.usageIs(t, func(mib int64) bool { return mib > 1600 })
	// No answer of the scheduler's says that it has this sample, short of binding the guest. It asks every few seconds,
	// so it has one by the time that the next is taken.
	tn.waitForNextSample(t)
	guest := tn.app("guest", tn.Master, "600Mi")
	tn.createPod(t, guest)
	if state := tn.verdict(t, "guest"); state != "Refused: headroom" {
		t.Fatalf("a guest for the busy master is %s", state)
	}

	resume := tn.Master.PauseKubelet(t)
	expect.Eventually(t, func() error {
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
	expect.Eventually(t, func() error {
		sample, err := tn.Usage(t, tn.Master)
		if err == nil && sample.Timestamp.Time.Before(since) {
			return fmt.Errorf("the master's sample is from %s", sample.Timestamp)
		}
		return err
	})
}
