//go:build linux

package real

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/real/harness"
)

const (
	probeFor     = time.Minute
	probeEvery   = 100 * time.Millisecond
	probeTimeout = time.Minute
)

// BenchmarkRogueGuest reports the slowest write to the API server while a guest tries to take the master's memory.
// Each variant has a new cluster, because an unguarded rogue may leave the control plane down.
func BenchmarkRogueGuest(b *testing.B) {
	for _, enabled := range []string{"true", "false"} {
		b.Run("guard="+enabled, func(b *testing.B) {
			c := harness.Start(b, harness.Options{})
			c.InstallChart(b, "{guard: {enabled: "+enabled+"}, scheduler: {pluginArgs: {ControlPlaneHeadroom: {capMemory: Never}}}}")
			// A tenant of its own would need the API server to clean up.
			tn := tenant{c, metav1.NamespaceDefault}
			c.Kubectl(b, "", "create", "configmap", "probe", "--namespace", tn.namespace)
			tn.createPod(b, tn.app("first", c.Master, "16Mi"))
			tn.expect(b, "first", states{"Running on master": 1})

			quiet, _ := tn.probeWrites(b, probeFor/6)
			guest := tn.leak("rogue", c.Master, "150")
			guest.Spec.RestartPolicy = corev1.RestartPolicyAlways
			tn.createPod(b, guest)
			slowest, failed := tn.probeWrites(b, probeFor)
			// The logs need no API server, but the kubelet deletes those of a pod that it evicts.
			evictions := 0.0
			if logs, _ := filepath.Glob(c.Master.Path("/var/log/pods/default_rogue-*/main/*.log")); len(logs) == 0 {
				// The pod restarts always, so only an eviction ends it. It counts as Succeeded if it exits cleanly.
				expect.Eventually(b, func() error {
					if pod := tn.pods(b, "rogue")[0]; !podutil.IsPodTerminal(&pod) {
						return fmt.Errorf("the rogue left no logs, and is %s", stateOf(&pod))
					}
					return nil
				})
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

// BenchmarkIdleGuard reports what the guard costs on a master with 30 pods and plenty of room.
func BenchmarkIdleGuard(b *testing.B) {
	c := harness.Start(b, harness.Options{})
	c.InstallChart(b, "")
	tn := newTenant(b, c)
	tn.deploy(b, 25, tn.app("idle", c.Master, "16Mi"))
	tn.expect(b, "idle", states{"Running on master": 25})
	// These are the CPU time of all the guard's threads, in nanoseconds, and its peak resident memory, in KiB.
	measure := func() (cpu time.Duration, peak float64) {
		script := `cd /proc/` + c.Master.PID(b, "berth-guard") + `; cat task/*/schedstat | cut -d' ' -f1; grep VmHWM status`
		fields := strings.Fields(c.Master.Run(b, "sh", "-c", script))
		for _, field := range fields[:len(fields)-3] {
			spent, err := time.ParseDuration(field + "ns")
			expect.Must(b, err)
			cpu += spent
		}
		peak, err := strconv.ParseFloat(fields[len(fields)-2], 64)
		expect.Must(b, err)
		return cpu, peak
	}
	before, _ := measure()
	time.Sleep(3 * time.Minute)
	after, peak := measure()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(after-before).Minutes()/3, "%-of-a-core")
	b.ReportMetric(peak/1024, "peak-MiB")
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
