package podcidr

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// account is the state of one node's addresses.
type account struct {
	plan
	// held counts the pods that have an address or will need one.
	held  int
	stuck stuckPods
	// assigned counts those that have one. It is known only where some are stuck.
	assigned int
}

// accountOf counts a node's addresses. Preemption's dry run strips pods from info, but what their IPs showed of the
// CNI stays true, so that is read from whole.
func (pl *podCIDR) accountOf(ps plans, info, whole fwk.NodeInfo) account {
	name := info.Node().Name
	a := account{plan: ps[0], stuck: pl.failures.since(info.Node())}
	if a.ruledOutBy != neverRuledOut {
		e := evidence{live: make([]netip.Addr, 0, len(whole.GetPods())), latest: pl.latest.on(name)}
		for _, pod := range whole.GetPods() {
			e.live = appendIPs(e.live, pod.GetPod())
		}
		a.plan = ps.choose(e)
	}
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); holdsAddress(pod) {
			a.held++
			if len(a.stuck) > 0 && a.hasAddress(pod) {
				a.assigned++
			}
		}
	}
	return a
}

// hasAddress allows for the kubelet, which reports a pod's IP some time after its sandbox has one.
func (a account) hasAddress(pod *v1.Pod) bool {
	if _, stuck := a.stuck[refTo(pod)]; stuck {
		return false
	}
	_, sandbox := podutil.GetPodCondition(&pod.Status, v1.PodReadyToStartContainers)
	return hasIP(pod) || pod.Status.Phase == v1.PodRunning || (sandbox != nil && sandbox.Status == v1.ConditionTrue)
}

// full reports whether the node has no address for another pod.
func (a account) full() bool {
	return len(a.stuck) > 0 || a.held >= a.addresses
}

// shortOfCount reports whether the CNI has run out before the count did.
func (a account) shortOfCount() bool {
	return len(a.stuck) > 0 && a.assigned < a.capacity
}
