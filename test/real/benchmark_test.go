//go:build linux

package real

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/test/real/harness"
)

const (
	probeFor     = time.Minute
	probeEvery   = 100 * time.Millisecond
	probeTimeout = time.Minute
)

// BenchmarkRogueGuest reports the slowest write to the API server while a guest tries to take the master's memory.
// Each variant has a new cluster, because an uncapped rogue may leave the control plane down.
func BenchmarkRogueGuest(b *testing.B) {
	for _, capMemory := range []string{"Auto", "Never"} {
		b.Run("capMemory="+capMemory, func(b *testing.B) {
			c := harness.Start(b, harness.Options{})
			c.InstallChart(b, "scheduler: {pluginArgs: {ControlPlaneHeadroom: {capMemory: "+capMemory+"}}}")
			tn := newTenant(b, c)
			c.Kubectl(b, "", "create", "configmap", "probe", "--namespace", tn.namespace)
			tn.createPod(b, tn.app("first", c.Master, "16Mi"))
			tn.expect(b, "first", states{"Running on master": 1})

			quiet, _ := tn.probeWrites(b, probeFor/6)
			guest := tn.rogue()
			guest.Spec.RestartPolicy = corev1.RestartPolicyAlways
			tn.createPod(b, guest)
			slowest, failed := tn.probeWrites(b, probeFor)
			if pod := tn.pods(b, "rogue")[0]; pod.Status.StartTime == nil {
				b.Fatalf("the rogue never ran: it is %s", stateOf(&pod))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quiet.Seconds(), "s/slowest-write-before")
			b.ReportMetric(slowest.Seconds(), "s/slowest-write")
			b.ReportMetric(float64(failed), "failed-writes")
		})
	}
}

// probeWrites patches a ConfigMap, one write after another. A write that fails counts with the time that it took.
func (tn tenant) probeWrites(b *testing.B, duration time.Duration) (slowest time.Duration, failed int) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(probeEvery) {
		ctx, cancel := context.WithTimeout(b.Context(), probeTimeout)
		start := time.Now()
		patch := fmt.Appendf(nil, `{"data":{"at":"%d"}}`, start.UnixNano())
		if _, err := tn.Client.CoreV1().ConfigMaps(tn.namespace).Patch(ctx, "probe", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			failed++
		}
		slowest = max(slowest, time.Since(start))
		cancel()
	}
	return slowest, failed
}
