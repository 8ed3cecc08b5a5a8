package explain

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// occupancy says which sorts of pod a rule matches in one topology domain.
type occupancy struct {
	sibling, staying, leaving bool
}

// occupants returns the occupancy of each value of a topology key. It remembers the answer by the rule's name.
func (t *podDiagnosis) occupants(rule, key string, matches func(*v1.Pod) bool) map[string]occupancy {
	if t.remediesOnly {
		return nil
	}
	return cached(t.occupied, rule+" by "+key, func() map[string]occupancy { return t.countOccupants(key, matches) })
}

func (t *podDiagnosis) countOccupants(key string, matches func(*v1.Pod) bool) map[string]occupancy {
	domains := map[string]occupancy{}
	for _, node := range t.nodes {
		domain, has := node.Labels[key]
		if !has {
			continue
		}
		for _, resident := range t.Node(node.Name).GetPods() {
			if other := resident.GetPod(); matches(other) {
				found, stays := domains[domain], t.stays(other)
				domains[domain] = occupancy{found.sibling || t.isSibling(other), found.staying || stays, found.leaving || !stays}
			}
		}
	}
	return domains
}

// matcher returns the test of one pod's affinity term on another pod.
func (t *podDiagnosis) matcher(term fwk.AffinityTerm) func(*v1.Pod) bool {
	return func(other *v1.Pod) bool {
		namespace := cluster.Get[*v1.Namespace](t.State, "", other.Namespace)
		return namespace != nil && term.Matches(other, namespace.Labels)
	}
}

func (t *podDiagnosis) podAffinity(status *fwk.Status, info fwk.NodeInfo) []Reason {
	switch status.Message() {
	case interpodaffinity.ErrReasonAffinityRulesNotMatch:
		return []Reason{t.affinity(info.Node())}
	case interpodaffinity.ErrReasonAntiAffinityRulesNotMatch:
		return []Reason{t.antiAffinity(info.Node())}
	case interpodaffinity.ErrReasonExistingAntiAffinityRulesNotMatch:
		return []Reason{t.antiAffinityOfOthers(info.Node())}
	}
	return nil
}

func (t *podDiagnosis) affinity(node *v1.Node) Reason {
	written := fwk.GetPodAffinityTerms(t.pod.Spec.Affinity)
	for _, term := range written {
		if _, has := node.Labels[term.TopologyKey]; !has {
			return t.lacksTopology("pod affinity", term.TopologyKey, node, relaxAffinity)
		}
	}
	if t.affinityCause != nil {
		return *t.affinityCause
	}
	reason := Reason{Text: "pod affinity needs " + describeTerms(written, " and "), remedies: remediesOf(relaxAffinity)}
	terms, _ := fwk.GetAffinityTerms(t.pod, written) // The plugin has parsed them.
	others := cluster.Where(t.State, func(other *v1.Pod) bool {
		return other.UID != t.pod.UID && !podutil.IsPodTerminal(other) &&
			!slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool { return !term.Selector.Matches(labels.Set(other.Labels)) })
	})
	wanted := slices.DeleteFunc(slices.Clone(others), func(other *v1.Pod) bool {
		return slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool { return !t.matcher(term)(other) })
	})
	// A pod that has a node stays there, so only one that is still to be placed could come.
	switch waiting := slices.IndexFunc(wanted, func(other *v1.Pod) bool { return workload.Waiting(other) && !t.isSibling(other) }); {
	case waiting >= 0:
		reason.Temporary, reason.advice = true, fmt.Sprintf("It waits for %s, which has no node yet either.", cluster.NameOf(wanted[waiting]))
	case len(wanted) > 0:
	case len(others) > 0:
		reason.advice = fmt.Sprintf("Pod %s has those labels, but a term looks only in the pod's own namespace unless it lists others.", cluster.NameOf(others[0]))
	default:
		reason.Text += "; there is no such pod anywhere"
	}
	t.affinityCause = &reason
	return reason
}

