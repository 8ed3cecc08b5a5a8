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
