package taintlift

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

// tolerateWithin is how long a pod may lack its toleration before that is a fault.
const tolerateWithin = time.Minute

func (pl *taintLift) Audit(ctx context.Context, cluster plugin.Cluster) []plugin.Finding {
	var overdue []kube.Object
	// lifted holds, for the nodes where Berth has put pods, the taints that it lifts for them.
	lifted := map[*v1.Node][]v1.Taint{}
	for _, info := range cluster.Nodes() {
		node := info.Node()
		for _, pod := range cluster.OrdinaryPods(info) {
			if pod.Spec.SchedulerName != pl.handle.ProfileName() || len(node.Spec.Taints) == 0 {
				continue
			}
			_, bound := podutil.GetPodCondition(&pod.Status, v1.PodScheduled)
			if owed, _ := pl.owed(pod); len(owed) > 0 && bound != nil && cluster.Now().Sub(bound.LastTransitionTime.Time) > tolerateWithin {
				overdue = append(overdue, pod)
			}
			if lifted[node] == nil {
				ranking := cluster.Ranking(pod)
				if taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return !ranking.Lifts(node, &taint) }); len(taints) > 0 {
					lifted[node] = taints
				}
			}
		}
	}
	var findings []plugin.Finding
	if len(overdue) > 0 {
		findings = append(findings, plugin.Finding{
			Check: "MissingToleration", Severity: plugin.StrandsPods, Objects: overdue,
			Text: fmt.Sprintf("Berth lifted a taint for %s, and could not add the toleration, so a descheduler would evict %s",
				text.Count(len(overdue), "pod"), text.List(kube.Names(overdue))),
			Fix: "Berth lacks the right to patch pods, or a policy refuses the write: its log says which. Apply this version's manifests and pool policies",
		})
	}
	sets, _ := pl.daemonSets.List(labels.Everything()) // A lister's List can't fail.
	slices.SortFunc(sets, func(a, b *appsv1.DaemonSet) int { return strings.Compare(klog.KObj(a).String(), klog.KObj(b).String()) })
	for _, set := range sets {
		findings = append(findings, shutOut(klog.FromContext(ctx), cluster, set, lifted)...)
	}
	return findings
}

// shutOut finds a DaemonSet that the shared workers run, and that only lifted taints keep off a node with Berth's pods.
func shutOut(logger klog.Logger, cluster plugin.Cluster, set *appsv1.DaemonSet, lifted map[*v1.Node][]v1.Taint) []plugin.Finding {
	var nodes []kube.Object
	var needed []v1.Taint
	shared := false
	for _, info := range cluster.Nodes() {
		node := info.Node()
		if lifted[node] == nil {
			shared = shared || (len(node.Spec.Taints) == 0 && rules.DaemonShouldRun(logger, set, node))
			continue
		}
		open := *node
		open.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return slices.Contains(lifted[node], taint) })
		if rules.DaemonShouldRun(logger, set, node) || !rules.DaemonShouldRun(logger, set, &open) || cluster.PoolExcludes(node, set) {
			continue
		}
		nodes = append(nodes, node)
		for _, taint := range lifted[node] {
			if !rules.Tolerates(set.Spec.Template.Spec.Tolerations, taint) && !slices.Contains(needed, taint) {
				needed = append(needed, taint)
			}
		}
	}
	if !shared || len(nodes) == 0 {
		return nil
	}
	names := text.Map(needed, func(taint v1.Taint) string { return taint.ToString() })
	return []plugin.Finding{{
		Check: "DaemonSetShutOut", Severity: plugin.BreaksPolicy, Objects: append([]kube.Object{set}, nodes...),
		Text: fmt.Sprintf("DaemonSet %s does not tolerate %s, which keeps it off %s, where Berth has put pods", klog.KObj(set), text.List(names), text.List(kube.Names(nodes))),
		Fix:  "Give it the toleration or, if it is meant to stay off, a node affinity that says so", Cautions: []string{"its pods restart on every node"},
		Edit: plugin.Edit(func(set *appsv1.DaemonSet) {
			set.Spec.Template.Spec.Tolerations = append(set.Spec.Template.Spec.Tolerations, text.Map(needed, rules.TolerationFor)...)
		}),
	}}
}
