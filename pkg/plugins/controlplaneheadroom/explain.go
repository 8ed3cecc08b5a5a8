package controlplaneheadroom

import (
	"context"
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quota "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// highestAdvisedPercent leaves the control plane a tenth of its node.
const highestAdvisedPercent = 90

var cpuAndMemory = []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory}

func (pl *controlPlaneHeadroom) Explain(_ context.Context, cluster plugin.Cluster, cycleState fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil || !pl.policy.controlPlane.Has(info.Node()) {
		return nil
	}
	var refusals []plugin.Refusal
	v := pl.check(s, info)
	for _, reason := range v.reasons {
		add := func(refusal plugin.Refusal) {
			refusal.Reason = reason
			refusals = append(refusals, refusal)
		}
		switch reason {
		case reasonClosed:
			add(plugin.Refusal{Text: fmt.Sprintf("is a control-plane node, which Berth's config closes to pods (use: %s)", pl.policy.Use)})
		case reasonOptedOut:
			labelled := "the pod"
			if !optsOut(pod.Labels) {
				labelled = "its namespace"
			}
			add(plugin.Refusal{Text: fmt.Sprintf("is a control-plane node, and %s is labelled %s=%s", labelled, controlPlaneLabel, never)})
		case reasonNamespace:
			add(plugin.Refusal{Text: "is a control-plane node, and the pod's namespace, whose labels may keep it off, was not found", Temporary: true})
		case reasonDegraded:
			down := s.terms().degraded
			add(plugin.Refusal{
				Text: fmt.Sprintf("takes no new pods while control-plane node %s %s", down.Name, degradation(down)), Temporary: true,
				Advice: fmt.Sprintf("Repair %s, or delete its Node if it is gone for good. closeWhileDegraded: Never in Berth's args lends the others meanwhile.", down.Name),
			})
		case reasonLocalVolume:
			add(plugin.Refusal{
				Text:   "takes no new local volume, which would tie the pod to it for good: claim " + text.List(kube.Names(s.terms().localClaims)),
				Advice: "Use a storage class whose volumes can move, or allow local volumes with refuseLocalVolumes: Never in Berth's args.",
			})
		case reasonUnguarded:
			add(plugin.Refusal{
				Text:     "has no Ready berth-guard, so it takes only pods with a memory limit on every container",
				Advice:   "With its guard running, a control-plane node needs no limit. kubectl berth audit says how to start it.",
				Remedies: []plugin.Remedy{pl.policy.limitMemory()},
			})
		case reasonPressure:
			for _, pressure := range pressures(info.Node()) {
				add(plugin.Refusal{Text: fmt.Sprintf("is a control-plane node with %s", pressure), Temporary: true})
			}
		case reasonSecurity:
			for _, violation := range s.terms().violations {
				add(plugin.Refusal{
					Text:   fmt.Sprintf("takes only pods that meet the %s Pod Security Standard: %s", pl.policy.securityLevel(), violation),
					Advice: fmt.Sprintf("Berth's podSecurity arg sets that level. A control-plane node takes this pod only if it drops those privileges, or if %s is among Berth's trustedNamespaces.", pod.Namespace),
				})
			}
		case reasonMemoryLimit:
			add(plugin.Refusal{Text: "takes only pods with a memory limit on every container (requireMemoryLimit: true)", Remedies: []plugin.Remedy{pl.policy.limitMemory()}})
		case reasonAnnotation:
			add(plugin.MalformedAnnotation(reason, info.Node(), percentAnnotation, v.account.malformed))
		case reasonHeadroom:
			refusals = append(refusals, pl.explainHeadroom(cluster, pod, info, v.account, v.charge)...)
		}
	}
	return refusals
}

