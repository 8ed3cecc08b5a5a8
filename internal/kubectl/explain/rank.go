package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/workload"
)

const (
	maxFixes = 3

	workerRole      = "node-role.kubernetes.io/worker"
	systemPoolTaint = "CriticalAddonsOnly"
)

// best orders fixes, and keeps the few worth reading. Those that place every pod come first, and among them those that
// keep off reserved nodes.
func (s *search) best(fixes []Fix) []Fix {
	slices.SortStableFunc(fixes, func(a, b Fix) int {
		return cmp.Or(compareBools(a.partial(), b.partial()), compareBools(a.reserved, b.reserved), cmp.Compare(a.cost, b.cost))
	})
	var kept []Fix
	for _, f := range fixes {
		if f.partial() {
			f.Summary = fmt.Sprintf("for only %d of the %d pods: %s", f.Placed, f.Tried, f.Summary)
		}
		switch first := fixes[0]; {
		// Beside a small fix, drastic ones are noise.
		case f.cost > first.cost+plugin.CostPolicy, f.reserved && !first.reserved && first.cost <= plugin.CostTypo:
		case f.partial() && !first.partial() && f.cost >= first.cost:
		case slices.ContainsFunc(kept, func(better Fix) bool {
			return f.keys.IsSuperset(better.keys) || (f.partial() && better.keys.Equal(f.keys))
		}):
		case len(kept) < maxFixes:
			kept = append(kept, f)
		case len(kept) == maxFixes && !s.berthSeen() && s.toleratesMaster(f) && !slices.ContainsFunc(kept, s.toleratesMaster):
			// With no Berth, it is the only way onto a control-plane node.
			kept = append(kept, f)
		}
	}
	return kept
}

// berthSeen reports whether the cluster shows that Berth is running. Plain files show nothing, and count as false.
func (e *Explainer) berthSeen() bool {
	return (e.State.Observed || e.State.Berth.Deployment != nil) && e.BerthRuns()
}

func (s *search) toleratesMaster(f Fix) bool {
	return f.reserved && !slices.Contains(f.Kinds, UseScheduler) && slices.ContainsFunc(s.ControlPlane.Taints, func(key string) bool {
		return f.keys.Has(plugin.Remedy{Kind: AddToleration, Subject: key + ":" + string(v1.TaintEffectNoSchedule)}.Key())
	})
}

var acceleratorName = regexp.MustCompile(`(?i)gpu|nvidia|\btpu\b|neuron|gaudi|accelerator`)

// HasAccelerator reports whether the node has a GPU or the like.
func HasAccelerator(node *v1.Node) bool {
	for name, quantity := range node.Status.Allocatable {
		if !quantity.IsZero() && acceleratorName.MatchString(string(name)) {
			return true
		}
	}
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return acceleratorName.MatchString(taint.Key + "=" + taint.Value) })
}

// UsesAccelerator reports whether the pod asks for a GPU or the like, or claims any device.
func UsesAccelerator(pod *v1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pools.RequestedNames(pod), func(name v1.ResourceName) bool { return acceleratorName.MatchString(string(name)) })
}

// isKept reports whether a node is for the control plane, for system add-ons, or for accelerators that the pod has no use for.
func (t *podDiagnosis) isKept(node *v1.Node, accelerated bool) bool {
	if _, alsoWorker := node.Labels[workerRole]; t.ControlPlane.Has(node) && !alsoWorker {
		return true
	}
	return node.Labels["kubernetes.azure.com/mode"] == "system" || (!accelerated && HasAccelerator(node)) ||
		slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == systemPoolTaint })
}

// isReserved reports whether a node is kept for other pods, where the pod's own selector would settle for one that is not.
// relabelled is set if the selector matches the node only by a label that a fix adds.
func (t *podDiagnosis) isReserved(node *v1.Node, relabelled bool) bool {
	accelerated := UsesAccelerator(t.pod)
	if workload.DaemonNode(t.pod) != "" || !t.isKept(node, accelerated) {
		return false
	}
	required := nodeaffinity.GetRequiredNodeAffinity(t.pod)
	return slices.ContainsFunc(t.nodes, func(other *v1.Node) bool {
		allowed, _ := required.Match(other) // An invalid term matches nothing.
		return (allowed || relabelled) && !t.isKept(other, accelerated)
	})
}
