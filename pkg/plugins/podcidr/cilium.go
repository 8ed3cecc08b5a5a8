package podcidr

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"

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

// ciliumNodes holds them by name.
type ciliumNodes map[string]*ciliumNode

// ciliumView is what is known of the CiliumNodes at one moment.
type ciliumView struct {
	nodes      ciliumNodes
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

func (pl *podCIDR) ciliumView(ctx context.Context) ciliumView {
	if pl.cilium == nil {
		return ciliumView{}
	}
	// The feed logs its errors. Without the right to read them, no wait would bring the ranges.
	nodes, err := pl.cilium.Current(ctx)
	return ciliumView{nodes, err != nil && !errors.Is(err, feed.ErrForbidden)}
}

var ciliumSource = feed.Source[*ciliumNode, ciliumNodes]{
	Kind: &kube.Kind{
		Example: &kube.CiliumNode{}, APIVersion: "cilium.io/v2", Name: "CiliumNode", Resource: "ciliumnodes",
		Loss: "Cilium's nodes seem to have no limit on addresses",
	},
	Parse:      func(stored *feed.Object) *ciliumNode { return parseCiliumNode(stored.Spec) },
	FromObject: func(object kube.Object) *ciliumNode { return parseCiliumNode(object.(*kube.CiliumNode).Spec) },
	Collect:    func(byName map[string]*ciliumNode) ciliumNodes { return byName },
}

// parseCiliumNode gives no ranges for a spec that can't be read.
func parseCiliumNode(spec json.RawMessage) *ciliumNode {
	var node ciliumNode
	if json.Unmarshal(spec, &node) != nil {
		return &ciliumNode{}
	}
	return &node
}

func redactCiliumNode(node *kube.CiliumNode) {
	node.Spec, _ = json.Marshal(parseCiliumNode(node.Spec)) // The type always encodes.
	node.Status = nil
}
