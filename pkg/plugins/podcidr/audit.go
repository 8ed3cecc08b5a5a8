package podcidr

import (
	"context"
	"fmt"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// Audit gives one finding for all nodes with the same figures, since they share a kubelet config.
func (pl *podCIDR) Audit(ctx context.Context, cluster plugin.Cluster) []plugin.Finding {
	type figures struct{ maxPods, addresses int }
	var findings []plugin.Finding
	var order []figures
	nodes, origins := map[figures][]kube.Object{}, map[figures]string{}
	for _, info := range cluster.Nodes() {
		a := pl.accountNow(ctx, info)
		f := figures{info.GetAllocatable().GetAllowedPodNumber(), a.addresses}
		if a.malformed != nil {
			findings = append(findings, plugin.MalformedAnnotationFinding(plugin.StrandsPods, info.Node(), overrideAnnotation, a.malformed))
		} else if a.limited() && f.maxPods > f.addresses {
			if nodes[f] == nil {
				order, origins[f] = append(order, f), a.origin()
			}
			nodes[f] = append(nodes[f], info.Node())
		}
	}
	for _, f := range order {
		finding := plugin.Finding{
			Check: "MaxPodsAboveAddresses", Severity: plugin.StrandsPods, Objects: nodes[f],
			Text: fmt.Sprintf("%s: maxPods is %d, with only %s (%s), so other schedulers can send pods that hang in ContainerCreating",
				text.List(kube.Names(nodes[f])), f.maxPods, text.Count(f.addresses, "pod IP"), origins[f]),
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
