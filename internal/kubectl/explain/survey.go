package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/plugin"
)

// Reason is one thing in a pod's way.
type Reason struct {
	// Rule is the name of the plugin that refuses.
	Rule string `json:"rule"`
	Text string `json:"text"`
	// Temporary is set for what can pass with nothing reconfigured, such as a node being full.
	Temporary bool `json:"temporary"`

	// topic is equal on nodes that refuse for the same cause, whatever their figures. By default it is Text.
	topic string
	// shortfall is the share of the pod's need that the node lacks.
	shortfall float64
	// duplicate is set if another of the node's reasons has the same cause.
	duplicate bool
	// bySibling is set if the pod is kept out by others of its own workload.
	bySibling bool
	// outgoing is set if it would pass once those pods had been made again like this one.
	outgoing bool
	// aside is set for what an advisor adds. It refuses nothing.
	aside bool
	// advice is what to look into, where no change can be proved.
	advice string
	// remedies returns steps, each of which may remove the reason. It can be nil.
	remedies func() []plugin.Remedy
}

// NodeGroup is nodes of one role and pool that refuse a pod for the same reasons, or for none.
type NodeGroup struct {
	// Names starts with the node that comes closest, whose figures Reasons gives.
	Names        []string `json:"names"`
	ControlPlane bool     `json:"controlPlane,omitempty"`
	Pools        []string `json:"pools,omitempty"`
	Reasons      []Reason `json:"reasons,omitempty"`
	// Varies is set if the other nodes' figures differ from the first's.
	Varies bool `json:"varies,omitempty"`
}

// attempt is one pod before the plugins, in the cluster as it stands.
type attempt struct {
	*Explainer
	pod       *v1.Pod
	owner     cluster.Object
	diagnosis *offline.Diagnosis
	// brief is set where only the remedies are wanted. It spares a pass over every pod for the words.
	brief bool

	// These hold what is the same for many nodes, and is worked out for the first.
	slipsOnce                  func() []Reason
	occupied                   map[string]map[string]occupancy
	shunning                   map[topologyDomain][]*v1.Pod
	affinityCause, spreadCause *Reason
	exclusiveClaims            []Reason
}

func (e *Explainer) try(pod *v1.Pod) *attempt {
	t := &attempt{Explainer: e, pod: pod, owner: workload.Owner(e.State, pod), diagnosis: e.Diagnose(pod), occupied: map[string]map[string]occupancy{}}
	t.slipsOnce = sync.OnceValue(t.slips)
	return t
}

func (t *attempt) on(info fwk.NodeInfo) NodeGroup {
	node := info.Node()
	return NodeGroup{Names: []string{node.Name}, ControlPlane: t.ControlPlane.Has(node), Pools: t.Pools.PoolsOf(node).Names(), Reasons: t.reasons(info)}
}

// survey returns the groups of nodes for pods that are alike, closest first.
func (e *Explainer) survey(pods []*v1.Pod) []NodeGroup {
	var each []NodeGroup
	if workload.DaemonNode(pods[0]) == "" {
		t := e.try(pods[0])
		for _, info := range e.Nodes() {
			each = append(each, t.on(info))
		}
	}
	for _, pod := range pods {
		// Each of a DaemonSet's pods is made for one node.
		if info := e.Node(workload.DaemonNode(pod)); info != nil {
			each = append(each, e.try(pod).on(info))
		}
	}
	slices.SortStableFunc(each, func(a, b NodeGroup) int { return cmp.Compare(a.distance(), b.distance()) })

	var groups []NodeGroup
	for _, alike := range groupBy(each, NodeGroup.key) {
		group := alike[0]
		for _, other := range alike[1:] {
			group.Names = append(group.Names, other.Names...)
			group.Varies = group.Varies || !slices.EqualFunc(group.Reasons, other.Reasons, func(a, b Reason) bool { return a.Text == b.Text })
		}
		groups = append(groups, group)
	}
	return groups
}

func (g NodeGroup) distance() float64 {
	var total float64
	for _, reason := range g.Reasons {
		switch {
		case reason.duplicate:
		case reason.Temporary:
			total += 2 + reason.shortfall
		default:
			total += 4 + reason.shortfall
		}
	}
	return total
}

