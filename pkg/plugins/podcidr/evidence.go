package podcidr

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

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
