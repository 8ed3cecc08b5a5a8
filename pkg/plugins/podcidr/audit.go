package podcidr

import (
	"context"
	"fmt"
	"maps"
	"slices"

	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

func (pl *podCIDR) Audit(_ context.Context, cluster plugin.Cluster) []plugin.Finding {
	var findings []plugin.Finding
	var rangeless []kube.Object
	for _, info := range cluster.Nodes() {
		switch a, node := pl.accountNow(info), info.Node(); {
		case a.malformed != nil:
			findings = append(findings, plugin.MalformedAnnotationFinding(plugin.StrandsPods, node, overrideAnnotation, a.malformed))
		case a.shortOfCount():
			findings = append(findings, plugin.Finding{
				Check: "CNIOutOfAddresses", Severity: plugin.StrandsPods, Objects: []kube.Object{node}, Fix: a.stuck.report().advice,
				Text:     fmt.Sprintf("%s has no pod IP for %s: %s", node.Name, text.List(a.stuck.names()), a.shortageText()),
				Cautions: []string{"Berth sends no pod there until these have IPs, but other schedulers do, so cordon the node meanwhile"},
			})
		case pl.lacksRange(a, info):
			rangeless = append(rangeless, node)
		}
	}
	if len(rangeless) > 0 {
		findings = append(findings, plugin.Finding{
			Check: "NoPodRange", Severity: plugin.StrandsPods, Objects: rangeless,
			Text: text.List(kube.Names(rangeless)) + ": " + noRangeText, Fix: noRangeAdvice,
		})
	}
	return append(findings, pl.auditMaxPods(cluster)...)
}

// auditMaxPods gives one finding for all nodes with the same figures, since they share a kubelet config.
func (pl *podCIDR) auditMaxPods(cluster plugin.Cluster) []plugin.Finding {
	type figures struct{ maxPods, addresses int }
	var findings []plugin.Finding
	accounts := map[fwk.NodeInfo]account{}
	exposed := slices.DeleteFunc(cluster.Nodes(), func(info fwk.NodeInfo) bool {
		a := pl.accountNow(info)
		accounts[info] = a
		return a.malformed != nil || !a.limited() || info.GetAllocatable().GetAllowedPodNumber() <= a.addresses
	})
	figuresOf := func(info fwk.NodeInfo) figures {
		return figures{info.GetAllocatable().GetAllowedPodNumber(), accounts[info].addresses}
	}
	for _, alike := range text.GroupBy(exposed, figuresOf) {
		f, nodes := figuresOf(alike[0]), text.Map(alike, func(info fwk.NodeInfo) kube.Object { return info.Node() })
		finding := plugin.Finding{
			Check: "MaxPodsAboveAddresses", Severity: plugin.StrandsPods, Objects: nodes, OtherSchedulers: true,
			Text: fmt.Sprintf("%s: maxPods is %d, with only %s (%s), so other schedulers can send pods that hang in ContainerCreating",
				text.List(kube.Names(nodes)), f.maxPods, text.Count(f.addresses, "pod IP"), accounts[alike[0]].origin()),
			Fix:      fmt.Sprintf("Register the node again with a larger range, or set maxPods: %d in the kubelet's config and restart it", f.addresses),
			Cautions: []string{"maxPods counts hostNetwork pods too, so add one for each that the node runs"},
		}
		if f.addresses == 0 {
			// To a kubelet, a maxPods of 0 means the default.
			finding.Fix, finding.Cautions = "Give the node a range with addresses in it, and cordon it until then", nil
		}
		findings = append(findings, finding)
	}
	return findings
}

func (s stuckPods) names() []string {
	return slices.Sorted(slices.Values(text.Map(slices.Collect(maps.Keys(s)), podRef.String)))
}
