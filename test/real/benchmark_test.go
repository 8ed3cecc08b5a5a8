//go:build linux

package real

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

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
			// A tenant of its own would need the API server to clean up.
			tn := tenant{c, metav1.NamespaceDefault}
			c.Kubectl(b, "", "create", "configmap", "probe", "--namespace", tn.namespace)
			tn.createPod(b, tn.app("first", c.Master, "16Mi"))
			tn.expect(b, "first", states{"Running on master": 1})

			quiet, _ := tn.probeWrites(b, probeFor/6)
			guest := tn.rogue()
			guest.Spec.RestartPolicy = corev1.RestartPolicyAlways
			tn.createPod(b, guest)
			slowest, failed := tn.probeWrites(b, probeFor)
			// The logs need no API server, but the kubelet deletes those of a pod that it evicts.
			evictions := 0.0
			if logs, _ := filepath.Glob(c.Master.Path("/var/log/pods/default_rogue-*/main/*.log")); len(logs) == 0 {
				if reason := tn.expect(b, "rogue", states{"Failed on master": 1})[0].Status.Reason; reason != "Evicted" {
					b.Fatalf("the rogue left no logs, and its reason is %q, not Evicted", reason)
				}
				evictions++
			}
			b.ReportMetric(evictions, "evictions")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(quiet.Seconds(), "s/slowest-write-before")
			b.ReportMetric(slowest.Seconds(), "s/slowest-write")
			b.ReportMetric(float64(failed), "failed-writes")
		})
	}
}

// probeWrites patches a ConfigMap, one write after another. A write is tried again until it succeeds, and fails if
// that takes probeTimeout.
func (tn tenant) probeWrites(b *testing.B, duration time.Duration) (slowest time.Duration, failed int) {
	for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(probeEvery) {
		start := time.Now()
		patch := fmt.Appendf(nil, `{"data":{"at":"%d"}}`, start.UnixNano())
		err := wait.PollUntilContextTimeout(b.Context(), probeEvery, probeTimeout, true, func(ctx context.Context) (bool, error) {
			_, err := tn.Client.CoreV1().ConfigMaps(tn.namespace).Patch(ctx, "probe", types.MergePatchType, patch, metav1.PatchOptions{})
			return err == nil, nil
		})
		if err != nil {
			failed++
		}
		slowest = max(slowest, time.Since(start))
	}
	return slowest, failed
}
