//go:build linux

package real

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/real/harness"
)

const mebibyte = 1 << 20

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
	// The master lends up to 2,377Mi. By the formula a guest of 900Mi fits, but not once 1,600Mi are in use.
	hog := tn.app("hog", nil, "16Mi", "hog", "500", "1100")
	hog.Spec.NodeName = tn.Master.Name
	tn.createPod(t, hog)
	tn.expect(t, "hog", states{"Running on master": 1})
	// An earlier sample may show the pods of an earlier test.
	tn.waitForNextSample(t)
	tn.usageIs(t, func(mib int64) bool { return mib > 1600 })
	// Only its answer shows that the scheduler has this sample too.
	guest := tn.app("guest", tn.Master, "900Mi")
	expect.Eventually(t, func() error {
		if tn.deletePods(t, "guest"); len(tn.pods(t, "guest")) > 0 {
			return errors.New("a guest that was bound is still there")
		}
		tn.createPod(t, guest)
		if state := tn.verdict(t, "guest"); state != "Refused: headroom" {
			return fmt.Errorf("a guest for the busy master is %s", state)
		}
		return nil
	})

	resume := tn.Master.Pause(t, "kubelet")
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
