package podcidr

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// source names where a plan came from.
type source string

const (
	sourceNone       source = "none"
	sourceAnnotation source = "annotation"
	sourceHostLocal  source = "host-local"
	sourceOVN        source = "ovn-kubernetes"
	sourceCilium     source = "cilium"
	sourceFlannel    source = "flannel"
	sourceCalico     source = "calico"
	sourceWeave      source = "weave"
	sourceAzure      source = "azure"
	sourceKubeRouter source = "kube-router"
)

// reservedByCNI is how many addresses of a range an allocator never hands to pods.
type reservedByCNI struct{ ipv4, ipv6 int }

var (
	hostLocalReserves = reservedByCNI{3, 2} // network, gateway and, in IPv4, broadcast
	ovnReserves       = reservedByCNI{4, 3} // those, and the management port
	ciliumReserves    = reservedByCNI{4, 4} // the first and last, the router and the health endpoint
)

// detect recognises a node's CNI by its marks. Order matters: Canal shows both Flannel's and Calico's.
func detect(node *v1.Node, cilium *ciliumNode) plan {
	if ranges := ovnRanges(node); len(ranges) > 0 {
		return limited(sourceOVN, ranges, ovnReserves)
	}
	reason := networkReason(node)
	switch {
	case cilium != nil:
		return limited(sourceCilium, firstOfEachFamily(parse(cilium.IPAM.PodCIDRs)), ciliumReserves)
	case reason == "CiliumIsUp":
		return plan{source: sourceCilium, addresses: unlimited}
	case reason == "FlannelIsUp", hasAnnotationUnder(node, "flannel.alpha.coreos.com/"):
		_, ranges := nodeRanges(node)
		return hostLocal(sourceFlannel, ranges)
	case reason == "CalicoIsUp", hasAnnotationUnder(node, "projectcalico.org/"):
		return plan{source: sourceCalico, addresses: unlimited}
	case reason == "WeaveIsUp":
		return plan{source: sourceWeave, addresses: unlimited}
	}
	if _, found := node.Labels["kubernetes.azure.com/podnetwork-type"]; found {
		return plan{source: sourceAzure, addresses: unlimited}
	}
	from, ranges := nodeRanges(node)
	if len(ranges) == 0 {
		return plan{source: sourceNone, addresses: unlimited}
	}
	result := hostLocal(from, ranges)
	result.presumed = true
	return result
}

// hostLocal is the plan of a node known to use that allocator, which has nothing to give until it has a range.
func hostLocal(from source, ranges []netip.Prefix) plan {
	if len(ranges) == 0 {
		return plan{source: from}
	}
	return limited(from, ranges, hostLocalReserves)
}

// limited gives each pod one address from every range, so the smallest decides.
func limited(from source, ranges []netip.Prefix, reserved reservedByCNI) plan {
	result := plan{source: from, ranges: ranges, addresses: unlimited}
	for _, prefix := range ranges {
		hostBits := prefix.Addr().BitLen() - prefix.Bits()
		if hostBits > 30 {
			continue
		}
		unusable := reserved.ipv6
		if prefix.Addr().Is4() {
			unusable = reserved.ipv4
		}
		result.addresses = min(result.addresses, max(1<<hostBits-unusable, 0))
	}
	return result
}

func networkReason(node *v1.Node) string {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeNetworkUnavailable {
			return condition.Reason
		}
	}
	return ""
}

func hasAnnotationUnder(node *v1.Node, prefix string) bool {
	for key := range node.Annotations {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

func ovnRanges(node *v1.Node) []netip.Prefix {
	text, found := node.Annotations["k8s.ovn.org/node-subnets"]
	if !found {
		return nil
	}
	var several struct {
		Default []string `json:"default"`
	}
	if json.Unmarshal([]byte(text), &several) == nil {
		return parse(several.Default)
	}
	var single struct {
		Default string `json:"default"`
	}
	if json.Unmarshal([]byte(text), &single) == nil {
		return parse([]string{single.Default})
	}
	return nil
}

func nodeRanges(node *v1.Node) (source, []netip.Prefix) {
	for _, key := range []string{"kube-router.io/pod-cidrs", "kube-router.io/pod-cidr"} {
		if ranges := parse(strings.Split(node.Annotations[key], ",")); len(ranges) > 0 {
			return sourceKubeRouter, ranges
		}
	}
	return sourceHostLocal, specRanges(node)
}

func specRanges(node *v1.Node) []netip.Prefix {
	if len(node.Spec.PodCIDRs) == 0 {
		return parse([]string{node.Spec.PodCIDR})
	}
	return parse(node.Spec.PodCIDRs)
}

// parse drops what is not a CIDR, and ignores host bits.
func parse(cidrs []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr)); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}

// firstOfEachFamily follows Cilium, which takes a family's first range as the one to allocate from.
func firstOfEachFamily(ranges []netip.Prefix) []netip.Prefix {
	var first []netip.Prefix
	for _, prefix := range ranges {
		sameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == prefix.Addr().Is4() }
		if !slices.ContainsFunc(first, sameFamily) {
			first = append(first, prefix)
		}
	}
	return first
}
