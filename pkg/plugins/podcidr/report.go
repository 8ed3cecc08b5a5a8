package podcidr

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

var (
	fullNodes    = &plugin.Gauge{Name: "berth_nodes_out_of_pod_ips", Help: "Nodes with no pod IP left."}
	leakingNodes = &plugin.Gauge{Name: "berth_nodes_cni_out_of_pod_ips", Help: "Nodes whose CNI says that it has no pod IP left, though the count leaves some."}
)

const (
	noRangeText   = "no pod range (spec.podCIDR), though the nodes that run Flannel have one. Flannel can't start without it, so no pod gets an IP there"
	noRangeAdvice = "The cluster's range has probably run out, which the node's CIDRNotAvailable events would confirm. " +
		"Widen --cluster-cidr on kube-controller-manager and Network in Flannel's config, and cordon the node until then"
)

// accountNow is a node's figures outside a scheduling cycle.
func (pl *podCIDR) accountNow(info fwk.NodeInfo) account {
	return pl.accountOf(pl.plansNow(info.Node()), info, info)
}

func (p plan) cidrs() []string { return text.Map(p.ranges, netip.Prefix.String) }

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

// report returns what the CNI said of the stuck pod that is first by name.
func (s stuckPods) report() exhaustion {
	return s[slices.MinFunc(slices.Collect(maps.Keys(s)), func(a, b podRef) int { return cmp.Compare(a.String(), b.String()) })]
}

// shortageText words an account that is shortOfCount.
func (a account) shortageText() string {
	report := a.stuck.report()
	said := fmt.Sprintf("%s says %q", report.name, report.phrase)
	if !a.limited() {
		return said + ", so its pool or subnet is used up, or has leaked"
	}
	return fmt.Sprintf("%s with only %d of %d in use, so the rest have probably leaked", said, a.assigned, a.capacity)
}

// lacksRange reports whether the node seems to be one that Flannel gave up on, before it could leave its marks.
func (pl *podCIDR) lacksRange(a account, info fwk.NodeInfo) bool {
	return pl.args.IPAM == ipamAuto && a.source == sourceNone && pl.flannelNodes.Load() > 0 &&
		!slices.ContainsFunc(info.GetPods(), func(pod fwk.PodInfo) bool { return holdsAddress(pod.GetPod()) && a.hasAddress(pod.GetPod()) })
}

func (pl *podCIDR) Explain(_ context.Context, _ plugin.Cluster, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil
	}
	switch reason, a := pl.check(s, info); reason {
	case reasonAnnotation:
		return []plugin.Refusal{plugin.MalformedAnnotation(reason, info.Node(), overrideAnnotation, a.malformed)}
	case reasonCNI:
		return []plugin.Refusal{{
			Reason: reason, Text: "has no pod IP left: " + a.shortageText(), Topic: a.stuck.report().name, Advice: a.stuck.report().advice + ".",
		}}
	case reasonFull:
		origin := a.origin()
		if reserved := a.capacity - a.addresses; reserved > 0 {
			origin += fmt.Sprintf(", less %d for Berth's reserved arg", reserved)
		}
		return []plugin.Refusal{{
			Reason: reason, Text: fmt.Sprintf("pod IPs: %d in use of %d (%s)", a.held, a.addresses, origin),
			Topic: "addresses", Temporary: a.addresses > 0 || (len(a.ranges) == 0 && a.source != sourceAnnotation),
		}}
	}
	return nil
}

// WhyNoStart refuses a pod whose node has no addresses, or has given them to other pods, or will first.
func (pl *podCIDR) WhyNoStart(_ context.Context, pod *v1.Pod, info fwk.NodeInfo) *plugin.Refusal {
	if !holdsAddress(pod) || hasIP(pod) {
		return nil
	}
	a, name := pl.accountNow(info), info.Node().Name
	switch {
	case a.hasAddress(pod), a.malformed != nil:
		return nil
	case a.shortOfCount():
		return &plugin.Refusal{Reason: reasonCNI, Text: "on " + name + ", " + a.shortageText(), Advice: a.stuck.report().advice + "."}
	case pl.lacksRange(a, info):
		return &plugin.Refusal{Reason: reasonFull, Text: name + " has " + noRangeText, Advice: noRangeAdvice + "."}
	case !a.limited() || a.ahead(pod, info) < a.addresses:
		return nil
	}
	return &plugin.Refusal{Reason: reasonFull, Temporary: a.addresses > 0,
		Text: fmt.Sprintf("%s has %s (%s) for %s", name, text.Count(a.addresses, "pod IP"), a.origin(), text.Count(a.held, "pod"))}
}

// ahead counts the pods that have one of the node's addresses, or will get one before this pod does.
func (a account) ahead(pod *v1.Pod, info fwk.NodeInfo) int {
	ahead := 0
	for _, resident := range info.GetPods() {
		other := resident.GetPod()
		earlier := cmp.Or(placedAt(other).Compare(placedAt(pod)), cmp.Compare(other.Name, pod.Name)) < 0
		if holdsAddress(other) && (a.hasAddress(other) || earlier) {
			ahead++
		}
	}
	return ahead
}

