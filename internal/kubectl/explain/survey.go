package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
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
}

func (e *Explainer) try(pod *v1.Pod) *attempt {
	return &attempt{e, pod, workload.Owner(e.State, pod), e.Diagnose(pod)}
}

// survey returns the groups of nodes, closest first.
func (t *attempt) survey() []NodeGroup {
	nodes := t.Nodes()
	if target, err := daemonutil.GetTargetNodeName(t.pod); err == nil && rules.DaemonSetRef(t.pod) != nil {
		// Each of a DaemonSet's pods is made for one node.
		nodes = slices.DeleteFunc(nodes, func(info fwk.NodeInfo) bool { return info.Node().Name != target })
	}
	each := make([]NodeGroup, len(nodes))
	for i, info := range nodes {
		node := info.Node()
		each[i] = NodeGroup{Names: []string{node.Name}, ControlPlane: t.ControlPlane.Has(node), Pools: t.Pools.PoolsOf(node).Names(), Reasons: t.reasons(info)}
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
		all = append(all, withRule(status, t.word(status, info))...)
	}
	return all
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
		return t.selectors(info.Node())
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
			Text:      status.Plugin() + ": " + strings.ReplaceAll(status.Message(), "node(s) ", ""),
			Temporary: status.Code() == fwk.Unschedulable || status.Code() == fwk.Pending,
		}}
	}
	for i := range reasons {
		reasons[i].Rule = status.Plugin()
	}
	return reasons
}
