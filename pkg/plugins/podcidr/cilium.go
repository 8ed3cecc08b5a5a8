package podcidr

import (
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/feed"
)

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