func (pl *controlPlaneHeadroom) explainHeadroom(cluster plugin.Cluster, pod *v1.Pod, info fwk.NodeInfo, account account, charge rules.Amount) []plugin.Refusal {
	// What the node's DaemonSets take is never given back.
	usable := account.lendable()
	for _, resident := range info.GetPods() {
		if other := resident.GetPod(); cluster.IsDaemonOrStatic(other) && !rules.IsStatic(other) {
			usable = usable.Beyond(account.chargeOf(other))
		}
	}
	var refusals []plugin.Refusal
	for _, name := range cpuAndMemory {
		if account.shortfall(charge).Of(name) == 0 {
			continue
		}
		need, left := charge.Of(name), account.left().Of(name)
		refusal := plugin.Refusal{
			Reason: reasonHeadroom, Topic: string(name), Temporary: need <= usable.Of(name), Shortfall: 1 - float64(left)/float64(max(need, 1)),
			Text: fmt.Sprintf("%s headroom: needs %s%s; %s left of the %s it lends", text.Resource(name),
				text.Asked(name, need), chargeBasis(pod, name, need), text.Room(name, left), text.Room(name, account.lendable().Of(name))),
			Shrink:   &plugin.Shrink{Name: name, Need: need, Room: left, Limits: name == v1.ResourceMemory && account.byLimits, Forced: need > usable.Of(name)},
			Remedies: raiseHeadroom(info.Node(), account.used().Plus(charge)),
		}
		if refusal.Shrink.Limits && !account.policy.RequireMemoryLimit {
			refusal.Advice = "With no Ready berth-guard, a control-plane node counts each pod's memory limit in full. kubectl berth audit says how to start it."
		}
		// The node itself is large enough, so it is Berth's args that say no.
		if need > account.lendable().Of(name) && need <= rules.AmountOf(info.Node().Status.Allocatable).Of(name) {
			kept := "its static pods"
			if account.controlPlane.Of(name) == pl.policy.baseline.Of(name) {
				kept = "the baseline arg"
			}
			refusal.Text += fmt.Sprintf(" (%s by maxUtilizationPercent, less %s for %s)",
				text.Room(name, account.limit.Of(name)), text.Need(name, account.controlPlane.Of(name)), kept)
		}
		if account.used().Of(name) > account.charged().Of(name) {
			refusal.Text += ", going by measured usage"
			if over := pl.overCharge(account, cluster.OrdinaryPods(info), name); len(over) > 0 {
				refusal.Text += "; " + over[0].String()
			}
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

// chargeBasis says where a charge comes from, if that is not the pod's request.
func chargeBasis(pod *v1.Pod, name v1.ResourceName, charge int64) string {
	switch rules.AmountOf(resourcehelper.PodRequests(kube.ClampPod(pod), asKubelet)).Of(name) {
	case charge:
		return ""
	case 0:
		return " (unsizedPod, as it states none)"
	default:
		return " (its limit)"
	}
}

func raiseHeadroom(node *v1.Node, total rules.Amount) []plugin.Remedy {
	size := rules.AmountOf(node.Status.Allocatable)
	share := func(part, whole int64) int64 { return (100*part + whole - 1) / max(whole, 1) }
	percent := max(share(total.MilliCPU, size.MilliCPU), share(total.Memory, size.Memory))
	if percent > highestAdvisedPercent {
		return nil
	}
	return []plugin.Remedy{plugin.Editing(plugin.Remedy{
		Kind: "RaiseHeadroom", Cost: plugin.CostPolicy, Summary: fmt.Sprintf("let %s fill to %d%%", node.Name, percent),
		Caution: "this leaves the control plane less room for a burst",
	}, node, func(node *v1.Node) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, percentAnnotation, strconv.FormatInt(percent, 10))
	})}
}

func (p *policy) limitMemory() plugin.Remedy {
	return plugin.Remedy{
		Kind: "SetMemoryLimit", Cost: plugin.CostSmall, Summary: "give each container a memory limit",
		Caution: "a container that outgrows its limit is killed, so check the figure",
		EditPod: func(template *v1.PodTemplateSpec) {
			for container := range podutil.ContainerIter(&template.Spec, podutil.InitContainers|podutil.Containers) {
				resources := &container.Resources
				if !resources.Limits.Memory().IsZero() {
					continue
				}
				// A limit implies its request, so both are given.
				if resources.Requests.Memory().IsZero() {
					resources.Requests = quota.Add(resources.Requests, v1.ResourceList{v1.ResourceMemory: p.UnsizedPod.Memory.Quantity})
				}
				resources.Limits = quota.Add(resources.Limits, v1.ResourceList{v1.ResourceMemory: *resources.Requests.Memory()})
			}
		},
	}
}
