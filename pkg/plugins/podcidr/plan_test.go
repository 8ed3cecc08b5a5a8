package podcidr

import (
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
		if got := (&args{IPAM: ipamAuto}).plan(nodeWith(cidr), nil).addresses; got != want {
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
	for _, tc := range []struct {
		name          string
		policy        args
		node          []string
		cilium        *ciliumNode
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
			got := tc.policy.plan(node, tc.cilium)
			if got.source != tc.wantSource || got.addresses != tc.wantAddresses || (got.malformed != nil) != tc.wantMalformed {
				t.Errorf("got %+v, want %d from %s, malformed %v", got, tc.wantAddresses, tc.wantSource, tc.wantMalformed)
			}
		})
	}
}

func TestDisprovedBy(t *testing.T) {
	at := func(phase v1.PodPhase, ips ...string) *v1.Pod {
		pod := &v1.Pod{Status: v1.PodStatus{Phase: phase}}
		for _, ip := range ips {
			pod.Status.PodIPs = append(pod.Status.PodIPs, v1.PodIP{IP: ip})
		}
		return pod
	}
	onHost := at(v1.PodRunning, "192.0.2.1")
	onHost.Spec.HostNetwork = true
	ipv4, dual := nodeWith("10.0.0.1/30"), nodeWith("10.0.0.0/30", "fd00::/64")
	for _, tc := range []struct {
		name string
		ipam ipam
		node *v1.Node
		pod  *v1.Pod
		want bool
	}{
		{"inside", ipamAuto, ipv4, at(v1.PodRunning, "10.0.0.2"), false},
		{"outside", ipamAuto, ipv4, at(v1.PodRunning, "192.0.2.1"), true},
		{"no address yet", ipamAuto, ipv4, at(v1.PodPending), false},
		{"finished", ipamAuto, ipv4, at(v1.PodSucceeded, "192.0.2.1"), false},
		{"on the host's network", ipamAuto, ipv4, onHost, false},
		{"a family with no range", ipamAuto, ipv4, at(v1.PodRunning, "10.0.0.2", "fd01::2"), false},
		{"the second family outside", ipamAuto, dual, at(v1.PodRunning, "10.0.0.2", "fd01::2"), true},
		{"a trusted range", ipamHostLocal, ipv4, at(v1.PodRunning, "192.0.2.1"), false},
	} {
		if got := (&args{IPAM: tc.ipam}).plan(tc.node, nil).disprovedBy(tc.pod); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}
