package podcidr

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestExhaustionIn(t *testing.T) {
	const prefix = `Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox "5f2c": `
	for message, want := range map[string]string{
		`plugin type="flannel" failed (add): failed to allocate for range 0: no IP addresses available in range set: 10.42.2.1-10.42.2.254`: "host-local",
		`failed to request IPv4 addresses: Assigned 0 out of 1 requested IPv4 addresses; No IPs available in pools: [10.0.0.0/24]`:          "Calico",
		`failed to request 1 IPv4 addresses. IPAM allocated only 0`:                                                                         "Calico",
		`cannot allocate new block due to per host block limit`:                                                                             "Calico",
		`unable to allocate IP via local cilium agent: [POST /ipam][502] postIpamFailure  range is full`:                                    "Cilium",
		`postIpamFailure "all pod CIDR ranges are exhausted"`:                                                                               "Cilium",
		`no IPs currently available on the node, allocation will be retried once Cilium Operator allocates more IPs`:                        "Cilium",
		`plugin type="aws-cni" name="aws-cni" failed (add): add cmd: failed to assign an IP address to container`:                           "the AWS VPC CNI",
		`not enough IPs available, waiting on Azure CNS to allocate more`:                                                                   "Azure CNI",
		`Failed to allocate address: No available addresses`:                                                                                "Azure CNI",
		`Failed to allocate pool: no available address pools`:                                                                               "Azure CNI",
		`Could not allocate IP in range: ip: 10.0.0.1 / - 10.0.0.6`:                                                                         "Whereabouts",

		`open /run/flannel/subnet.env: no such file or directory`:                            "",
		`requested IP address 10.0.0.5 is not available in range set 10.0.0.1-10.0.0.254`:    "",
		`unable to allocate IP via local cilium agent: Post "http://localhost/v1/ipam": EOF`: "",
		`add cmd: Error received from AddNetwork gRPC call: connection refused`:              "",
	} {
		event := &v1.Event{Reason: reasonNoSandbox, InvolvedObject: v1.ObjectReference{Kind: "Pod"}, Message: prefix + message}
		for _, form := range []string{"whole", "trimmed"} {
			got := ""
			if found, ok := exhaustionIn(event); ok {
				got = found.name
			}
			if got != want {
				t.Errorf("%q, %s: got %q, want %q", message, form, got, want)
			}
			trimEvent(event)
		}
	}
}
