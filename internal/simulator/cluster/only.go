package cluster

import (
	"fmt"
	"path"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/scheduler/schedconfig"
)

// findOnlyScheduler recognises a Berth that runs in kube-scheduler's place.
func findOnlyScheduler(s *State) (Installation, bool) {
	const unseen = "Berth's defaults as the only scheduler, which may differ from the config of %s; pass it with --config"
	if leases := Where(s, schedconfig.Announced); len(leases) > 0 {
		lease := leases[0]
		found := Installation{OnlyScheduler: true, Config: lease.Annotations[schedconfig.ConfigAnnotation],
			ConfigSource: fmt.Sprintf("the one that Berth, as the only scheduler, gives in Lease %s", NameOf(lease))}
		if found.Config == "" {
			found.ConfigSource = fmt.Sprintf(unseen, "the holder of Lease "+NameOf(lease).String())
		}
		return found, true
	}
	// Berth's pod may run beside the kube-scheduler that leads, while masters are being changed one at a time.
	if lease := Get[*coordinationv1.Lease](s, metav1.NamespaceSystem, "kube-scheduler"); lease != nil && lease.Spec.RenewTime != nil {
		return Installation{}, false
	}
	// With no election, or no right to read leases, its pod is the only sign.
	if pods := Where(s, standsInForKubeScheduler); len(pods) > 0 {
		return Installation{OnlyScheduler: true, ConfigSource: fmt.Sprintf(unseen, "pod "+NameOf(pods[0]).String())}, true
	}
	return Installation{}, false
}

func standsInForKubeScheduler(pod *v1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels["component"] == "kube-scheduler" &&
		slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool { return strings.HasPrefix(path.Base(c.Image), "berth") })
}
