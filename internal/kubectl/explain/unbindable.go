package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// unbindableClaims describes the pod's claims that will never get a volume. A scheduler may pass such a pod, and then wait for ever.
func (e *Explainer) unbindableClaims(pod *v1.Pod) []Reason {
	var reasons []Reason
	for _, claim := range workload.ClaimsIn(e.State, pod) {
		if claim.Status.Phase == v1.ClaimBound || claim.Status.Phase == v1.ClaimLost || claim.DeletionTimestamp != nil {
			continue
		}
		if why, advice := e.whyUnbindable(claim); why != "" {
			reasons = append(reasons, unbindable(claim, why, advice))
		}
	}
	return reasons
}

func unbindable(claim *v1.PersistentVolumeClaim, why, advice string) Reason {
	return Reason{Rule: volumebinding.Name, Text: fmt.Sprintf("claim %s is unbound: %s", claim.Name, why), advice: advice}
}

func (e *Explainer) whyUnbindable(claim *v1.PersistentVolumeClaim) (why, advice string) {
	if pv := cluster.Get[*v1.PersistentVolume](e.State, "", claim.Spec.VolumeName); pv != nil {
		return e.whyNotThisVolume(claim, pv)
	}
	class := e.classOf(claim)
	if claim.Spec.VolumeName != "" || e.State.Hides("persistentvolumes") {
		return "", ""
	}
	// With no StorageClass, a volume that is spoken for is beside the point.
	ofClass := cluster.Where(e.State, func(pv *v1.PersistentVolume) bool {
		return volume.GetPersistentVolumeClass(pv) == volume.GetPersistentVolumeClaimClass(claim) && pv.Status.Phase != v1.VolumeBound && (class != nil || pv.Spec.ClaimRef == nil)
	})
	if slices.ContainsFunc(ofClass, func(pv *v1.PersistentVolume) bool { why, _ := e.whyNotThisVolume(claim, pv); return why == "" }) {
		return "", ""
	}
	if len(ofClass) > 0 && (class == nil || class.Provisioner == volume.NotSupportedProvisioner) {
		why, advice = e.whyNotThisVolume(claim, slices.MaxFunc(ofClass, func(a, b *v1.PersistentVolume) int { return a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()) }))
		return why + "; no provisioner makes volumes for it", advice
	} else if class == nil {
		return "", ""
	}
	driver, event := rules.CSIName(class.Provisioner), e.newestWarning(claim)
	switch {
	case event != nil && event.Reason == "ProvisioningFailed":
		return fmt.Sprintf("%s reports: %s", driver, strings.TrimSuffix(event.Message, ".")), "The provisioner's log may say more."
	case admit.WaitsForConsumer(class) && !admit.MayServe(e.State, class, claim, true):
		return fmt.Sprintf("it asks for ReadWriteMany, and %s makes volumes for one node only", driver), "Ask for ReadWriteOnce, or use a shared file system such as NFS."
	case e.lacksDriver(driver):
		return fmt.Sprintf("StorageClass %s needs the CSI driver %s, which no node runs", class.Name, driver), "Install the driver, or give the claim another class."
	}
	return "", ""
}

// whyNotThisVolume returns "" if the claim could be bound to the volume.
func (e *Explainer) whyNotThisVolume(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (why, advice string) {
	ref, wanted, has := pv.Spec.ClaimRef, claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage()
	switch {
	case ref != nil && !volume.IsVolumeBoundToClaim(pv, claim) && pv.Status.Phase != v1.VolumeReleased && (ref.Namespace != claim.Namespace || ref.Name != claim.Name):
		return fmt.Sprintf("volume %s belongs to claim %s/%s", pv.Name, ref.Namespace, ref.Name), ""
	case ref != nil && !volume.IsVolumeBoundToClaim(pv, claim):
		why = fmt.Sprintf("volume %s is Released: its claimRef is of an earlier claim, %s/%s", pv.Name, ref.Namespace, ref.Name)
		kept := pv.DeepCopy()
		kept.Spec.ClaimRef = &v1.ObjectReference{APIVersion: ref.APIVersion, Kind: ref.Kind, Namespace: claim.Namespace, Name: claim.Name}
		if change, err := e.kubectl.Patch(pv, kept); err == nil {
			advice = "If this claim is meant to have that one's data, hand the volume to it: " + change.Command
		}
		return why, advice
	case has.Cmp(*wanted) < 0:
		return fmt.Sprintf("it asks for %s, and volume %s has %s", wanted, pv.Name, has), ""
	case !volume.CheckAccessModes(claim, pv):
		return fmt.Sprintf("it asks for %v, and volume %s offers %v", claim.Spec.AccessModes, pv.Name, pv.Spec.AccessModes), ""
	case ref == nil && volume.GetPersistentVolumeClass(pv) != volume.GetPersistentVolumeClaimClass(claim):
		return fmt.Sprintf("its class is %q, and that of volume %s is %q", volume.GetPersistentVolumeClaimClass(claim), pv.Name, volume.GetPersistentVolumeClass(pv)), ""
	}
	return "", ""
}

// lacksDriver reports whether the name is that of a CSI driver, and the nodes show that none runs it.
func (e *Explainer) lacksDriver(name string) bool {
	nodes := cluster.All[*storagev1.CSINode](e.State)
	isCSI := slices.Contains(strings.Split(name, "."), "csi") || cluster.Get[*storagev1.CSIDriver](e.State, "", name) != nil
	return isCSI && len(nodes) > 0 && !slices.ContainsFunc(nodes, func(node *storagev1.CSINode) bool {
		return slices.ContainsFunc(node.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == name })
	})
}

// newestWarning returns the object's last Warning event with one of the reasons, or with any if none is given.
func (e *Explainer) newestWarning(object cluster.Object, reasons ...string) *v1.Event {
	var newest *v1.Event
	for _, event := range e.eventsByName()[cluster.NameOf(object)] {
		if isWarningAbout(event, object) && (len(reasons) == 0 || slices.Contains(reasons, event.Reason)) && (newest == nil || kube.LastSeen(event).After(kube.LastSeen(newest))) {
			newest = event
		}
	}
	return newest
}

func isWarningAbout(event *v1.Event, object cluster.Object) bool {
	about := event.InvolvedObject
	return event.Type == v1.EventTypeWarning && event.Namespace == object.GetNamespace() && about.Name == object.GetName() && about.Kind == cluster.KindOf(object).Name &&
		(cmp.Or(about.UID, object.GetUID()) == object.GetUID() || cluster.IsDraft(object))
}
