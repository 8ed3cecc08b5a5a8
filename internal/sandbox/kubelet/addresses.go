package kubelet

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// addressBook is one node's host-local allocator. It hands addresses out one by one and shares no
// arithmetic with the PodCIDR plugin, so that each is a check on the other.
type addressBook struct {
	held map[types.UID][]netip.Addr
	// waiting holds the pods that were refused, to retry when an address is freed.
	waiting sets.Set[key]
}

// allocate gives a pod an address in each of the node's ranges, or none at all.
func (b *addressBook) allocate(pod types.UID, node *corev1.Node) ([]netip.Addr, error) {
	if addresses, ok := b.held[pod]; ok {
		return addresses, nil
	}
	used := sets.New[netip.Addr]()
	for _, addresses := range b.held {
		used.Insert(addresses...)
	}
	var addresses []netip.Addr
	for i, cidr := range node.Spec.PodCIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, err
		}
		address, ok := firstFree(prefix.Masked(), used)
		if !ok {
			return nil, fmt.Errorf("failed to allocate for range %d: no IP addresses available in range set: %s", i, cidr)
		}
		addresses = append(addresses, address)
	}
	b.held[pod] = addresses
	return addresses, nil
}

// firstFree passes over the network's own address, the gateway and IPv4's broadcast address.
func firstFree(prefix netip.Prefix, used sets.Set[netip.Addr]) (netip.Addr, bool) {
	gateway := prefix.Addr().Next()
	for address := gateway.Next(); prefix.Contains(address); address = address.Next() {
		broadcast := address.Is4() && !prefix.Contains(address.Next())
		if !broadcast && !used.Has(address) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// adopt records the addresses that a pod already shows.
func (b *addressBook) adopt(pod *corev1.Pod) {
	var addresses []netip.Addr
	for _, ip := range pod.Status.PodIPs {
		if address, err := netip.ParseAddr(ip.IP); err == nil {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) > 0 && !pod.Spec.HostNetwork {
		b.held[pod.UID] = addresses
	}
}

func newAddressBook() *addressBook {
	return &addressBook{held: map[types.UID][]netip.Addr{}, waiting: sets.New[key]()}
}
