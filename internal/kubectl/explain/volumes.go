package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumezone"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// volumes describes why the pod's claims can't be met on one node.
func (t *podDiagnosis) volumes(status *fwk.Status, node *v1.Node) []Reason {
	var reasons []Reason
	var unbound, classes []string
	for _, claim := range workload.ClaimsIn(t.State, t.pod) {
		name, pv := claim.Name, cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName)
		switch {
		case claim.Spec.VolumeName == "":
			classes = append(classes, volume.GetPersistentVolumeClaimClass(claim))
			unbound = append(unbound, fmt.Sprintf("%s (%s of class %s)", name, claim.Spec.Resources.Requests.Storage(), volume.GetPersistentVolumeClaimClass(claim)))
		case pv == nil:
		case status.Plugin() == volumebinding.Name && volume.CheckNodeAffinity(pv, node.Labels) != nil:
			reasons = append(reasons, t.outOfReach(pv, name))
		case status.Plugin() == volumezone.Name && zoneOf(pv) != "":
			reasons = append(reasons, Reason{Text: fmt.Sprintf("can't reach volume %s of claim %s, which is in %s", pv.Name, name, zoneOf(pv))})
		}
	}
	for _, said := range status.Reasons() {
		switch said {
		case string(volumebinding.ErrReasonBindConflict):
			reasons = append(reasons, t.noVolume(node, unbound)...)
		case volumebinding.ErrReasonNotEnoughSpace:
			reason := Reason{Text: "has too little free storage for claim " + text.List(unbound), Temporary: true}
			if len(cluster.Where(t.State, func(c *storagev1.CSIStorageCapacity) bool { return slices.Contains(classes, c.StorageClassName) })) == 0 {
				reason = Reason{Text: "has no storage for claim " + text.List(unbound) + ": its driver has published no CSIStorageCapacity"}
			}
			reasons = append(reasons, reason)
		}
	}
	// A node gets its topology labels from the driver, so a missing driver is the deeper cause.
	there := new(*t.pod)
	there.Spec.NodeName = node.Name
	if _, refusal := t.WhyNoStart(there); len(reasons) > 0 && refusal != nil && refusal.Volume && refusal.Advice != "" {
		reasons[0].Text = strings.TrimPrefix(refusal.Text, node.Name+" ") + ", and " + reasons[0].Text
		reasons[0].advice = refusal.Advice + " The driver then labels the node. Don't add its label by hand: the volume would not attach."
	}
	return reasons
}

func zoneOf(pv *v1.PersistentVolume) string {
	return cmp.Or(pv.Labels[v1.LabelTopologyZone], pv.Labels[v1.LabelFailureDomainBetaZone], pv.Labels[v1.LabelTopologyRegion], pv.Labels[v1.LabelFailureDomainBetaRegion])
}

func (t *podDiagnosis) outOfReach(pv *v1.PersistentVolume, claim string) Reason {
	reason := Reason{Text: fmt.Sprintf("can't reach volume %s of claim %s, which needs %s", pv.Name, claim, describeReach(pv))}
	reason.advice = cached(t.volumeAdvice, pv.Name, func() string {
		if slices.ContainsFunc(t.nodes, func(node *v1.Node) bool { return volume.CheckNodeAffinity(pv, node.Labels) == nil }) {
			return ""
		}
		return fmt.Sprintf("No node can reach volume %s. Bring back a node that can: a new claim would start without the data.", pv.Name)
	})
	return reason
}

func (t *podDiagnosis) noVolume(node *v1.Node, unbound []string) []Reason {
	for _, claim := range t.markedClaims() {
		switch marked := claim.Annotations[volume.AnnSelectedNode]; {
		case t.Node(marked) == nil:
			return nil // That holds on every node.
		case marked != node.Name:
			release := releaseClaim(claim, plugin.CostSmall)
			release.Caution = "its provisioner may be making the volume on " + marked + " at this moment"
			return []Reason{{Text: fmt.Sprintf("claim %s is marked for node %s, by its annotation %s", claim.Name, marked, volume.AnnSelectedNode), remedies: remediesOf(release)}}
		}
	}
	return []Reason{{Text: "has no free volume for claim " + text.List(unbound) + ", and none can be made there"}}
}

