package podcidr

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
)

// source names where a plan came from.
type source string

const (
	sourceNone       source = "none"
	sourceUnknown    source = "unknown" // Its pods' IPs show that it is none of those that the node suggests.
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

const (
	reasonCilium  = "CiliumIsUp"
	reasonFlannel = "FlannelIsUp"
	reasonCalico  = "CalicoIsUp"
	reasonWeave   = "WeaveIsUp"

	ovnAnnotation          = "k8s.ovn.org/node-subnets"
	kubeRouterAnnotation   = "kube-router.io/pod-cidr"
	calicoTunnelAnnotation = "projectcalico.org/IPv4IPIPTunnelAddr"
	flannelPrefix          = "flannel.alpha.coreos.com/"
	calicoPrefix           = "projectcalico.org/"
	azureLabel             = "kubernetes.azure.com/podnetwork-type"
)

// detect recognises a node's CNI by its marks. Order matters: Canal shows both Flannel's and Calico's.
func detect(node *v1.Node, cilium *ciliumNode) plans {
	if ranges := ovnRanges(node); len(ranges) > 0 {
		return plans{limited(sourceOVN, ranges, ovnReserves)}
	}
	var found plans
	reason := networkReason(node)
	switch {
	case reason == reasonFlannel, reason == reasonCalico, reason == reasonWeave:
		// A CiliumNode is left from a migration.
	case cilium == ciliumNotLoaded:
		if reason == reasonCilium {
			return plans{{source: sourceCilium}}
		}
	case len(cilium.ranges()) > 0:
		found = append(found, limited(sourceCilium, cilium.ranges(), cilium.reserves()).until(allOutside))
	case cilium != nil, reason == reasonCilium:
		return plans{noLimit(sourceCilium)}
	}

	from, ranges := nodeRanges(node)
	if hasFlannelMarks(node) {
		found = append(found, hostLocal(sourceFlannel, ranges).until(allOutside))
	}
	if hasTunnelAtGateway(node, ranges) {
		found = append(found, hostLocal(sourceCalico, ranges).until(allOutside))
	}
	_, azure := node.Labels[azureLabel]
	switch {
	case reason == reasonCalico, hasAnnotationUnder(node, calicoPrefix):
		return append(found, noLimit(sourceCalico))
	case reason == reasonWeave:
		return append(found, noLimit(sourceWeave))
	case azure:
		return append(found, noLimit(sourceAzure))
	case len(ranges) > 0:
		return append(found, hostLocal(from, ranges).until(anyOutside), noLimit(sourceUnknown))
	case len(found) > 0:
		return append(found, noLimit(sourceUnknown))
	default:
		return plans{noLimit(sourceNone)}
	}
}

func noLimit(from source) plan { return plan{source: from, capacity: unlimited} }

func (p plan) until(d ipMismatch) plan {
	p.ruledOutBy = d
	return p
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
	result := plan{source: from, ranges: ranges, capacity: unlimited}
	for _, prefix := range ranges {
		hostBits := prefix.Addr().BitLen() - prefix.Bits()
		if hostBits > 30 {
			continue
		}
		unusable := reserved.ipv6
		if prefix.Addr().Is4() {
			unusable = reserved.ipv4
		}
		result.capacity = min(result.capacity, max(1<<hostBits-unusable, 0))
	}
	return result
}

func hasFlannelMarks(node *v1.Node) bool {
	return networkReason(node) == reasonFlannel || hasAnnotationUnder(node, flannelPrefix)
}

// hasTunnelAtGateway recognises Calico on host-local, which gives its tunnel the address that host-local leaves out.
func hasTunnelAtGateway(node *v1.Node, ranges []netip.Prefix) bool {
	tunnel, err := netip.ParseAddr(node.Annotations[calicoTunnelAnnotation])
	return err == nil && slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Addr().Next() == tunnel })
}

