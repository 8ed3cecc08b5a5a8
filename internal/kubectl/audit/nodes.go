package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/rules/podips"
	"berth.dev/berth/internal/text"
)

const deadTaints = "scheduler.alpha.kubernetes.io/taints"

func (a *auditor) untaintedMaster(node *v1.Node) {
	// Any lasting taint keeps other schedulers off. Those under node.kubernetes.io come and go.
	if slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Effect != v1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}) {
		return
	}
	keys := slices.Concat(a.Policy().LiftTaints, headroom.DefaultPolicy().LiftTaints)
	taint := v1.Taint{Key: keys[0], Effect: v1.TaintEffectNoSchedule}
	f := Finding{
		Check: UntaintedControlPlane, Fix: "Taint it",
		Text: fmt.Sprintf("%s is a control-plane node with no taint, so other schedulers can fill it with any pod", node.Name),
	}
	if _, has := node.Annotations[deadTaints]; has {
		f.Text += "; nothing reads its annotation " + deadTaints + " any more"
	}
	if len(cluster.Where(a.State, func(other *v1.Node) bool { return !a.Policy().IsControlPlane(other) })) == 0 {
		f.Cautions = []string{"the cluster has no workers, so new pods will then need schedulerName: " + a.Berth.Name + " or a toleration"}
	}
	patching(a, f, node, func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) })
}

func (a *auditor) malformed(node *v1.Node, key string, fault error) {
	patching(a, Finding{Check: MalformedAnnotation, Text: fmt.Sprintf("%s takes no pods from Berth: %v", node.Name, fault), Fix: "Remove it, or correct it"},
		node, func(node *v1.Node) { delete(node.Annotations, key) })
}

func (a *auditor) overHeadroom(node *v1.Node) {
	if a.Berth.Headroom == nil {
		return
	}
	info := a.Node(node.Name)
	account, malformed := a.Berth.Headroom.HeadroomAccount(a.Context(), info)
	if malformed != nil {
		a.malformed(node, headroom.PercentAnnotation, malformed)
		return
	}
	excess := account.Shortfall(headroom.Amount{})
	// A node too small to lend anything is in order so long as it lends nothing.
	if excess == (headroom.Amount{}) || (account.Lent == headroom.Amount{} && account.Live == nil) {
		return
	}
	var figures []string
	worst := v1.ResourceCPU
	for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		if text.Part(excess, name) > 0 {
			worst, figures = name, append(figures, fmt.Sprintf("%s is at %s against a limit of %s", text.Resource(name),
				text.Need(name, text.Part(account.Used(), name)), text.Room(name, text.Part(account.Limit, name))))
		}
	}
	f := Finding{Check: OverHeadroom, Objects: []string{cluster.Ref(node)}, Text: fmt.Sprintf("%s is over its headroom: %s", node.Name, strings.Join(figures, ", and "))}
	if account.Used() != account.ControlPlane.Plus(account.Lent) {
		f.Text += ", going by measured usage"
	}

	guests, charge := a.guests(info), a.Policy().Charge
	slices.SortStableFunc(guests, func(x, y *v1.Pod) int {
		return cmp.Compare(text.Part(charge(y), worst), text.Part(charge(x), worst))
	})
	leaving := 0
	for ; leaving < len(guests) && excess != (headroom.Amount{}); leaving++ {
		excess = excess.Beyond(charge(guests[leaving]))
	}
	if leaving == 0 {
		f.Fix = "It has no guest to move: shrink its DaemonSets' pods, or give the control plane a larger machine"
		a.findings = append(a.findings, f)
		return
	}
	f.Objects = refs(node, guests[:leaving])
	a.relocating(f, guests[:leaving])
}

func (a *auditor) unsafeGuests(node *v1.Node) {
	for _, pod := range a.guests(a.Node(node.Name)) {
		guest := a.Policy().Vet(pod)
		var errs []string
		for _, violation := range guest.Violations {
			errs = append(errs, text.Violation(violation))
		}
		if guest.LacksMemoryLimit {
			errs = append(errs, "no memory limit")
		}
		if len(errs) > 0 {
			a.relocating(Finding{
				Check: UnsafeGuest, Objects: refs(node, []*v1.Pod{pod}),
				Text:     fmt.Sprintf("%s runs on control-plane node %s, and is unsafe there: %s", cluster.NameOf(pod), node.Name, strings.Join(errs, "; ")),
				Cautions: []string{fmt.Sprintf("if it belongs there, add %s to Berth's trustedNamespaces instead", pod.Namespace)},
			}, []*v1.Pod{pod})
		}
	}
}

// addresses gives one finding for all nodes with the same figures, since they share a kubelet config.
func (a *auditor) addresses() {
	type figures struct{ maxPods, addresses int }
	var order []figures
	nodes := map[figures][]string{}
	for _, info := range a.Nodes() {
		account := a.Addresses(info)
		f := figures{info.GetAllocatable().GetAllowedPodNumber(), account.Addresses}
		if account.Malformed != nil {
			a.malformed(info.Node(), podips.OverrideAnnotation, account.Malformed)
		} else if account.Limited() && f.maxPods > f.addresses {
			if nodes[f] == nil {
				order = append(order, f)
			}
			nodes[f] = append(nodes[f], info.Node().Name)
		}
	}
	for _, f := range order {
		finding := Finding{
			Check: MaxPodsAboveAddresses,
			Text: fmt.Sprintf("%s: maxPods is %d, with only %s (%s), so other schedulers can send pods that hang in ContainerCreating",
				text.List(nodes[f]), f.maxPods, text.Count(f.addresses, "pod IP"), text.AddressSource(a.Addresses(a.Node(nodes[f][0])).Plan)),
			Fix:      fmt.Sprintf("Register the node again with a larger range, or set maxPods: %d in the kubelet's config and restart it", f.addresses),
			Cautions: []string{"maxPods counts hostNetwork pods too, so add one for each that the node runs"},
		}
		if f.addresses == 0 {
			// To a kubelet, a maxPods of 0 means the default.
			finding.Fix, finding.Cautions = "Give the node a range with addresses in it, and cordon it until then", nil
		}
		for _, name := range nodes[f] {
			finding.Objects = append(finding.Objects, "node/"+name)
		}
		a.findings = append(a.findings, finding)
	}
}
