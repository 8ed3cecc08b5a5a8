package integration

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/testutil"

	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

// retries counts, by the event, how often a pod has been sent back to be tried again.
func (c *cluster) retries() map[string]float64 {
	total := map[string]float64{}
	for _, queue := range []string{"active", "backoff"} {
		counts, _ := testutil.GetCounterValuesFromGatherer(legacyregistry.DefaultGatherer, "scheduler_queue_incoming_pods_total", map[string]string{"queue": queue}, "event")
		for event, count := range counts {
			total[event] += count
		}
	}
	maps.DeleteFunc(total, func(event string, _ float64) bool {
		return slices.Contains([]string{"UnscheduledPodAdd", "UnschedulablePodAdd", "BackoffComplete", "PopFromBackoffQ"}, event)
	})
	return total
}

// expectWoken makes a change that can't help the waiting pod, and then one that frees it. The scheduler's counters must show one
// retry, for that event: none for the other change, and none by the periodic sweep.
func (c *cluster) expectWoken(pod *v1.Pod, node *v1.Node, event string, free func()) {
	c.Helper()
	// The plugins retry pods shortly after a change, such as their own start or a new namespace. Those retries must be over.
	var before map[string]float64
	for before == nil || !maps.Equal(before, c.retries()) {
		before = c.retries()
		time.Sleep(2 * time.Second)
	}
	c.patch(node, `{"metadata": {"labels": {"beside": "the-point"}}}`)
	free()
	c.expectOn(pod, node.Name)
	gained := c.retries()
	maps.DeleteFunc(gained, func(event string, count float64) bool {
		gained[event] = count - before[event]
		return count == before[event]
	})
	if want := map[string]float64{event: 1}; !maps.Equal(gained, want) {
		c.Errorf("pod %s was retried for %v, want %v", pod.Name, gained, want)
	}
	c.delete(pod)
}

func wokenByItsEvent(c *cluster) {
	master, resident := kit.Master("m", "4", "64Gi").Obj(), kit.Pod("resident", "2", "").Obj()
	c.create(master, kit.Node("w", "1m", "1Mi").Obj())
	c.submit(resident, "m")
	c.expectWoken(c.submitToWait(kit.Pod("for-room", "1", "").Obj(), "headroom"), master, "AssignedPodDelete", func() { c.delete(resident) })
	c.patch(master, `{"metadata": {"labels": {"beside": null}}}`)
	c.expectWoken(c.submitToWait(kit.Pod("for-a-limit", "3", "").Obj(), "headroom"), master, "NodeUpdateNodeAnnotation", func() {
		c.patch(master, `{"metadata": {"annotations": {"berth.dev/max-utilization-percent": "100"}}}`)
	})

	shy := kit.Team("shy")
	shy.Labels["berth.dev/control-plane"] = "never"
	expect.Must(c, c.objects.Create(c.Context(), shy))
	c.patch(master, `{"metadata": {"labels": {"beside": null}}}`)
	c.expectWoken(c.submitToWait(kit.Pod("for-a-label", "1", "").Namespace("shy").Obj(), "labelled to avoid"), master, "ForceActivate", func() {
		c.patch(shy, `{"metadata": {"labels": {"berth.dev/control-plane": null}}}`)
	})
}
