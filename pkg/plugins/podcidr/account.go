package podcidr

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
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

// overrideAnnotation states a node's number of pod addresses, in place of any detection.
const overrideAnnotation = "berth.dev/pod-ips"

// unlimited is the number of addresses where no range binds. Ranges too large to count are given it as well.
const unlimited = math.MaxInt32

// plan is one reading of what a node's objects say about its addresses.
type plan struct {
	// source is the CNI that was recognised, or what stood in for detection.
	source source
	ranges []netip.Prefix
	// capacity is how many addresses there are for pods, and addresses how many may be held after args.Reserved.
	capacity, addresses int
	ruledOutBy          ipMismatch
	// malformed is the error in the node's override, which leaves it no addresses.
	malformed error
}

// ipMismatch says which pod IPs would show that the node's CNI does not follow a plan.
type ipMismatch int

const (
	neverRuledOut ipMismatch = iota
	// allOutside is for a CNI's marks, which outlive a migration, and which a chained CNI sets without using its range.
	allOutside
	// anyOutside is for a range that no mark ties to a CNI.
	anyOutside
)

// plans holds a node's plans in order of precedence. The last can't be ruled out.
type plans []plan

// plans works out a node's addresses.
func (a *args) plans(node *v1.Node, cilium *ciliumNode) plans {
	var result plans
	switch text, overridden := node.Annotations[overrideAnnotation]; {
	case overridden:
		result = plans{override(text)}
	case a.IPAM == ipamDisabled:
		result = plans{noLimit(sourceNone)}
	case a.IPAM == ipamHostLocal:
		result = plans{hostLocal(sourceHostLocal, specRanges(node))}
	default:
		result = detect(node, cilium)
	}
	for i := range result {
		p := &result[i]
		p.addresses = p.capacity
		if p.limited() {
			p.addresses = max(p.capacity-a.Reserved, 0)
		}
	}
	return result
}

func override(text string) plan {
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return plan{source: sourceAnnotation,
			malformed: fmt.Errorf("annotation %s is %q: it must be a whole number, 0 or more", overrideAnnotation, text)}
	}
	return plan{source: sourceAnnotation, capacity: int(min(count, unlimited))}
}

// limited reports whether the node can run out of addresses.
func (p plan) limited() bool { return p.capacity != unlimited }

// contradictedBy reports whether the pods' IPs show that the node's CNI ignores the plan's ranges.
func (p plan) contradictedBy(e evidence) bool {
	switch p.ruledOutBy {
	case allOutside:
		ips := e.live
		if len(ips) == 0 {
			ips = e.latest
		}
		return len(ips) > 0 && !slices.ContainsFunc(ips, p.contains)
	case anyOutside:
		return slices.ContainsFunc(e.live, p.outsideItsFamily) || slices.ContainsFunc(e.latest, p.outsideItsFamily)
	default:
		return false
	}
}

func (p plan) contains(ip netip.Addr) bool {
	return slices.ContainsFunc(p.ranges, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// outsideItsFamily is false for an IP of a family in which the plan has no range.
func (p plan) outsideItsFamily(ip netip.Addr) bool {
	return !p.contains(ip) && slices.ContainsFunc(p.ranges, func(prefix netip.Prefix) bool { return prefix.Addr().Is4() == ip.Is4() })
}

// choose returns the first plan that the evidence does not contradict.
func (ps plans) choose(e evidence) plan {
	return ps[slices.IndexFunc(ps, func(p plan) bool { return !p.contradictedBy(e) })]
}

// fewest is a number of addresses that the node has, whatever its pods' IPs show.
func (ps plans) fewest() int {
	fewest := unlimited
	for i := range ps {
		fewest = min(fewest, ps[i].addresses)
	}
	return fewest
}

// mayAdmitMore reports whether the plans could admit a pod that the earlier ones refused.
func (ps plans) mayAdmitMore(earlier plans) bool {
	noLooser := func(now, then plan) bool {
		return now.addresses <= then.addresses && now.ruledOutBy == then.ruledOutBy && (now.ruledOutBy == neverRuledOut || slices.Equal(now.ranges, then.ranges))
	}
	return earlier.fewest() != unlimited && ps.mayAdmit() && !slices.EqualFunc(ps, earlier, noLooser)
}

// mayAdmit reports whether the node could take any pod that needs an address.
func (ps plans) mayAdmit() bool {
	return slices.ContainsFunc(ps, func(p plan) bool { return p.addresses > 0 })
}
