package e2e

import (
	"fmt"
	"testing"
	"time"

	"berth.dev/berth/test/e2e/harness"
)

// BenchmarkIdle reports what the chart's scheduler costs on three nodes, in its second minute with nothing to do. That
// includes renewing its lease, and checking the token of one scrape.
func BenchmarkIdle(b *testing.B) {
	c := harness.Start(b, harness.Sandbox)
	c.Install(b, withoutOwnPods)
	c.Create(b, masterNode("master", "4"), workerNode("worker-1", "4", nil), workerNode("worker-2", "4", nil))
	scheduler := c.StartScheduler(b)
	for i := range 60 {
		c.Create(b, berthPod("default", fmt.Sprint("pod-", i), "50m"))
	}
	time.Sleep(time.Minute)
	before := scheduler.Metrics(b)
	time.Sleep(time.Minute)
	after := scheduler.Metrics(b)
	spent := func(name string) float64 { return after.Sum(name) - before.Sum(name) }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(after.Sum("process_resident_memory_bytes")/(1<<20), "MiB")
	b.ReportMetric(100*spent("process_cpu_seconds_total")/60, "%-of-a-core")
	b.ReportMetric(spent("rest_client_requests_total"), "requests/min")
}
