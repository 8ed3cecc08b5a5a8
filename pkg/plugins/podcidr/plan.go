package podcidr

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
)

// overrideAnnotation states a node's number of pod addresses, in place of any detection.
const overrideAnnotation = "berth.dev/pod-ips"

// unlimited is the number of addresses where no range binds. ranges too large to count are given it as well.
const unlimited = math.MaxInt32

// plan is what a node's own object says about its addresses.
type plan struct {
	// source is the CNI that was recognised, or what stood in for detection.
	source source
	ranges []netip.Prefix
	// addresses is how many pods may hold one, after args.Reserved.
	addresses int
	// presumed is set when nothing shows that the CNI follows ranges, so a pod outside them lifts the limit.
	presumed bool
	// malformed is the error in the node's override, which leaves it no addresses.
	malformed error
}

// plan works out a node's addresses. cilium is the node's CiliumNode, or nil.
func (a *args) plan(node *v1.Node, cilium *ciliumNode) plan {
	var result plan
	switch text, overridden := node.Annotations[overrideAnnotation]; {
	case overridden:
		result = override(text)
	case a.IPAM == ipamDisabled:
		result = plan{source: sourceNone, addresses: unlimited}
	case a.IPAM == ipamHostLocal:
		result = hostLocal(sourceHostLocal, specRanges(node))
	default:
		result = detect(node, cilium)
	}
	if result.addresses != unlimited {
		result.addresses = max(result.addresses-a.Reserved, 0)
	}
	return result
}

func override(text string) plan {
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 0 {
		return plan{source: sourceAnnotation,
			malformed: fmt.Errorf("annotation %s is %q: it must be a whole number, 0 or more", overrideAnnotation, text)}
	}
	return plan{source: sourceAnnotation, addresses: int(min(count, unlimited))}
}

// equal reports whether two plans give every pod the same answer.
func (p plan) equal(other plan) bool {
	return p.addresses == other.addresses && p.presumed == other.presumed && slices.Equal(p.ranges, other.ranges) &&
		(p.malformed == nil) == (other.malformed == nil)
}

// holdsAddress reports whether a pod holds an address, or will once it is placed. A terminating pod still does.
func holdsAddress(pod *v1.Pod) bool {
	return !pod.Spec.HostNetwork && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed
}

// disprovedBy reports whether the pod's address shows that the node's CNI ignores the presumed ranges.
func (p plan) disprovedBy(pod *v1.Pod) bool {
	if !p.presumed || !holdsAddress(pod) {
		return false
	}
	return p.outside(pod.Status.PodIP) ||
		slices.ContainsFunc(pod.Status.PodIPs, func(ip v1.PodIP) bool { return p.outside(ip.IP) })
}

func (p plan) outside(text string) bool {
	if text == "" {
		return false
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return false
	}
	address = address.Unmap()
	hasFamily := false
	for _, prefix := range p.ranges {
		if prefix.Contains(address) {
			return false
		}
		hasFamily = hasFamily || prefix.Addr().Is4() == address.Is4()
	}
	return hasFamily
}

// account is the state of one node's addresses.
type account struct {
	plan
	held int
	// disproved is set when a pod's address has lifted a presumed limit.
	disproved bool
}

// limited reports whether the node can run out of addresses.
func (a account) limited() bool {
	return a.addresses != unlimited && !a.disproved
}

// full reports whether the node has no address for another pod.
func (a account) full() bool {
	return a.limited() && a.held >= a.addresses
}
