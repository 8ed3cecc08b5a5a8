package podcidr

import (
	"encoding/json"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin/feed"
)

// ciliumNode is the part of a CiliumNode's spec that the rule reads.
type ciliumNode struct {
	IPAM struct {
		PodCIDRs []string `json:"podCIDRs"`
	} `json:"ipam"`
}

// ciliumNodes holds them by name.
type ciliumNodes map[string]*ciliumNode

var ciliumSource = feed.Source[*ciliumNode, ciliumNodes]{
	Kind: &kube.Kind{
		Example: &kube.CiliumNode{}, APIVersion: "cilium.io/v2", Name: "CiliumNode", Resource: "ciliumnodes",
		Loss: "Cilium's nodes seem to have no limit on addresses",
	},
	Parse:      func(_ string, spec json.RawMessage) *ciliumNode { return parseCiliumNode(spec) },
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
