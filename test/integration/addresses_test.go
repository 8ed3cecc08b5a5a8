package integration

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/test/expect"
	kit "berth.dev/berth/test/schedtest"
)

// leak reports that the pod's node has no address, and returns a pod that waits for that reason.
func (c *cluster) leak(stuck *v1.Pod) *v1.Pod {
	c.create(stuck)
	c.create(&v1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: stuck.Namespace, Name: stuck.Name},
		InvolvedObject: v1.ObjectReference{Kind: "Pod", Namespace: stuck.Namespace, Name: stuck.Name, UID: stuck.UID},
		Reason:         "FailedCreatePodSandBox", Message: "no IP addresses available in range set: 10.0.0.1-10.0.0.254",
	})
	// Events and pods come by separate watches, so the first pods may overtake the event.
	var waiting *v1.Pod
	probes := 0
	c.eventually(func() bool {
		probes++
		waiting = kit.Pod(fmt.Sprint("after-", stuck.Name, "-", probes), "", "").Obj()
		c.create(waiting)
		c.eventually(func() bool {
			expect.Must(c, c.objects.Get(c.Context(), client.ObjectKeyFromObject(waiting), waiting))
			_, scheduled := podutil.GetPodCondition(&waiting.Status, v1.PodScheduled)
			return scheduled != nil
		}, "the pod to be tried")
		return waiting.Spec.NodeName == ""
	}, "the node to close")
	c.expect([]*v1.Pod{waiting}, "pod IP according to their CNI")
	return waiting
}

func cniRunsOut(c *cluster) {
	c.create(kit.WithCIDRs(kit.Node("n", "4", "8Gi"), "10.0.0.0/24"))
	for name, status := range map[string]string{
		"server": `{"status": {"podIP": "10.0.0.2", "podIPs": [{"ip": "10.0.0.2"}]}}`,
		"job":    `{"status": {"phase": "Succeeded", "podIP": "10.0.0.3", "podIPs": [{"ip": "10.0.0.3"}]}}`,
	} {
		stuck := kit.Pod(name, "", "").Node("n").Obj()
		waiting := c.leak(stuck)
		c.patchStatus(stuck, status)
		c.expectOn(waiting, "n")
	}
}

func evictsTheEvidence(c *cluster) {
	victim := kit.Pod("victim", "1", "").Node("n").Phase(v1.PodRunning).Obj()
	victim.Status.PodIP = "192.0.2.1"
	c.create(kit.WithCIDRs(kit.Node("n", "1", "8Gi"), "10.0.0.0/31"), victim)
	c.submit(kit.Pod("preemptor", "1", "").Priority(10).Obj(), "n")
}