func placedAt(pod *v1.Pod) time.Time {
	if _, scheduled := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); scheduled != nil {
		return scheduled.LastTransitionTime.Time
	}
	return pod.CreationTimestamp.Time
}

func (pl *podCIDR) ReadNode(_ context.Context, info fwk.NodeInfo) plugin.Reading {
	a := pl.accountNow(info)
	usage := plugin.Usage{Used: int64(a.held), Total: int64(a.addresses), Unlimited: !a.limited(), Exhausted: a.full(), Source: string(a.source), Ranges: a.cidrs()}
	reading := plugin.Reading{
		Usage: map[v1.ResourceName]plugin.Usage{plugin.ResourcePodIPs: usage}, Err: a.malformed,
		Samples: []plugin.Sample{fullNodes.OneIf(a.full()), leakingNodes.OneIf(a.shortOfCount())},
	}
	if a.shortOfCount() {
		reading.Holds = []string{"has no pod IP left: " + a.shortageText() + ". " + a.stuck.report().advice}
	}
	return reading
}

// ReadCluster gives the gauges a value in a cluster with no nodes.
func (*podCIDR) ReadCluster(context.Context) plugin.ClusterReading {
	return plugin.ClusterReading{Samples: []plugin.Sample{fullNodes.Sample(0), leakingNodes.Sample(0)}}
}

func (pl *podCIDR) Audit(_ context.Context, cluster plugin.Cluster) []plugin.Finding {
	var findings []plugin.Finding
	var rangeless []kube.Object
	for _, info := range cluster.Nodes() {
		switch a, node := pl.accountNow(info), info.Node(); {
		case a.malformed != nil:
			findings = append(findings, plugin.MalformedAnnotationFinding(plugin.StrandsPods, node, overrideAnnotation, a.malformed))
		case a.shortOfCount():
			findings = append(findings, plugin.Finding{
				Check: "CNIOutOfAddresses", Severity: plugin.StrandsPods, Objects: []kube.Object{node}, Fix: a.stuck.report().advice,
				Text:     fmt.Sprintf("%s has no pod IP for %s: %s", node.Name, text.List(a.stuck.names()), a.shortageText()),
				Cautions: []string{"Berth sends no pod there until these have IPs, but other schedulers do, so cordon the node meanwhile"},
			})
		case pl.lacksRange(a, info):
			rangeless = append(rangeless, node)
		}
	}
	if len(rangeless) > 0 {
		findings = append(findings, plugin.Finding{
			Check: "NoPodRange", Severity: plugin.StrandsPods, Objects: rangeless,
			Text: text.List(kube.Names(rangeless)) + ": " + noRangeText, Fix: noRangeAdvice,
		})
	}
	return append(findings, pl.auditMaxPods(cluster)...)
}

// auditMaxPods gives one finding for all nodes with the same figures, since they share a kubelet config.
func (pl *podCIDR) auditMaxPods(cluster plugin.Cluster) []plugin.Finding {
	type figures struct{ maxPods, addresses int }
	var findings []plugin.Finding
	accounts := map[fwk.NodeInfo]account{}
	exposed := slices.DeleteFunc(cluster.Nodes(), func(info fwk.NodeInfo) bool {
		a := pl.accountNow(info)
		accounts[info] = a
		return a.malformed != nil || !a.limited() || info.GetAllocatable().GetAllowedPodNumber() <= a.addresses
	})
	figuresOf := func(info fwk.NodeInfo) figures {
		return figures{info.GetAllocatable().GetAllowedPodNumber(), accounts[info].addresses}
	}
	for _, alike := range text.GroupBy(exposed, figuresOf) {
		f, nodes := figuresOf(alike[0]), text.Map(alike, func(info fwk.NodeInfo) kube.Object { return info.Node() })
		finding := plugin.Finding{
			Check: "MaxPodsAboveAddresses", Severity: plugin.StrandsPods, Objects: nodes, OtherSchedulers: true,
			Text: fmt.Sprintf("%s: maxPods is %d, with only %s (%s), so other schedulers can send pods that hang in ContainerCreating",
				text.List(kube.Names(nodes)), f.maxPods, text.Count(f.addresses, "pod IP"), accounts[alike[0]].origin()),
			Fix:      fmt.Sprintf("Register the node again with a larger range, or set maxPods: %d in the kubelet's config and restart it", f.addresses),
			Cautions: []string{"maxPods counts hostNetwork pods too, so add one for each that the node runs"},
		}
		if f.addresses == 0 {
			// To a kubelet, a maxPods of 0 means the default.
			finding.Fix, finding.Cautions = "Give the node a range with addresses in it, and cordon it until then", nil
		}
		findings = append(findings, finding)
	}
	return findings
}

func (s stuckPods) names() []string {
	return slices.Sorted(slices.Values(text.Map(slices.Collect(maps.Keys(s)), podRef.String)))
}
