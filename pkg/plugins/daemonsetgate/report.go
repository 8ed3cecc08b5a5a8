package daemonsetgate

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
)

var (
	gatedNodes  = &plugin.Gauge{Name: "berth_nodes_awaiting_daemonsets", Help: "Nodes that take no pod until a named DaemonSet is Ready there."}
	missingSets = &plugin.Gauge{Name: "berth_gate_daemonsets_missing", Help: "Names in daemonSets that match no DaemonSet, and so hold nothing back."}
)

func waitsFor(set *appsv1.DaemonSet) string {
	return fmt.Sprintf("waits for a Ready pod of DaemonSet %s", klog.KObj(set))
}

func (pl *daemonSetGate) Explain(ctx context.Context, cluster plugin.Cluster, cycleState fwk.CycleState, _ *v1.Pod, info fwk.NodeInfo) []plugin.Refusal {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil
	}
	var refusals []plugin.Refusal
	for _, set := range awaited(ctx, s.sets, info, plugin.RankingOf(cycleState)) {
		refusal := plugin.Refusal{Reason: reason, Text: waitsFor(set), Temporary: true, Advice: "See what holds the DaemonSet up: " + cluster.Command("berth explain", set)}
		if !rules.DaemonShouldRun(klog.FromContext(ctx), set, info.Node()) {
			refusal.Text, refusal.Temporary = refusal.Text+", which does not tolerate its taint", false
			refusal.Advice = fmt.Sprintf("Berth lifts no taint for a DaemonSet, so give %s the toleration.", klog.KObj(set))
		}
		refusals = append(refusals, refusal)
	}
	return refusals
}

func (pl *daemonSetGate) ReadNode(ctx context.Context, info fwk.NodeInfo) plugin.Reading {
	holds := text.Map(awaited(ctx, pl.gates(), info, &plugin.Ranking{}), waitsFor)
	return plugin.Reading{Holds: holds, Samples: []plugin.Sample{gatedNodes.OneIf(len(holds) > 0)}}
}

func (pl *daemonSetGate) ReadCluster(context.Context) plugin.ClusterReading {
	return plugin.ClusterReading{Samples: []plugin.Sample{gatedNodes.Sample(0), missingSets.Sample(float64(len(pl.missing())))}}
}

func (pl *daemonSetGate) Audit(ctx context.Context, cluster plugin.Cluster) []plugin.Finding {
	var findings []plugin.Finding
	for _, set := range pl.gates() {
		var nodes []kube.Object
		for _, info := range cluster.Nodes() {
			if len(awaited(ctx, []*appsv1.DaemonSet{set}, info, &plugin.Ranking{})) > 0 {
				nodes = append(nodes, info.Node())
			}
		}
		if len(nodes) > 0 {
			findings = append(findings, plugin.Finding{
				Check: "AwaitedDaemonSet", Severity: plugin.StrandsPods, Objects: append(nodes, set),
				Text: fmt.Sprintf("DaemonSet %s has no Ready pod on %s, so Berth places no pod there", klog.KObj(set), text.List(kube.Names(nodes))),
				Fix:  "See what holds it up: " + cluster.Command("berth explain", set),
			})
		}
	}
	for _, name := range pl.missing() {
		findings = append(findings, plugin.Finding{
			Check: "MissingDaemonSet", Severity: plugin.BreaksPolicy,
			Text: fmt.Sprintf("%s names DaemonSet %s, which was not found, so no node waits for it", Name, name),
			Fix:  "Correct the name in daemonSets, or install the DaemonSet",
		})
	}
	return findings
}
