package explain

import (
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/text"
)

// highestAdvisedPercent leaves the control plane a tenth of its node.
const highestAdvisedPercent = 90

func (t *trial) controlPlane(info fwk.NodeInfo) []Reason {
	rule, node := t.diagnosis.Profile.Headroom, info.Node()
	policy := rule.HeadroomPolicy()
	if policy.Tier(policy.Use == headroom.NoWorkers && t.hasWorkers(policy)) == rules.TierClosed {
		return []Reason{{Text: fmt.Sprintf("is a control-plane node, which Berth's config closes to pods (use: %s)", policy.Use)}}
	}

	var reasons []Reason
	for _, pressure := range headroom.Pressure(node) {
		reasons = append(reasons, Reason{Text: fmt.Sprintf("is a control-plane node with %s", pressure), Temporary: true})
	}
	guest := policy.Vet(t.pod)
	for _, violation := range guest.Violations {
		reasons = append(reasons, Reason{
			Text: fmt.Sprintf("takes only pods that meet the %s Pod Security Standard: %s", policy.PodSecurity, text.Violation(violation)),
			advice: fmt.Sprintf("A control-plane node takes this pod only if it drops those privileges, or if %s is among Berth's trustedNamespaces.",
				t.pod.Namespace),
		})
	}
	if guest.LacksMemoryLimit {
		reasons = append(reasons, Reason{Text: "takes only pods with a memory limit on every container", remedies: just(limitMemory(policy))})
	}
	account, malformed := rule.HeadroomAccount(t.Context(), info)
	if malformed != nil {
		return append(reasons, malformedAnnotation(node, headroom.PercentAnnotation, malformed))
	}
	reasons = append(reasons, t.headroom(info, policy, account, guest.Charge)...)
	if len(reasons) == 0 {
		return []Reason{promised}
	}
	return reasons
}

func (t *trial) hasWorkers(policy *headroom.Policy) bool {
	for _, info := range t.Nodes() {
		if !policy.IsControlPlane(info.Node()) {
			return true
		}
	}
	return false
}

func (t *trial) headroom(info fwk.NodeInfo, policy *headroom.Policy, account headroom.Account, charge headroom.Amount) []Reason {
	// What the node's DaemonSets take is never given back.
	usable := account.Lendable()
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); t.IsDaemonOrStatic(pod) && !headroom.IsStatic(pod) {
			usable = usable.Beyond(policy.Charge(pod))
		}
	}
	var reasons []Reason
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		of := func(amount headroom.Amount) int64 { return text.Part(amount, name) }
		if of(account.Shortfall(charge)) == 0 {
			continue
		}
		need, left := of(charge), of(account.Left())
		msg := fmt.Sprintf("%s headroom: needs %s%s; %s left of the %s it lends", text.Resource(name),
			text.Asked(name, need), t.chargeBasis(name, need), text.Room(name, left), text.Room(name, of(account.Lendable())))
		if of(account.Used()) > of(account.ControlPlane.Plus(account.Lent)) {
			msg += ", going by measured usage"
		}
		temporary := need <= of(usable)
		reasons = append(reasons, Reason{
			Text: msg, topic: string(name), Temporary: temporary, shortfall: 1 - float64(left)/float64(max(need, 1)),
			remedies: func() []step {
				return append(t.shrink(cut{name: name, need: need, room: left, limits: name == v1.ResourceMemory, forced: !temporary}),
					raiseHeadroom(info.Node(), account.Used().Plus(charge))...)
			},
		})
	}
	return reasons
}

// chargeBasis says where a charge comes from, if that is not the pod's request.
func (t *trial) chargeBasis(name v1.ResourceName, charge int64) string {
	switch request := amountOf(resourcehelper.PodRequests(t.pod, resourcehelper.PodResourcesOptions{}), name); request {
	case charge:
		return ""
	case 0:
		return " (the charge for a pod that states none)"
	default:
		return " (its limit)"
	}
}

func raiseHeadroom(node *v1.Node, total headroom.Amount) []step {
	size := headroom.AmountOf(node.Status.Allocatable)
	share := func(part, whole int64) int64 { return (100*part + whole - 1) / max(whole, 1) }
	percent := max(share(total.MilliCPU, size.MilliCPU), share(total.Memory, size.Memory))
	if percent > highestAdvisedPercent {
		return nil
	}
	return []step{editing(step{
		kind: RaiseHeadroom, cost: costPolicy, summary: fmt.Sprintf("let %s fill to %d%%", node.Name, percent),
		caution: "this leaves the control plane less room for a burst",
	}, node, func(node *v1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, headroom.PercentAnnotation, strconv.FormatInt(percent, 10))
	})}
}

func limitMemory(policy *headroom.Policy) step {
	return step{
		kind: SetMemoryLimit, cost: costSmall, summary: "give each container a memory limit",
		caution: "a container that outgrows its limit is killed, so check the figure",
		editPod: func(p *v1.PodTemplateSpec) {
			for name, resources := range resourcesIn(&p.Spec) {
				if name == wholePod || !resources.Limits.Memory().IsZero() {
					continue
				}
				limit := resources.Requests
				if limit.Memory().IsZero() {
					// A limit implies its request, so both are given.
					limit = v1.ResourceList{v1.ResourceMemory: roundedDown(v1.ResourceMemory, policy.UnsizedPod.Memory)}
					resources.Requests = with(resources.Requests, v1.ResourceMemory, limit)
				}
				resources.Limits = with(resources.Limits, v1.ResourceMemory, limit)
			}
		},
	}
}

func malformedAnnotation(node *v1.Node, key string, fault error) Reason {
	return Reason{Text: fault.Error(), remedies: just(editing(
		step{kind: RemoveAnnotation, subject: key, cost: costSlip, summary: fmt.Sprintf("remove annotation %s from %s", key, node.Name)},
		node, func(node *v1.Node) { delete(node.Annotations, key) }))}
}
