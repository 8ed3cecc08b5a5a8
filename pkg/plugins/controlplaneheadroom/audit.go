package controlplaneheadroom

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

const oldTaintsAnnotation = "scheduler.alpha.kubernetes.io/taints"

func (pl *controlPlaneHeadroom) Audit(_ context.Context, cluster plugin.Cluster) []plugin.Finding {
	nodes := cluster.Nodes()
	hasWorkers := slices.ContainsFunc(nodes, pl.isWorker)
	var untainted, overfull, unsafe []plugin.Finding
	for _, info := range slices.DeleteFunc(nodes, pl.isWorker) {
		untainted = append(untainted, pl.auditTaint(cluster, info.Node(), hasWorkers)...)
		overfull = append(overfull, pl.auditHeadroom(cluster, info)...)
		unsafe = append(unsafe, pl.auditGuests(cluster, info)...)
	}
	return slices.Concat(untainted, overfull, unsafe)
}

func (pl *controlPlaneHeadroom) auditTaint(cluster plugin.Cluster, node *v1.Node, hasWorkers bool) []plugin.Finding {
	// Any lasting taint keeps other schedulers off. Those under node.kubernetes.io come and go.
	if slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Effect != v1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}) {
		return nil
	}
	keys := slices.Concat(pl.policy.LiftTaints, rules.DefaultControlPlane().Taints)
	taint := v1.Taint{Key: keys[0], Effect: v1.TaintEffectNoSchedule}
	f := plugin.Finding{
		Check: "UntaintedControlPlane", Severity: plugin.EndangersCluster, Objects: []kube.Object{node},
		Text: fmt.Sprintf("%s is a control-plane node with no taint, so other schedulers can fill it with any pod", node.Name),
		Fix:  "Taint it", Edit: plugin.Edit(func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) }),
	}
	if _, has := node.Annotations[oldTaintsAnnotation]; has {
		f.Text += "; nothing reads its annotation " + oldTaintsAnnotation + " any more"
	}
	if !hasWorkers {
		f.Cautions = []string{"the cluster has no workers, so new pods will then need schedulerName: " + cluster.SchedulerName() + " or a toleration"}
	}
	return []plugin.Finding{f}
}

func (pl *controlPlaneHeadroom) auditHeadroom(cluster plugin.Cluster, info fwk.NodeInfo) []plugin.Finding {
	node, account := info.Node(), pl.accountOf(info, info, pl.usage.current())
	if account.malformed != nil {
		return []plugin.Finding{plugin.MalformedAnnotationFinding(plugin.EndangersCluster, node, percentAnnotation, account.malformed)}
	}
	excess := account.shortfall(rules.Amount{})
	// A node too small to lend anything is in order so long as it lends nothing.
	if excess == (rules.Amount{}) || (account.lent == rules.Amount{} && account.live == nil) {
		return nil
	}
	var figures []string
	worst := v1.ResourceCPU
	for _, name := range cpuAndMemory {
		if excess.Of(name) > 0 {
			worst = name
			figures = append(figures, fmt.Sprintf("%s is at %s against a limit of %s", text.Resource(name),
				text.Need(name, account.used().Of(name)), text.Room(name, account.limit.Of(name))))
		}
	}
	f := plugin.Finding{
		Check: "OverHeadroom", Severity: plugin.EndangersCluster, Objects: []kube.Object{node},
		Text: fmt.Sprintf("%s is over its headroom: %s", node.Name, strings.Join(figures, ", and ")),
		Fix:  "It has no guest to move: shrink its DaemonSets' pods, or give the control plane a larger machine",
	}
	if account.used() != account.charged() {
		f.Text += ", going by measured usage"
	}
	guests, charge := cluster.MovablePods(info), pl.policy.charge
	slices.SortStableFunc(guests, func(x, y *v1.Pod) int { return cmp.Compare(charge(y).Of(worst), charge(x).Of(worst)) })
	for _, pod := range guests {
		if excess != (rules.Amount{}) {
			f.Move, excess = append(f.Move, pod), excess.Beyond(charge(pod))
		}
	}
	return []plugin.Finding{f}
}

func (pl *controlPlaneHeadroom) auditGuests(cluster plugin.Cluster, info fwk.NodeInfo) []plugin.Finding {
	var findings []plugin.Finding
	for _, pod := range cluster.MovablePods(info) {
		guest := pl.policy.guestOf(pod)
		problems := guest.violations
		if guest.lacksMemoryLimit {
			problems = append(problems, "no memory limit")
		}
		if len(problems) > 0 {
			findings = append(findings, plugin.Finding{
				Check: "UnsafeGuest", Severity: plugin.EndangersCluster, Objects: []kube.Object{info.Node()}, Move: []*v1.Pod{pod},
				Text:     fmt.Sprintf("%s runs on control-plane node %s, and is unsafe there: %s", klog.KObj(pod), info.Node().Name, strings.Join(problems, "; ")),
				Cautions: []string{fmt.Sprintf("if it belongs there, add %s to Berth's trustedNamespaces instead", pod.Namespace)},
			})
		}
	}
	return findings
}