func (g NodeGroup) key() string {
	parts := []string{fmt.Sprint(g.ControlPlane, g.Pools)}
	for _, reason := range g.Reasons {
		parts = append(parts, reason.Rule, cmp.Or(reason.topic, reason.Text), fmt.Sprint(reason.Temporary))
	}
	return strings.Join(parts, "\n")
}

// reasons words every refusal of one node.
func (t *attempt) reasons(info fwk.NodeInfo) []Reason {
	var all []Reason
	for _, status := range t.diagnosis.Refusals(info) {
		reasons := t.word(status, info)
		// A filter may stumble again on what holds for every node, such as a missing claim.
		if len(reasons) > 0 || !t.isBlockedAlready(status) {
			all = append(all, withRule(status, reasons)...)
		}
	}
	if len(all) > 0 && allTemporary(all) {
		all = append(all, t.advice(info)...)
	}
	// A slip holds on every node too.
	return slices.DeleteFunc(all, func(r Reason) bool {
		return slices.ContainsFunc(t.slipsOnce(), func(slip Reason) bool { return slip.topic == r.topic })
	})
}

func (t *attempt) isBlockedAlready(status *fwk.Status) bool {
	switch status.Plugin() {
	case names.VolumeBinding, names.VolumeRestrictions, names.VolumeZone, names.NodeVolumeLimits:
		return len(t.claims())+len(t.staleClaims()) > 0
	}
	return !status.IsRejected() && len(t.diagnosis.Blockers) > 0
}

func (t *attempt) word(status *fwk.Status, info fwk.NodeInfo) []Reason {
	if !status.IsRejected() {
		return nil
	}
	switch status.Plugin() {
	case names.NodeUnschedulable:
		return t.cordon(info.Node())
	case names.TaintToleration:
		return t.taints(info.Node())
	case names.NodeAffinity:
		if reasons := t.selectors(info.Node()); len(reasons) > 0 {
			return reasons
		}
		return []Reason{{Text: "is outside the nodes that the scheduler's config allows this profile (addedAffinity)"}}
	case names.NodeResourcesFit:
		return t.resources(status, info)
	case names.NodePorts:
		return t.ports(info)
	case names.InterPodAffinity:
		return t.podAffinity(status, info)
	case names.PodTopologySpread:
		return t.spread(status, info.Node())
	case names.VolumeBinding, names.VolumeZone:
		return t.volumes(status, info.Node())
	case names.NodeVolumeLimits:
		return t.volumeLimits(status, info)
	case names.VolumeRestrictions:
		return t.volumeConflict(status)
	case names.DynamicResources:
		return t.devices(status, info.Node())
	case names.NodeDeclaredFeatures:
		return []Reason{{Text: "its kubelet lacks a feature that the pod uses"}}
	}
	explainer, ok := plugin.Named[plugin.Explainer](t.diagnosis.Profile.Framework(), status.Plugin())
	if !ok {
		return nil
	}
	var reasons []Reason
	for _, refusal := range explainer.Explain(t.Context(), t.ForPlugins(t.kubectl), t.diagnosis.State, t.pod, info) {
		if refusal.Stock != "" {
			return t.word(fwk.NewStatus(status.Code(), refusal.Reason).WithPlugin(refusal.Stock), info)
		}
		reasons = append(reasons, t.reasonOf(refusal, info.Node()))
	}
	if len(reasons) == 0 {
		return []Reason{roomNominated}
	}
	return reasons
}

// withRule names the plugin in each reason. Where there are no better words, it falls back on the plugin's own.
func withRule(status *fwk.Status, reasons []Reason) []Reason {
	if len(reasons) == 0 {
		reasons = []Reason{{
			Text:      "the scheduler refuses it: " + strings.ReplaceAll(status.Message(), "node(s) ", ""),
			Temporary: status.Code() == fwk.Unschedulable || status.Code() == fwk.Pending,
		}}
		if !status.IsRejected() {
			reasons[0].Text = "the scheduler can't judge it: " + status.Message()
		}
	}
	for i := range reasons {
		reasons[i].Rule = status.Plugin()
	}
	return reasons
}