func (t *podDiagnosis) antiAffinity(node *v1.Node) Reason {
	written := fwk.GetPodAntiAffinityTerms(t.pod.Spec.Affinity)
	terms, _ := fwk.GetAffinityTerms(t.pod, written) // The plugin has parsed them.
	reason := Reason{Temporary: true, remedies: remediesOf(relaxAntiAffinity)}
	var broken []v1.PodAffinityTerm
	for i, term := range terms {
		domain, has := node.Labels[term.TopologyKey]
		found := t.occupants(fmt.Sprint("anti-affinity ", i), term.TopologyKey, t.matcher(term))[domain]
		if has && (found.staying || found.leaving) {
			broken = append(broken, written[i])
			reason.Temporary, reason.bySibling = reason.Temporary && !found.staying, reason.bySibling || found.sibling
		}
	}
	if len(broken) == 0 {
		broken = written // The pod in the way is only nominated.
	}
	reason.Text = "pod anti-affinity: there is already " + describeTerms(broken, " or ")
	if reason.bySibling {
		reason.Text += ", of the same workload"
	}
	return reason
}

// antiAffinityOfOthers describes the refusal that comes from another pod's anti-affinity.
func (t *podDiagnosis) antiAffinityOfOthers(node *v1.Node) Reason {
	if t.repelledBy == nil {
		t.repelledBy = map[topologyDomain][]*v1.Pod{}
		for _, other := range t.nodes {
			for _, resident := range t.Node(other.Name).GetPodsWithRequiredAntiAffinity() {
				for _, term := range resident.GetRequiredAntiAffinityTerms() {
					if value, has := other.Labels[term.TopologyKey]; has && t.matcher(term)(t.pod) {
						domain := topologyDomain{term.TopologyKey, value}
						t.repelledBy[domain] = append(t.repelledBy[domain], resident.GetPod())
					}
				}
			}
		}
	}
	var pods []*v1.Pod
	for key, value := range node.Labels {
		pods = append(pods, t.repelledBy[topologyDomain{key, value}]...)
	}
	if len(pods) == 0 {
		return Reason{Text: "a pod that is about to go there has anti-affinity against this one", Temporary: true}
	}
	first := slices.MinFunc(pods, kube.ByName)
	where := "there"
	if first.Spec.NodeName != node.Name {
		where = "on " + first.Spec.NodeName
	}
	own := !slices.ContainsFunc(pods, func(other *v1.Pod) bool { return !t.isSibling(other) })
	return Reason{
		Text: fmt.Sprintf("pod %s %s has anti-affinity against this one", cluster.NameOf(first), where), topic: "shunned",
		Temporary: !slices.ContainsFunc(pods, t.stays), bySibling: own, endsWithRollout: own,
	}
}

// topologyDomain is the nodes with one value of a label.
type topologyDomain struct{ key, value string }

func describeTerms(terms []v1.PodAffinityTerm, separator string) string {
	return strings.Join(text.Map(terms, func(term v1.PodAffinityTerm) string {
		where := "in the same " + term.TopologyKey
		if term.TopologyKey == v1.LabelHostname {
			where = "on the node"
		}
		return fmt.Sprintf("a pod with %s %s", metav1.FormatLabelSelector(term.LabelSelector), where)
	}), separator)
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
)

func prefer(required *[]v1.PodAffinityTerm, preferred *[]v1.WeightedPodAffinityTerm) {
	for _, term := range *required {
		*preferred = append(*preferred, v1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
	}
	*required = nil
}

func (t *podDiagnosis) lacksTopology(rule, key string, node *v1.Node, relax plugin.Remedy) Reason {
	msg := fmt.Sprintf("%s needs label %s", rule, key)
	meant, misspelt := t.labels.Key(key, node)
	if !misspelt {
		reason := Reason{Text: msg + "; the node has no such label", remedies: remediesOf(relax)}
		if t.labels[key] == nil {
			reason.Text = msg + "; no node has that label"
		}
		if !t.ControlPlane.Has(node) {
			reason.advice = fmt.Sprintf("To keep the rule, label each node with the %s that it is really in, as in: %s",
				path.Base(key), t.kubectl.Command("label", "node", node.Name, key+"=VALUE"))
		}
		return reason
	}
	return Reason{Text: fmt.Sprintf("%s; did you mean %s?", msg, meant), remedies: remediesOf(plugin.Remedy{
		Kind: CorrectTopologyKey, Subject: key, Cost: plugin.CostTypo, Summary: fmt.Sprintf("use topologyKey %s in place of %s", meant, key),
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
