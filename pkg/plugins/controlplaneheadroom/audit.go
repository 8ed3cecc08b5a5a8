package controlplaneheadroom

import (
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
)

const (
	oldTaintsAnnotation = "scheduler.alpha.kubernetes.io/taints"
	workerRole          = "node-role.kubernetes.io/worker"
)

func (pl *controlPlaneHeadroom) Audit(_ context.Context, cluster plugin.Cluster) []plugin.Finding {
	nodes := cluster.Nodes()
	p := pl.policyFor(slices.ContainsFunc(nodes, pl.isWorker))
	var unguarded, untainted, overfull, unsafe []plugin.Finding
	for _, info := range slices.DeleteFunc(nodes, pl.isWorker) {
		account := pl.accountOf(p, info, info, pl.usage.Current())
		// A node that is down has no Ready pod at all, and that is the thing to mend.
		if !account.guarded && p.CapMemory != modeNever && !kube.IsNotReady(info.Node()) {
			unguarded = append(unguarded, missingGuard(cluster, info))
		}
		// With no workers, every pod has to run on these nodes.
		if p.hasWorkers {
			untainted = append(untainted, pl.auditTaint(info.Node())...)
		}
		overfull = append(overfull, pl.auditHeadroom(cluster, info, account)...)
		unsafe = append(unsafe, pl.auditGuests(cluster, info, account)...)
	}
	return slices.Concat(unguarded, untainted, overfull, unsafe)
}

func missingGuard(cluster plugin.Cluster, info fwk.NodeInfo) plugin.Finding {
	f := plugin.Finding{
		Check: "UncappedGuest", Severity: plugin.EndangersCluster, Objects: []kube.Object{info.Node()},
		Text: info.Node().Name + " has no berth-guard, so one leaking pod can stall its API server",
		Fix:  "Install the chart with guard.enabled=true, or apply install.yaml. To do without a guard, set capMemory: Never in Berth's args",
	}
	for _, resident := range info.GetPods() {
		if pod := resident.GetPod(); rules.IsGuard(pod) {
			f.Text = fmt.Sprintf("berth-guard is not Ready on %s, so one leaking pod can stall its API server", info.Node().Name)
			f.Fix = "Its events and its last log line say why: " + cluster.Command("describe", pod)
		}
	}
	return f
}

func (pl *controlPlaneHeadroom) auditTaint(node *v1.Node) []plugin.Finding {
	// A compact cluster's masters are meant to run anything.
	if _, alsoWorker := node.Labels[workerRole]; alsoWorker {
		return nil
	}
	// Any lasting taint keeps other schedulers off. Those under node.kubernetes.io come and go.
	if slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return taint.Effect != v1.TaintEffectPreferNoSchedule && !strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	}) {
		return nil
	}
	keys := slices.Concat(pl.policy.LiftTaints, rules.DefaultControlPlane().Taints)
	taint := v1.Taint{Key: keys[0], Effect: v1.TaintEffectNoSchedule}
	f := plugin.Finding{
		Check: "UntaintedControlPlane", Severity: plugin.EndangersCluster, Objects: []kube.Object{node}, OtherSchedulers: true,
		Text: fmt.Sprintf("%s is a control-plane node with no taint, so other schedulers can fill it with any pod", node.Name),
		Fix:  "Taint it", Edit: plugin.Edit(func(node *v1.Node) { node.Spec.Taints = append(node.Spec.Taints, taint) }),
	}
	if _, has := node.Annotations[oldTaintsAnnotation]; has {
		f.Text += "; nothing reads its annotation " + oldTaintsAnnotation + " any more"
	}
	return []plugin.Finding{f}
}

func (pl *controlPlaneHeadroom) auditHeadroom(cluster plugin.Cluster, info fwk.NodeInfo, account account) []plugin.Finding {
	node := info.Node()
	if account.malformed != nil {
		return []plugin.Finding{plugin.MalformedAnnotationFinding(plugin.EndangersCluster, node, percentAnnotation, account.malformed)}
	}
	excess := account.used().Beyond(account.limit)
	// A node too small to lend anything is in order so long as it lends nothing.
	if excess == (rules.Amount{}) || (account.lent == rules.Amount{} && account.live == nil) {
		return nil
	}
	figures, worst := describeExcess(account.used(), account.limit)
	f := plugin.Finding{
		Check: "OverHeadroom", Severity: plugin.EndangersCluster, Objects: []kube.Object{node},
		Text: fmt.Sprintf("%s is over its headroom: %s", node.Name, figures),
		Fix:  "It has no pod that can move: shrink the pods that belong there, or give the control plane a larger machine",
	}
	// Moving a guest that keeps within its charge would not cure a measured excess.
	if account.used().Of(worst) > account.charged().Of(worst) {
		f.Text += ", going by measured usage"
		f.Fix = "No pod was seen to use more than it counts for. See what does with kubectl top pod --all-namespaces, and among the node's own processes"
		for _, over := range pl.overCharge(account, cluster.OrdinaryPods(info), worst) {
			if excess.Of(worst) > 0 {
				f.Text += "; " + over.String()
				f.Move, excess = append(f.Move, over.pod), excess.Beyond(over.used)
			}
		}
	}
	f.Move = addOverLent(f.Move, cluster.MovablePods(info), account, worst)
	return []plugin.Finding{f}
}

func (pl *controlPlaneHeadroom) auditGuests(cluster plugin.Cluster, info fwk.NodeInfo, account account) []plugin.Finding {
	var findings []plugin.Finding
	node := info.Node()
	for _, pod := range plugin.Tenants(cluster, info) {
		guest := pl.policy.guestOf(pod)
		var problems []string
		if account.policy.checksPodSecurity(pod, node) {
			problems = guest.violations
		}
		if guest.unlimited && pl.policy.RequireMemoryLimit {
			problems = append(problems, "no memory limit")
		}
		optedOut, _ := pl.podOptsOut(pod) // A missing namespace has no label.
		f := plugin.Finding{Severity: plugin.EndangersCluster, Objects: []kube.Object{node}, Move: []*v1.Pod{pod}}
		switch {
		case optedOut:
			f.Check, f.Severity = "UnwillingGuest", plugin.BreaksPolicy
			f.Text = fmt.Sprintf("%s runs on control-plane node %s, though it or its namespace is labelled %s=%s", klog.KObj(pod), node.Name, controlPlaneLabel, never)
			findings = append(findings, f)
		case len(problems) > 0:
			f.Check = "UnsafeGuest"
			f.Text = fmt.Sprintf("%s runs on control-plane node %s, and is unsafe there: %s", klog.KObj(pod), node.Name, strings.Join(problems, "; "))
			f.Cautions = []string{fmt.Sprintf("if it belongs there, add %s to Berth's trustedNamespaces instead", pod.Namespace)}
			findings = append(findings, f)
		}
	}
	return findings
}
