package podcidr

import (
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func nodeWith(cidrs ...string) *v1.Node {
	return &v1.Node{Spec: v1.NodeSpec{PodCIDRs: cidrs}}
}

func ciliumWith(cidrs ...string) *ciliumNode {
	node := &ciliumNode{}
	node.IPAM.PodCIDRs = cidrs
	return node
}

func TestHostLocalSizes(t *testing.T) {
	for cidr, want := range map[string]int{
		"10.0.0.0/32": 0, "10.0.0.0/31": 0, "10.0.0.0/30": 1, "10.0.0.0/29": 5, "10.0.0.0/27": 29, "10.0.0.0/24": 253,
		"10.0.0.77/24": 253, "0.0.0.0/0": unlimited,
		"fd00::/128": 0, "fd00::/127": 0, "fd00::/126": 2, "fd00::/120": 254, "fd00::/65": unlimited, "fd00::/64": unlimited,
	} {
		if got := (&args{IPAM: ipamAuto}).plans(nodeWith(cidr), nil).choose(evidence{}).addresses; got != want {
			t.Errorf("%s has %d addresses, want %d", cidr, got, want)
		}
	}
}

func TestPlan(t *testing.T) {
	const slash29 = `spec: {podCIDRs: [10.0.0.0/29]}`
	up := func(reason string) string {
		return `status: {conditions: [{type: NetworkUnavailable, status: "False", reason: ` + reason + `}]}`
	}
	annotated := func(annotations string) string { return `metadata: {annotations: {` + annotations + `}}` }
	flannel, tunnel := annotated(`flannel.alpha.coreos.com/backend-type: vxlan`), annotated(`projectcalico.org/IPv4IPIPTunnelAddr: 10.0.0.1`)
	slash28, ingress := ciliumWith("10.2.0.0/28"), ciliumWith("10.2.0.0/28")
	ingress.Ingress.IPv4 = "10.2.0.3"
	for _, tc := range []struct {
		name          string
		policy        args
		node          []string
		cilium        *ciliumNode
		ips           []string
		wantSource    source
		wantAddresses int
		wantMalformed bool
	}{
		{name: "no range", wantSource: sourceNone, wantAddresses: unlimited},
		{name: "only the old field", node: []string{`spec: {podCIDR: 10.0.0.0/30}`}, wantSource: sourceHostLocal, wantAddresses: 1},
		{name: "the smaller family", node: []string{`spec: {podCIDRs: [10.0.0.0/24, "fd00::/126"]}`}, wantSource: sourceHostLocal, wantAddresses: 2},
		{name: "reserved", policy: args{Reserved: 2}, node: []string{slash29}, wantSource: sourceHostLocal, wantAddresses: 3},
		{name: "more reserved than there are", policy: args{Reserved: 9}, node: []string{slash29}, wantSource: sourceHostLocal},
		{name: "reserved with no limit", policy: args{Reserved: 9}, wantSource: sourceNone, wantAddresses: unlimited},

		{name: "override beats detection", policy: args{Reserved: 2}, node: []string{annotated(`berth.dev/pod-ips: "12"`), up("CalicoIsUp")}, wantSource: sourceAnnotation, wantAddresses: 10},
		{name: "override of zero", node: []string{annotated(`berth.dev/pod-ips: "0"`)}, wantSource: sourceAnnotation},
		{name: "negative override", node: []string{annotated(`berth.dev/pod-ips: "-1"`)}, wantSource: sourceAnnotation, wantMalformed: true},
		{name: "empty override", node: []string{annotated(`berth.dev/pod-ips: ""`)}, wantSource: sourceAnnotation, wantMalformed: true},

		{name: "OVN list", node: []string{annotated(`k8s.ovn.org/node-subnets: '{"default":["10.1.0.0/24","fd00::/125"]}'`), slash29}, wantSource: sourceOVN, wantAddresses: 5},
		{name: "OVN string", node: []string{annotated(`k8s.ovn.org/node-subnets: '{"default":"10.1.0.0/29"}'`)}, wantSource: sourceOVN, wantAddresses: 4},
		{name: "OVN unreadable", node: []string{annotated(`k8s.ovn.org/node-subnets: '{'`), slash29}, wantSource: sourceHostLocal, wantAddresses: 5},
		{name: "Cilium's range", node: []string{slash29}, cilium: ciliumWith("10.2.0.0/28", "10.3.0.0/30"), wantSource: sourceCilium, wantAddresses: 12},
		{name: "CiliumNode with no range", node: []string{slash29}, cilium: &ciliumNode{}, wantSource: sourceCilium, wantAddresses: unlimited},
		{name: "Cilium with no object", node: []string{slash29, up("CiliumIsUp")}, wantSource: sourceCilium, wantAddresses: unlimited},
		{name: "Canal", node: []string{slash29, up("CalicoIsUp"), annotated(`flannel.alpha.coreos.com/backend-type: vxlan`)}, wantSource: sourceFlannel, wantAddresses: 5},
		{name: "Flannel with no range yet", node: []string{up("FlannelIsUp")}, wantSource: sourceFlannel},
		{name: "Calico", node: []string{slash29, annotated(`projectcalico.org/IPv4Address: x`)}, wantSource: sourceCalico, wantAddresses: unlimited},
		{name: "Weave", node: []string{slash29, up("WeaveIsUp")}, wantSource: sourceWeave, wantAddresses: unlimited},
		{name: "Azure", node: []string{slash29, `metadata: {labels: {kubernetes.azure.com/podnetwork-type: overlay}}`}, wantSource: sourceAzure, wantAddresses: unlimited},
		{name: "kube-router", node: []string{slash29, annotated(`kube-router.io/pod-cidr: 10.4.0.0/28`)}, wantSource: sourceKubeRouter, wantAddresses: 13},
		{name: "kube-router dual stack", node: []string{annotated(`kube-router.io/pod-cidrs: "10.4.0.0/28, fd00::/126"`)}, wantSource: sourceKubeRouter, wantAddresses: 2},
		{name: "Cilium's ingress", cilium: ingress, wantSource: sourceCilium, wantAddresses: 11},
		{name: "Cilium before its objects have loaded", node: []string{slash29, up("CiliumIsUp")}, cilium: ciliumNotLoaded, wantSource: sourceCilium},
		{name: "which holds no other node", node: []string{slash29}, cilium: ciliumNotLoaded, wantSource: sourceHostLocal, wantAddresses: 5},
		{name: "Calico on host-local", node: []string{slash29, tunnel, up("CalicoIsUp")}, wantSource: sourceCalico, wantAddresses: 5},
		{name: "Calico's tunnel elsewhere in the range", node: []string{slash29, annotated(`projectcalico.org/IPv4IPIPTunnelAddr: 10.0.0.2`)}, wantSource: sourceCalico, wantAddresses: unlimited},

		{name: "a CiliumNode left behind", node: []string{slash29, up("FlannelIsUp")}, cilium: slash28, wantSource: sourceFlannel, wantAddresses: 5},
		{name: "a cloud's reason names no CNI", node: []string{slash29, up("RouteCreated")}, cilium: slash28, wantSource: sourceCilium, wantAddresses: 12},
		{name: "Cilium chained on a cloud's CNI", cilium: slash28, ips: []string{"192.0.2.1"}, wantSource: sourceUnknown, wantAddresses: unlimited},
		{name: "Cilium chained on Flannel", node: []string{slash29, flannel}, cilium: slash28, ips: []string{"10.0.0.2"}, wantSource: sourceFlannel, wantAddresses: 5},
		{name: "Flannel's marks after a move to Calico", node: []string{slash29, flannel, up("CalicoIsUp")}, ips: []string{"192.0.2.1"}, wantSource: sourceCalico, wantAddresses: unlimited},
		{name: "one pod inside keeps a mark's row", node: []string{slash29, flannel}, ips: []string{"192.0.2.1", "10.0.0.2"}, wantSource: sourceFlannel, wantAddresses: 5},
		{name: "Calico off host-local", node: []string{slash29, tunnel}, ips: []string{"192.0.2.1"}, wantSource: sourceCalico, wantAddresses: unlimited},
		{name: "OVN is not passed over", node: []string{annotated(`k8s.ovn.org/node-subnets: '{"default":"10.1.0.0/29"}'`)}, ips: []string{"192.0.2.1"}, wantSource: sourceOVN, wantAddresses: 4},
		{name: "one pod outside an unmarked range", node: []string{slash29}, ips: []string{"10.0.0.2", "192.0.2.1"}, wantSource: sourceUnknown, wantAddresses: unlimited},
		{name: "a family with no range", node: []string{slash29}, ips: []string{"10.0.0.2", "fd01::2"}, wantSource: sourceHostLocal, wantAddresses: 5},
		{name: "the second family outside", node: []string{`spec: {podCIDRs: [10.0.0.0/29, "fd00::/64"]}`}, ips: []string{"10.0.0.2", "fd01::2"}, wantSource: sourceUnknown, wantAddresses: unlimited},

		{name: "HostLocal ignores pods' IPs", policy: args{IPAM: ipamHostLocal}, node: []string{slash29}, ips: []string{"192.0.2.1"}, wantSource: sourceHostLocal, wantAddresses: 5},
		{name: "HostLocal ignores marks", policy: args{IPAM: ipamHostLocal}, node: []string{slash29, up("CalicoIsUp")}, wantSource: sourceHostLocal, wantAddresses: 5},
		{name: "HostLocal with no range yet", policy: args{IPAM: ipamHostLocal}, wantSource: sourceHostLocal},
		{name: "Disabled", policy: args{IPAM: ipamDisabled}, node: []string{slash29}, wantSource: sourceNone, wantAddresses: unlimited},
		{name: "Disabled keeps overrides", policy: args{IPAM: ipamDisabled}, node: []string{annotated(`berth.dev/pod-ips: "3"`)}, wantSource: sourceAnnotation, wantAddresses: 3},
	} {
		t.Run(tc.name, func(t *testing.T) {
			node := &v1.Node{}
			for _, part := range tc.node {
				if err := yaml.UnmarshalStrict([]byte(part), node); err != nil {
					t.Fatal(err)
				}
			}
			var shown evidence
			for _, ip := range tc.ips {
				shown.live = append(shown.live, netip.MustParseAddr(ip))
			}
			got := tc.policy.plans(node, tc.cilium).choose(shown)
			if got.source != tc.wantSource || got.addresses != tc.wantAddresses || (got.malformed != nil) != tc.wantMalformed {
				t.Errorf("got %+v, want %d from %s, malformed %v", got, tc.wantAddresses, tc.wantSource, tc.wantMalformed)
			}
		})
	}
}

func TestMayAdmitMore(t *testing.T) {
	with := func(key, value string) *v1.Node {
		node := nodeWith("10.0.0.0/29")
		node.Annotations = map[string]string{key: value}
		return node
	}
	for _, tc := range []struct {
		name          string
		before, after *v1.Node
		want          bool
	}{
		{"an unrelated annotation", nodeWith("10.0.0.0/29"), with("note", "x"), false},
		{"a raised override", with(overrideAnnotation, "2"), with(overrideAnnotation, "3"), true},
		{"a lowered override", with(overrideAnnotation, "3"), with(overrideAnnotation, "2"), false},
		{"a mended override of zero", with(overrideAnnotation, "few"), with(overrideAnnotation, "0"), false},
		{"a first range, where there was no limit", nodeWith(), nodeWith("10.0.0.0/29"), false},
		{"another range, which its pods lie outside", nodeWith("10.0.0.0/29"), with(kubeRouterAnnotation, "10.1.0.0/30"), true},
		{"Calico's marks", nodeWith("10.0.0.0/29"), with(calicoPrefix+"IPv4Address", "x"), true},
	} {
		if got := defaultArgs().plans(tc.after, nil).mayAdmitMore(defaultArgs().plans(tc.before, nil)); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}
