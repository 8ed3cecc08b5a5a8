package podcidr

import (
	"net/netip"
	"slices"
	"sync"
	"time"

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

// evidence is the IPs that show which range a node's CNI really uses.
type evidence struct {
	live []netip.Addr
	// latest is the IPs that a pod was last given there. The pod may have gone.
	latest []netip.Addr
}

// holdsAddress reports whether a pod holds an address, or will once it is placed. A terminating pod still does.
func holdsAddress(pod *v1.Pod) bool {
	return !pod.Spec.HostNetwork && !podutil.IsPodTerminal(pod)
}

func hasIP(pod *v1.Pod) bool {
	return pod.Status.PodIP != "" || len(pod.Status.PodIPs) > 0
}

// appendIPs adds the addresses that the pod holds.
func appendIPs(ips []netip.Addr, pod *v1.Pod) []netip.Addr {
	if !holdsAddress(pod) {
		return ips
	}
	listed := pod.Status.PodIPs
	if len(listed) == 0 && pod.Status.PodIP != "" {
		listed = []v1.PodIP{{IP: pod.Status.PodIP}}
	}
	for _, text := range listed {
		if ip, err := netip.ParseAddr(text.IP); err == nil {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}

// latestIPs remembers the IPs that each node last gave to a pod. Without it, a preemptor could evict the one pod whose
// IP showed a range to be unused, and then be refused for want of an address in that range.
type latestIPs struct {
	mu     sync.RWMutex
	byNode map[string]assignment
}

type assignment struct {
	ips        []netip.Addr
	podCreated time.Time
}

// observe takes in a change to a pod. Either side may be nil.
func (l *latestIPs) observe(before, after *v1.Pod) {
	pod := after
	if after == nil || !hasIP(after) || !holdsAddress(after) {
		pod = before
	}
	if pod == nil || !hasIP(pod) || !holdsAddress(pod) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	known, found := l.byNode[pod.Spec.NodeName]
	// A list gives pods in no order, so among those that came with their IPs the newest counts.
	newer := before == nil && pod.CreationTimestamp.After(known.podCreated)
	if !found || newer || (before != nil && pod == after && gotIP(before, after)) {
		l.byNode[pod.Spec.NodeName] = assignment{appendIPs(nil, pod), pod.CreationTimestamp.Time}
	}
}

func gotIP(before, after *v1.Pod) bool {
	return hasIP(after) && (before.Status.PodIP != after.Status.PodIP || !slices.Equal(before.Status.PodIPs, after.Status.PodIPs))
}

func (l *latestIPs) on(node string) []netip.Addr {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byNode[node].ips
}

func (l *latestIPs) forget(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byNode, node)
}
