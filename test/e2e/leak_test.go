package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

const (
	leakPods, leakWave = 20_000, 1000
	// client-go remembers each event for 6 to 12 minutes, to fold repeats into a series.
	leakPatience = 14 * time.Minute
	// The slack is for maps, queues and histograms, which keep the size that they grew to.
	heapSlackMiB, goroutineSlack = 3, 10
)

type footprint struct{ heapMiB, goroutines float64 }

// measure leaves a heap profile in bin/, named for the moment, to show what any growth is made of.
func measure(b *testing.B, scheduler *harness.Scheduler, moment string) footprint {
	// It takes two collections to empty a sync.Pool.
	for range 2 {
		profile, err := scheduler.Get(b.Context(), "/debug/pprof/heap?gc=1")
		expect.Must(b, err)
		expect.Must(b, os.WriteFile("../../bin/heap-"+moment+".pprof", []byte(profile), 0o644))
	}
	metrics := scheduler.Metrics(b)
	return footprint{metrics.Sum("go_gc_heap_live_bytes") / (1 << 20), metrics.Sum("go_goroutines")}
}

// BenchmarkLeak compares a warm, idle scheduler with itself after 20,000 more pods, which go to a pool, to workers and to a
// master, or fit nowhere.
func BenchmarkLeak(b *testing.B) {
	c := harness.Start(b, harness.Sandbox)
	c.Install(b, withoutOwnPods+"scheduler: {config: {enableProfiling: true}}")
	c.Create(b, masterNode("master", "8"), workerNode("search-0", "10", map[string]string{"pool": "search"}), poolFor("search"),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "search", Name: "default"}})
	for i := range 8 {
		node := workerNode(fmt.Sprint("worker-", i), "10", nil)
		node.Spec.PodCIDRs = []string{fmt.Sprintf("10.0.%d.0/24", i)}
		c.Create(b, node)
	}
	const fit = 9*100 + podsPerMaster
	scheduler := c.StartScheduler(b)
	cold := measure(b, scheduler, "cold")

	pods := c.Client.CoreV1().Pods("search")
	eachPod := func(first int, do func(name string) error) {
		workqueue.ParallelizeUntil(b.Context(), 8, leakWave, func(i int) {
			if err := do(fmt.Sprint("pod-", first+i)); err != nil {
				b.Error(err)
			}
		})
	}
	wave := func(first int) {
		eachPod(first, func(name string) error {
			_, err := pods.Create(b.Context(), berthPod("search", name, "100m"), metav1.CreateOptions{})
			return err
		})
		expect.Eventually(b, func() error {
			waiting, err := pods.List(b.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName="})
			if err == nil && len(waiting.Items) != leakWave-fit {
				err = fmt.Errorf("%d pods wait, want %d", len(waiting.Items), leakWave-fit)
			}
			return err
		})
		eachPod(first, func(name string) error { return pods.Delete(b.Context(), name, *metav1.NewDeleteOptions(0)) })
	}
	// The first pods cost memory once: metric series, histogram buckets, codecs, and the snapshot of the last cycle.
	wave(0)
	before := measure(b, scheduler, "before")
	for first := leakWave; first <= leakPods && !b.Failed(); first += leakWave {
		wave(first)
	}

	peak, ended := measure(b, scheduler, "at-end"), time.Now()
	var after footprint
	err := wait.PollUntilContextTimeout(b.Context(), 15*time.Second, leakPatience, true, func(context.Context) (bool, error) {
		after = measure(b, scheduler, "after")
		return after.heapMiB <= before.heapMiB+heapSlackMiB && after.goroutines <= cold.goroutines+goroutineSlack, nil
	})
	if err != nil || before.heapMiB == 0 {
		b.Errorf("the scheduler was at %+v cold and %+v warm, and is still at %+v", cold, before, after)
	}
	b.ReportMetric(cold.heapMiB, "MiB-cold")
	b.ReportMetric(before.heapMiB, "MiB-before")
	b.ReportMetric(peak.heapMiB, "MiB-at-end")
	b.ReportMetric(after.heapMiB, "MiB-after")
	b.ReportMetric(cold.goroutines, "goroutines-cold")
	b.ReportMetric(after.goroutines, "goroutines-after")
	b.ReportMetric(time.Since(ended).Seconds(), "s-to-settle")
}
