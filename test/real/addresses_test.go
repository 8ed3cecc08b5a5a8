//go:build linux

package real

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/expect"
)

// fullRange is the state of seven replicas that want the /29.
var fullRange = states{"Running on narrow": 5, "Refused: pod IP": 2}

func (tn tenant) checkNoAddressFailed(t *testing.T) {
	t.Helper()
	for _, event := range tn.addressFailures(t) {
		t.Errorf("%s was bound with no address free: %s", event.InvolvedObject.Name, event.Message)
	}
}

func testChurn(t *testing.T, tn tenant) {
	// Addresses are freed by pods that finish...
	_, err := tn.Client.BatchV1().Jobs(tn.namespace).Create(t.Context(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: "batch"},
		Spec:       batchv1.JobSpec{Parallelism: new(int32(9)), Completions: new(int32(10)), Template: tn.app("batch", tn.Narrow, "16Mi", "idle", "1s")},
	}, metav1.CreateOptions{})
	expect.Must(t, err)
	tn.expect(t, "batch", states{"Succeeded on narrow": 10})

	// ...and by pods that are deleted, while their replacements wait.
	tn.deploy(t, 7, tn.app("web", tn.Narrow, "16Mi"))
	tn.expect(t, "web", fullRange)
	tn.deletePods(t, "web")
	tn.expect(t, "web", fullRange)
	tn.checkNoAddressFailed(t)
}

func testPausedWorker(t *testing.T, tn tenant) {
	tn.deploy(t, 5, tn.app("old", tn.Narrow, "16Mi"))
	tn.expect(t, "old", states{"Running on narrow": 5})
	resume := tn.Narrow.Pause(t, "kubelet")
	expect.Must(t, tn.Client.AppsV1().Deployments(tn.namespace).Delete(t.Context(), "old", metav1.DeleteOptions{}))
	tn.expect(t, "old", states{"Terminating on narrow": 5})

	// On a slow host the node may turn NotReady first, which must not stand in for the refusal.
	replacement := tn.app("new", tn.Narrow, "16Mi")
	replacement.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists}}
	tn.deploy(t, 2, replacement)
	tn.expect(t, "new", states{"Refused: pod IP": 2})
	resume()
	tn.expect(t, "new", states{"Running on narrow": 2})
	tn.checkNoAddressFailed(t)
}

func testLeak(t *testing.T, tn tenant) {
	// host-local keeps a file for each address that it has given out, and a crash can leave them behind.
	var leaked []string
	for address := tn.Worker.PodCIDR.Addr(); tn.Worker.PodCIDR.Contains(address); address = address.Next() {
		lease := "/var/lib/cni/networks/pods/" + address.String()
		if _, err := os.Stat(tn.Worker.Path(lease)); err != nil {
			tn.Worker.WriteFile(t, lease, fmt.Sprintf("%064x\r\neth0", len(leaked)))
			leaked = append(leaked, tn.Worker.Path(lease))
		}
	}
	clearLeak := sync.OnceFunc(func() {
		for _, lease := range leaked {
			expect.Must(t, os.Remove(lease))
		}
	})
	defer clearLeak()

	tn.createPod(t, tn.app("stuck", tn.Worker, "16Mi"))
	expect.Eventually(t, func() error {
		if len(tn.addressFailures(t)) == 0 {
			return errors.New("the CNI has refused no pod")
		}
		return nil
	})
	// The scheduler hears of the event a moment after the test may have, and until then it binds.
	var probe string
	probes := 0
	expect.Eventually(t, func() error {
		probes++
		probe = fmt.Sprint("probe-", probes)
		tn.createPod(t, tn.app(probe, tn.Worker, "16Mi"))
		if state := tn.verdict(t, probe); state != "Refused: pod IP" {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("a pod for the node that leaked is %s", state)
		}
		return nil
	})

	tn.deploy(t, 4, tn.app("web", nil, "16Mi"))
	tn.expect(t, "web", states{"Running on narrow": 4})
	for _, command := range []string{"explain", "audit"} {
		// Both exit with 1 when they have found something.
		output, err := tn.KubectlBerth(t, command, "--namespace", tn.namespace)
		if !strings.Contains(output, "leak") || !strings.Contains(output, "worker") {
			t.Errorf("%s does not tell of the leak on worker (%v):\n%s", command, err, output)
		}
	}

	clearLeak()
	tn.expect(t, "stuck", states{"Running on worker": 1})
	tn.expect(t, probe, states{"Running on worker": 1})
}