func networkReason(node *v1.Node) string {
	_, condition := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	return ptr.Deref(condition, v1.NodeCondition{}).Reason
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
	text, found := node.Annotations[ovnAnnotation]
	if !found {
		return nil
	}
	var several struct{ Default []string }
	if json.Unmarshal([]byte(text), &several) == nil {
		return parse(several.Default)
	}
	var single struct{ Default string }
	_ = json.Unmarshal([]byte(text), &single) // A malformed annotation gives no range.
	return parse([]string{single.Default})
}

func nodeRanges(node *v1.Node) (source, []netip.Prefix) {
	for _, key := range []string{kubeRouterAnnotation + "s", kubeRouterAnnotation} {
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

// ciliumNode is the part of a CiliumNode's spec that the rule reads.
type ciliumNode struct {
	IPAM struct {
		PodCIDRs []string `json:"podCIDRs"`
	} `json:"ipam"`
	Ingress struct {
		IPv4 string `json:"ipv4,omitempty"`
		IPv6 string `json:"ipv6,omitempty"`
	} `json:"ingress,omitzero"`
}

// ciliumNotLoaded stands for a CiliumNode that may exist, and has not been read yet.
var ciliumNotLoaded = &ciliumNode{}

// ranges follows Cilium, which allocates from the first range of each family. A nil node has none.
func (n *ciliumNode) ranges() []netip.Prefix {
	if n == nil {
		return nil
	}
	var first []netip.Prefix
	for _, prefix := range parse(n.IPAM.PodCIDRs) {
		sameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == prefix.Addr().Is4() }
		if !slices.ContainsFunc(first, sameFamily) {
			first = append(first, prefix)
		}
	}
	return first
}

func (n *ciliumNode) reserves() reservedByCNI {
	reserved := ciliumReserves
	if n.Ingress.IPv4 != "" {
		reserved.ipv4++
	}
	if n.Ingress.IPv6 != "" {
		reserved.ipv6++
	}
	return reserved
}

// ciliumView is what is known of the CiliumNodes at one moment.
type ciliumView struct {
	nodes      map[string]*ciliumNode
	incomplete bool
}

// of returns a node's CiliumNode, ciliumNotLoaded, or nil if it has none.
func (v ciliumView) of(name string) *ciliumNode {
	node := v.nodes[name]
	if node == nil && v.incomplete {
		return ciliumNotLoaded
	}
	return node
}

func (pl *podCIDR) ciliumView() ciliumView {
	if pl.cilium == nil {
		return ciliumView{}
	}
	// The feed logs its errors. Without the right to read them, no wait would bring the ranges.
	nodes, err := pl.cilium.Current()
	return ciliumView{nodes, err != nil && !errors.Is(err, feed.ErrForbidden)}
}

var ciliumSource = feed.Source{
	Kind: &kube.Kind{
		Example: &kube.CiliumNode{}, APIVersion: "cilium.io/v2", Name: "CiliumNode", Resource: "ciliumnodes",
		Loss: "Cilium's nodes seem to have no limit on addresses",
	},
	// With only its name and ranges, a CiliumNode whose status changes stays equal.
	Decode: func(data json.RawMessage) kube.Object {
		var node kube.CiliumNode
		_ = json.Unmarshal(data, &node) // Only its metadata is decoded, and the server has checked that.
		node.ObjectMeta = metav1.ObjectMeta{Name: node.Name}
		redactCiliumNode(&node)
		return &node
	},
}

// parseCiliumNode gives no ranges for a spec that can't be read.
func parseCiliumNode(stored *kube.CiliumNode) *ciliumNode {
	var node ciliumNode
	if json.Unmarshal(stored.Spec, &node) != nil {
		return &ciliumNode{}
	}
	return &node
}

func redactCiliumNode(node *kube.CiliumNode) {
	node.Spec, _ = json.Marshal(parseCiliumNode(node)) // The type always encodes.
	node.Status = nil
}