// volumeLimits describes why a node can't attach the pod's volumes.
func (t *podDiagnosis) volumeLimits(status *fwk.Status, info fwk.NodeInfo) []Reason {
	if status.Code() != fwk.Unschedulable {
		return nil
	}
	if status.Message() != nodevolumelimits.ErrReasonMaxVolumeCountExceeded {
		return []Reason{{Text: "does not run the CSI driver of one of the pod's volumes yet", Temporary: true}}
	}
	attached, staying, wanted := claimsByDriver{}, claimsByDriver{}, claimsByDriver{}
	wanted.add(t, t.pod)
	for _, resident := range info.GetPods() {
		if attached.add(t, resident.GetPod()); t.stays(resident.GetPod()) {
			staying.add(t, resident.GetPod())
		}
	}
	var reasons []Reason
	for _, driver := range ptr.Deref(cluster.Get[*storagev1.CSINode](t.State, "", info.Node().Name), storagev1.CSINode{}).Spec.Drivers {
		own := wanted[driver.Name]
		if driver.Allocatable == nil || driver.Allocatable.Count == nil || own.Union(attached[driver.Name]).Len() <= int(*driver.Allocatable.Count) || own.Len() == 0 {
			continue
		}
		limit := int(*driver.Allocatable.Count)
		reason := Reason{
			Text: fmt.Sprintf("volumes of %s: needs %d; the node can attach %d", driver.Name, own.Len(), limit), topic: driver.Name,
			Temporary: own.Union(staying[driver.Name]).Len() <= limit,
		}
		if own.Len() <= limit {
			reason.Text += fmt.Sprintf(", and has %d", attached[driver.Name].Len())
		}
		reasons = append(reasons, reason)
	}
	return orElse(reasons, Reason{Text: "has as many volumes attached as it can take, counting those that are yet to be detached", Temporary: true})
}

// claimsByDriver holds claims, as namespace/name, by their CSI driver.
type claimsByDriver map[string]sets.Set[string]

func (c claimsByDriver) add(t *podDiagnosis, pod *v1.Pod) {
	for _, claim := range workload.ClaimsIn(t.State, pod) {
		driver := ptr.Deref(t.classOf(claim), storagev1.StorageClass{}).Provisioner
		if pv := cluster.Get[*v1.PersistentVolume](t.State, "", claim.Spec.VolumeName); pv != nil && pv.Spec.CSI != nil {
			driver = pv.Spec.CSI.Driver
		}
		c[driver] = c[driver].Union(sets.New(cluster.NameOf(claim).String()))
	}
}

// volumeConflict describes why the pod can't share one of its volumes.
func (t *podDiagnosis) volumeConflict(status *fwk.Status) []Reason {
	if status.Message() == volumerestrictions.ErrReasonDiskConflict {
		return []Reason{{Text: "has a pod that mounts one of the same disks, which can't be shared", Temporary: true}}
	}
	if t.exclusiveClaims != nil {
		return slices.Clone(t.exclusiveClaims)
	}
	for _, claim := range workload.ClaimsIn(t.State, t.pod) {
		if !slices.Contains(claim.Spec.AccessModes, v1.ReadWriteOncePod) {
			continue
		}
		for _, user := range cluster.Where(t.State, func(other *v1.Pod) bool {
			return other.Namespace == claim.Namespace && other.Spec.NodeName != "" && !podutil.IsPodTerminal(other) && slices.Contains(workload.Claims(other), claim.Name)
		}) {
			t.exclusiveClaims = append(t.exclusiveClaims, Reason{
				Text: fmt.Sprintf("claim %s is ReadWriteOncePod, and pod %s has it", claim.Name, user.Name), Temporary: !t.stays(user), bySibling: t.isSibling(user),
			})
		}
	}
	return slices.Clone(t.exclusiveClaims)
}

func describeReach(pv *v1.PersistentVolume) string {
	var terms []string
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		needs := text.Map(slices.Concat(term.MatchExpressions, term.MatchFields), func(r v1.NodeSelectorRequirement) string { return need{r, true}.String() })
		terms = append(terms, strings.Join(needs, " and "))
	}
	return strings.Join(terms, ", or ")
}
