package explain

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/plugin"
)

func (t *attempt) ports(info fwk.NodeInfo) []Reason {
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
			reason := Reason{Text: fmt.Sprintf("%s is taken by %s", topic, cluster.NameOf(resident.GetPod())), topic: topic, Temporary: !t.IsDaemonOrStatic(resident.GetPod())}
			if !t.pod.Spec.HostNetwork {
				reason.remedies = just(dropHostPort(port.HostPort))
			}
			reasons = append(reasons, reason)
			break
		}
	}
	return reasons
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

func (t *attempt) podAffinity(status *fwk.Status, info fwk.NodeInfo) []Reason {
	switch status.Message() {
	case interpodaffinity.ErrReasonAffinityRulesNotMatch:
		terms := fwk.GetPodAffinityTerms(t.pod.Spec.Affinity)
		for _, term := range terms {
			if _, has := info.Node().Labels[term.TopologyKey]; !has {
				return []Reason{t.lacksTopology("pod affinity", term.TopologyKey, info.Node(), relaxAffinity)}
			}
		}
		return []Reason{{Text: "pod affinity needs " + describeTerms(terms, " and "), Temporary: true, remedies: just(relaxAffinity)}}
	case interpodaffinity.ErrReasonAntiAffinityRulesNotMatch:
		msg := "pod anti-affinity: there is already " + describeTerms(fwk.GetPodAntiAffinityTerms(t.pod.Spec.Affinity), " or ")
		return []Reason{{Text: msg, Temporary: true, remedies: just(relaxAntiAffinity)}}
	case interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch:
		reason := Reason{Text: "a pod on a node nearby has anti-affinity against this one", topic: "shunned", Temporary: true}
		namespace := cluster.Get[*v1.Namespace](t.State, "", t.pod.Namespace)
		for _, resident := range info.GetPodsWithRequiredAntiAffinity() {
			if slices.ContainsFunc(resident.GetRequiredAntiAffinityTerms(), func(term fwk.AffinityTerm) bool { return term.Matches(t.pod, namespace.Labels) }) {
				reason.Text = fmt.Sprintf("pod %s there has anti-affinity against this one", cluster.NameOf(resident.GetPod()))
			}
		}
		return []Reason{reason}
	}
	return nil
}

func describeTerms(terms []v1.PodAffinityTerm, separator string) string {
	var parts []string
	for _, term := range terms {
		where := "in the same " + term.TopologyKey
		if term.TopologyKey == v1.LabelHostname {
			where = "on the node"
		}
		parts = append(parts, fmt.Sprintf("a pod with %s %s", metav1.FormatLabelSelector(term.LabelSelector), where))
	}
	return strings.Join(parts, separator)
}

var (
	relaxAffinity = plugin.Remedy{Kind: RelaxAffinity, Subject: "affinity", Cost: plugin.CostGiveUp, Summary: "make the pod affinity preferred, not required",
		EditPod: func(p *v1.PodTemplateSpec) {
			if p.Spec.Affinity != nil && p.Spec.Affinity.PodAffinity != nil {
				a := p.Spec.Affinity.PodAffinity
				prefer(&a.RequiredDuringSchedulingIgnoredDuringExecution, &a.PreferredDuringSchedulingIgnoredDuringExecution)
			}
		}}
	relaxAntiAffinity = plugin.Remedy{Kind: RelaxAffinity, Subject: "anti-affinity", Cost: plugin.CostGiveUp, Summary: "make the pod anti-affinity preferred, not required",
		Caution: "pods that were kept apart may then fail together",
		EditPod: func(p *v1.PodTemplateSpec) {
			if p.Spec.Affinity != nil && p.Spec.Affinity.PodAntiAffinity != nil {
				a := p.Spec.Affinity.PodAntiAffinity
				prefer(&a.RequiredDuringSchedulingIgnoredDuringExecution, &a.PreferredDuringSchedulingIgnoredDuringExecution)
			}
		}}
	relaxSpread = plugin.Remedy{Kind: RelaxSpread, Cost: plugin.CostGiveUp, Summary: "set whenUnsatisfiable: ScheduleAnyway on the spread constraints",
		EditPod: func(p *v1.PodTemplateSpec) {
			for i := range p.Spec.TopologySpreadConstraints {
				constraint := &p.Spec.TopologySpreadConstraints[i]
				constraint.WhenUnsatisfiable, constraint.MinDomains = v1.ScheduleAnyway, nil
			}
		}}
)

func prefer(required *[]v1.PodAffinityTerm, preferred *[]v1.WeightedPodAffinityTerm) {
	for _, term := range *required {
		*preferred = append(*preferred, v1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
	}
	*required = nil
}

func (t *attempt) spread(status *fwk.Status, node *v1.Node) []Reason {
	var parts []string
	for _, constraint := range t.pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable != v1.DoNotSchedule {
			continue
		}
		domain, has := node.Labels[constraint.TopologyKey]
		if !has && status.Message() == podtopologyspread.ErrReasonNodeLabelNotMatch {
			return []Reason{t.lacksTopology("topology spread", constraint.TopologyKey, node, relaxSpread)}
		}
		parts = append(parts, fmt.Sprintf("maxSkew %d in %s=%s", constraint.MaxSkew, constraint.TopologyKey, domain))
	}
	if len(parts) == 0 {
		return nil
	}
	return []Reason{{
		Text: "topology spread: one more pod would exceed " + strings.Join(parts, " or "), topic: "skew", Temporary: true, remedies: just(relaxSpread),
		advice: "A spread constraint counts every node that the pod's node affinity allows, even one that refuses the pod for its taint, role or pool.",
	}}
}

func (t *attempt) lacksTopology(rule, key string, node *v1.Node, relax plugin.Remedy) Reason {
	msg := fmt.Sprintf("%s needs label %s", rule, key)
	meant, slipped := t.labels.Key(key, node)
	if !slipped {
		return Reason{Text: msg + "; the node has no such label", remedies: just(relax)}
	}
	return Reason{Text: fmt.Sprintf("%s; did you mean %s?", msg, meant), remedies: just(plugin.Remedy{
		Kind: CorrectTopologyKey, Subject: key, Cost: plugin.CostSlip, Summary: fmt.Sprintf("use topologyKey %s in place of %s", meant, key),
		EditPod: func(p *v1.PodTemplateSpec) {
			correct := func(written *string) {
				if *written == key {
					*written = meant
				}
			}
			for i := range p.Spec.TopologySpreadConstraints {
				correct(&p.Spec.TopologySpreadConstraints[i].TopologyKey)
			}
			terms := fwk.GetPodAffinityTerms(p.Spec.Affinity)
			for i := range terms {
				correct(&terms[i].TopologyKey)
			}
		},
	})}
}
