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

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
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
	// nodeFault is set if the node is down or unwell.
	nodeFault bool
	// bySibling is set if the pod is kept out by others of its own workload.
	bySibling bool
	// endsWithRollout is set if the reason would go once the workload's other pods had been replaced by pods like this one.
	endsWithRollout bool
	// advisory is set for background on why a node is full. It refuses nothing.
	advisory bool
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

	down bool
}

// podDiagnosis asks the plugins about one pod, and puts their answers into words. It holds until the cluster changes.
type podDiagnosis struct {
	*Explainer
	pod       *v1.Pod
	owner     cluster.Object
	diagnosis *simulator.Diagnosis
	// remediesOnly skips the pass over every pod that only the wording needs.
	remediesOnly bool

	// These cache results that are the same for many nodes.
	typos                      func() []Reason
	occupied                   map[string]map[string]occupancy
	repelledBy                 map[topologyDomain][]*v1.Pod
	affinityCause, spreadCause *Reason
	exclusiveClaims            []Reason
}

func (e *Explainer) diagnose(pod *v1.Pod) *podDiagnosis {
	t := &podDiagnosis{Explainer: e, pod: pod, owner: workload.Owner(e.State, pod), diagnosis: e.Diagnose(pod), occupied: map[string]map[string]occupancy{}}
	t.typos = sync.OnceValue(t.findTypos)
	return t
}

func (t *podDiagnosis) on(info fwk.NodeInfo) NodeGroup {
	node := info.Node()
	return NodeGroup{Names: []string{node.Name}, ControlPlane: t.ControlPlane.Has(node), Pools: t.Pools.PoolsOf(node).Names(), Reasons: t.reasons(info), down: kube.IsNotReady(node)}
}

// groupNodes returns the groups of nodes for pods that are alike, closest first.
func (e *Explainer) groupNodes(pods []*v1.Pod) []NodeGroup {
	var each []NodeGroup
	if workload.DaemonNode(pods[0]) == "" {
		each = text.Map(e.Nodes(), e.diagnose(pods[0]).on)
	}
	for _, pod := range pods {
		// Each of a DaemonSet's pods is made for one node.
		if info := e.Node(workload.DaemonNode(pod)); info != nil {
			each = append(each, e.diagnose(pod).on(info))
		}
	}
	// A node that is down is not why a pod waits, if a live one is only full.
	onlyFull := slices.ContainsFunc(each, func(g NodeGroup) bool { return !g.down && allTemporary(g.Reasons) })
	slices.SortStableFunc(each, func(a, b NodeGroup) int {
		return cmp.Or(compareBools(onlyFull && a.down, onlyFull && b.down), cmp.Compare(a.distance(), b.distance()))
	})

	var groups []NodeGroup
	for _, alike := range text.GroupBy(each, NodeGroup.key) {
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

// reasons returns every refusal of one node, in words.
func (t *podDiagnosis) reasons(info fwk.NodeInfo) []Reason {
	var all []Reason
	for _, status := range t.diagnosis.Refusals(info) {
		reasons := t.describe(status, info)
		// A filter may fail again for a cause that is already a blocker, such as a missing claim.
		if len(reasons) > 0 || !t.isBlockedAlready(status) {
			all = append(all, withRule(status, reasons)...)
		}
	}
	if len(all) > 0 && allTemporary(all) {
		all = append(all, t.advice(info)...)
	}
	// A typo is reported once, as a blocker.
	return slices.DeleteFunc(all, func(r Reason) bool {
		return slices.ContainsFunc(t.typos(), func(typo Reason) bool { return typo.topic == r.topic })
	})
}

func (t *podDiagnosis) isBlockedAlready(status *fwk.Status) bool {
	switch status.Plugin() {
	case names.VolumeBinding, names.VolumeRestrictions, names.VolumeZone, names.NodeVolumeLimits:
		return len(t.claims())+len(t.staleClaims()) > 0
	}
	return !status.IsRejected() && len(t.diagnosis.Blockers) > 0
}

func (t *podDiagnosis) describe(status *fwk.Status, info fwk.NodeInfo) []Reason {
	if !status.IsRejected() {
		return nil
	}
	switch status.Plugin() {
	case names.NodeUnschedulable:
		return t.cordon(info.Node())
	case names.TaintToleration:
		return t.taints(info.Node())
	case names.NodeAffinity:
		return orElse(t.selectors(info.Node()), Reason{Text: "is outside the nodes that the scheduler's config allows this profile (addedAffinity)"})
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
	for _, refusal := range explainer.Explain(t.Context(), t.ForPlugins(t.kubectl.On), t.diagnosis.State, t.pod, info) {
		if refusal.Stock != "" {
			return t.describe(fwk.NewStatus(status.Code(), refusal.Reason).WithPlugin(refusal.Stock), info)
		}
		reasons = append(reasons, t.reasonOf(refusal, info.Node()))
	}
	return orElse(reasons, roomNominated)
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

// orElse returns the reasons or, if there are none, the fallback.
func orElse(reasons []Reason, fallback Reason) []Reason {
	if len(reasons) == 0 {
		return []Reason{fallback}
	}
	return reasons
}
