package explain

import (
	"fmt"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
)

func (t *podDiagnosis) ports(info fwk.NodeInfo) []Reason {
	var reasons []Reason
	for _, port := range schedutil.GetHostPorts(t.pod) {
		for _, resident := range info.GetPods() {
			held := fwk.HostPortInfo{}
			for _, theirs := range schedutil.GetHostPorts(resident.GetPod()) {
				held.Add(theirs.HostIP, string(theirs.Protocol), theirs.HostPort)
			}
			if !held.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort) {
				continue
			}
			topic := fmt.Sprintf("host port %d/%s", port.HostPort, port.Protocol)
			holder := resident.GetPod()
			reason := Reason{Text: fmt.Sprintf("%s is taken by %s", topic, cluster.NameOf(holder)), topic: topic, Temporary: !t.stays(holder), bySibling: t.isSibling(holder)}
			if reason.bySibling {
				reason.Text += ", of the same workload"
			}
			switch {
			case isServiceLB(t.pod) && !reason.bySibling:
				reason.advice = fmt.Sprintf("k3s makes this pod to hold port %d for a LoadBalancer Service, and a node's port can serve only one. "+
					"Give the Service another port, or send its traffic through an Ingress.", port.HostPort)
			case !t.pod.Spec.HostNetwork && !t.servesOnHostPort():
				reason.remedies = remediesOf(dropHostPort(port.HostPort))
			}
			reasons = append(reasons, reason)
			break
		}
	}
	return reasons
}

func isServiceLB(pod *v1.Pod) bool {
	_, labelled := pod.Labels["svccontroller.k3s.cattle.io/svcname"]
	return rules.DaemonSetRef(pod) != nil && (labelled || strings.HasPrefix(pod.Name, "svclb-"))
}

var loadBalancerName = regexp.MustCompile(`ingress|gateway|traefik|haproxy|envoy|balancer|(^|-)lb(-|$)`)

// servesOnHostPort reports whether the port is what the pod is there for, as with a load balancer or a node's agent.
func (t *podDiagnosis) servesOnHostPort() bool {
	return rules.DaemonSetRef(t.pod) != nil || loadBalancerName.MatchString(t.owner.GetName()+"-"+t.pod.Labels["app.kubernetes.io/name"])
}

func dropHostPort(number int32) plugin.Remedy {
	return plugin.Remedy{
		Kind: DropHostPort, Subject: fmt.Sprint(number), Cost: plugin.CostPolicy, Summary: fmt.Sprintf("drop hostPort %d", number),
		Caution: "clients must then reach the pod through a Service",
		EditPod: func(p *v1.PodTemplateSpec) {
			for container := range podutil.ContainerIter(&p.Spec, podutil.InitContainers|podutil.Containers) {
				for i := range container.Ports {
					if port := &container.Ports[i]; port.HostPort == number {
						port.HostPort, port.HostIP = 0, ""
					}
				}
			}
		},
	}
}
