package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

var fullNodes = &plugin.Gauge{Name: "berth_nodes_out_of_pod_ips", Help: "Nodes with no pod IP left."}

// accountNow is a node's figures outside a scheduling cycle.
func (pl *podCIDR) accountNow(ctx context.Context, info fwk.NodeInfo) account {
	return accountOf(pl.planNow(ctx, info.Node()), info, info)
}

func (p plan) cidrs() []string {
	var cidrs []string
	for _, prefix := range p.ranges {
		cidrs = append(cidrs, prefix.String())
	}
	return cidrs
}

// origin says where a node's number of addresses comes from.
func (p plan) origin() string {
	switch {
	case p.source == sourceAnnotation:
		return "by annotation " + overrideAnnotation
	case len(p.ranges) == 0:
		return fmt.Sprintf("%s has no range for it yet", p.source)
	default:
		return fmt.Sprintf("%s, %s", strings.Join(p.cidrs(), " and "), p.source)
	}
}

func (pl *podCIDR) Explain(_ context.Context, _ plugin.Cluster, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil
	}
	switch reason, a := pl.check(s, info); reason {
	case reasonAnnotation:
		return []plugin.Refusal{plugin.MalformedAnnotation(reason, info.Node(), overrideAnnotation, a.malformed)}
	case reasonFull:
		return []plugin.Refusal{{
			Reason: reason, Text: fmt.Sprintf("pod IPs: %d in use of %d (%s)", a.held, a.addresses, a.origin()),
			Topic: "addresses", Temporary: a.addresses > 0 || (len(a.ranges) == 0 && a.source != sourceAnnotation),
		}}
	}
	return nil
}

// LacksAddress refuses a pod whose node's addresses have gone to other pods, or will first.
func (pl *podCIDR) LacksAddress(ctx context.Context, pod *v1.Pod, info fwk.NodeInfo) *plugin.Refusal {
	if !holdsAddress(pod) || hasAddress(pod) {
		return nil
	}
	ahead := 0
	for _, resident := range info.GetPods() {
		other := resident.GetPod()
		earlier := cmp.Or(placedAt(other).Compare(placedAt(pod)), cmp.Compare(other.Name, pod.Name)) < 0
		if holdsAddress(other) && (hasAddress(other) || earlier) {
			ahead++
		}
	}
	a := pl.accountNow(ctx, info)
	if !a.limited() || a.malformed != nil || ahead < a.addresses {
		return nil
	}
	return &plugin.Refusal{Reason: reasonFull, Temporary: a.addresses > 0,
		Text: fmt.Sprintf("%s has %s (%s) for %s", info.Node().Name, text.Count(a.addresses, "pod IP"), a.origin(), text.Count(a.held, "pod"))}
}

func placedAt(pod *v1.Pod) time.Time {
	if _, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); scheduled != nil {
		return scheduled.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

func hasAddress(pod *v1.Pod) bool {
	return pod.Status.PodIP != "" || pod.Status.Phase == v1.PodRunning
}

func (pl *podCIDR) ReadNode(ctx context.Context, info fwk.NodeInfo) plugin.Reading {
	a := pl.accountNow(ctx, info)
	usage := plugin.Usage{Used: int64(a.held), Total: int64(a.addresses), Unlimited: !a.limited(), Source: string(a.source), Ranges: a.cidrs()}
	if a.disproved {
		usage.Source = "unknown" // Its pods' addresses show that it is not the one presumed.
	}
	return plugin.Reading{Usage: map[v1.ResourceName]plugin.Usage{plugin.ResourcePodIPs: usage}, Err: a.malformed, Samples: []plugin.Sample{fullNodes.OneIf(a.full())}}
}

// ReadCluster gives the gauge a value in a cluster with no nodes.
func (*podCIDR) ReadCluster(context.Context) []plugin.Sample {
	return []plugin.Sample{fullNodes.Sample(0)}
}
