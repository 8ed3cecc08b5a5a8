package podcidr

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kube"
)

// allocator is the part of a CNI that hands out addresses.
type allocator struct {
	name string
	// phrases come from its errors for having no address to give, in present and past releases.
	phrases []string
	// advice says how to get addresses back.
	advice string
}

// allocators is searched in order: Calico's message can also hold one of Azure's phrases.
var allocators = []*allocator{{
	// containernetworking/plugins, plugins/ipam/host-local/backend/allocator
	name: "host-local", phrases: []string{"no IP addresses available"},
	advice: "To clear a leak, look in /var/lib/cni/networks/ on the node, where each lease is a file named after its address, " +
		"and delete those that no pod has",
}, {
	// projectcalico/calico, libcalico-go/lib/ipam and cni-plugin/pkg/ipamplugin
	name: "Calico", phrases: []string{"Assigned 0 out of 1 requested", "No IPs available in pools", "IPAM allocated only 0", "per host block limit"},
	advice: "To clear a leak, run calicoctl ipam check and release what it finds. If nothing has leaked, add an IPPool",
}, {
	// cilium/cilium, pkg/ipam
	name: "Cilium", phrases: []string{"range is full", "CIDR ranges are exhausted", "no IPs currently available", "No more IPs available"},
	advice: "To find a leak, run cilium-dbg status --all-addresses in the node's agent, and to clear it restart that agent. " +
		"If nothing has leaked, enlarge the pool or subnet",
}, {
	// aws/amazon-vpc-cni-k8s, cmd/routed-eni-cni-plugin
	name: "the AWS VPC CNI", phrases: []string{"failed to assign an IP address to container", "no available IP/Prefix addresses"},
	advice: "Check the subnet's free addresses and the instance's limit on network interfaces. " +
		"/var/log/aws-routed-eni/ipamd.log on the node tells those from a leak, which replacing the node clears",
}, {
	// Azure/azure-container-networking, cns/restserver and ipam
	name: "Azure CNI", phrases: []string{"not enough IPs available", "no IPs available", "no more free IPs", "No available address"},
	advice: "Check the subnet's free addresses. If it has some, the node has a leak, which reimaging it clears",
}, {
	// k8snetworkplumbingwg/whereabouts, pkg/allocate
	name: "Whereabouts", phrases: []string{"Could not allocate IP in range"},
	advice: "To clear a leak, run Whereabouts' reconciler. If nothing has leaked, enlarge the range",
}}

const reasonNoSandbox = "FailedCreatePodSandBox"

// exhaustion is an allocator's report that it has no address.
type exhaustion struct {
	*allocator
	phrase string
	// at is when it was last reported.
	at time.Time
}

// exhaustionIn returns what an event reports, if it says that a pod could get no address.
func exhaustionIn(event *v1.Event) (exhaustion, bool) {
	if event.Reason != reasonNoSandbox || event.InvolvedObject.Kind != "Pod" {
		return exhaustion{}, false
	}
	message := strings.ToLower(event.Message)
	for _, a := range allocators {
		for _, phrase := range a.phrases {
			if strings.Contains(message, strings.ToLower(phrase)) {
				return exhaustion{a, phrase, kube.LastSeen(event)}, true
			}
		}
	}
	return exhaustion{}, false
}

// trimEvent keeps only what the rule reads of a sandbox event, whose message can quote anything.
func trimEvent(event *v1.Event) {
	if event.Reason != reasonNoSandbox {
		return
	}
	found, _ := exhaustionIn(event)
	about := event.InvolvedObject
	*event = v1.Event{
		TypeMeta:       event.TypeMeta,
		ObjectMeta:     metav1.ObjectMeta{Namespace: event.Namespace, Name: event.Name, UID: event.UID, ResourceVersion: event.ResourceVersion},
		InvolvedObject: v1.ObjectReference{Kind: about.Kind, Namespace: about.Namespace, Name: about.Name, UID: about.UID},
		Type:           event.Type, Reason: event.Reason, Message: found.phrase, LastTimestamp: metav1.NewTime(found.at),
	}
}
