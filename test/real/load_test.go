package real

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/expect"
)

// testLoad has the hog on the worker with the fewest requests, which the stock scores prefer.
func testLoad(t *testing.T, tn tenant) {
	node, err := tn.Client.CoreV1().Nodes().Get(t.Context(), tn.Narrow.Name, metav1.GetOptions{})
	expect.Must(t, err)
	size := min(node.Status.Capacity.Memory().Value()/mebibyte*7/10, 4096)
	tn.createPod(t, tn.app("hog", tn.Narrow, "16Mi", "hog", "500", strconv.FormatInt(size, 10)))

	// The scheduler has its samples a little after metrics-server does, so wait for a second one that shows the hog.
	var first metav1.Time
	expect.Eventually(t, func() error {
		sample, err := tn.Usage(t, tn.Narrow)
		if err != nil {
			return err
		}
		if used := sample.Usage.Memory().Value() / mebibyte; used < size {
			return fmt.Errorf("the node uses %d MiB, and the hog should take %d", used, size)
		}
		if first.IsZero() {
			first = sample.Timestamp
		}
		if since := sample.Timestamp.Sub(first.Time); since < 20*time.Second {
			return fmt.Errorf("the samples have shown the hog for %s", since)
		}
		return nil
	})
	for range 2 {
		tn.createPod(t, tn.app("newcomer", nil, "16Mi"))
	}
	tn.expect(t, "newcomer", states{"Running on worker": 2})
}
