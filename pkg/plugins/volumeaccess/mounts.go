package volumeaccess

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/rules"
)

// mount is one of a pod's volumes that needs a driver, or can be on only one node.
type mount struct {
	// driver is a CSI driver, or the provisioner of an unbound claim, which may be none.
	driver string
	// isCSI is set if the driver surely is one.
	isCSI bool
	// claim is set for a ReadWriteOnce volume that must be attached.
	claim string
}

// Every in-tree driver that can be translated has migrated in the versions that Berth supports.
var translator = csitranslation.New()

func (pl *volumeAccess) mountsOf(pod *v1.Pod) []mount {
	var mounts []mount
	for i := range pod.Spec.Volumes {
		var m mount
		switch volume := &pod.Spec.Volumes[i]; {
		case volume.PersistentVolumeClaim != nil:
			m = pl.claimMount(pod.Namespace, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			m = pl.claimMount(pod.Namespace, ephemeral.VolumeClaimName(pod, volume))
		case volume.CSI != nil:
			m.driver, m.isCSI = volume.CSI.Driver, true
		case translator.IsInlineMigratable(volume):
			inTree, _ := translator.GetInTreePluginNameFromSpec(nil, volume) // It has one, being migratable.
			m.driver = rules.CSIName(inTree)
		}
		if m != (mount{}) {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// claimMount leaves a missing claim, volume or class to VolumeBinding, which refuses the pod.
func (pl *volumeAccess) claimMount(namespace, name string) mount {
	claim, err := pl.claims.PersistentVolumeClaims(namespace).Get(name)
	if err != nil {
		return mount{}
	}
	var m mount
	var attached bool
	modes := claim.Spec.AccessModes
	if pv, err := pl.volumes.Get(claim.Spec.VolumeName); err == nil {
		m.driver, m.isCSI, modes = driverOf(pv), pv.Spec.CSI != nil, pv.Spec.AccessModes
		attached = pv.Spec.ISCSI != nil || pv.Spec.FC != nil || (m.driver != "" && pl.attaches(m.driver))
	} else if class, err := pl.classes.Get(volumehelper.GetPersistentVolumeClaimClass(claim)); err == nil {
		m.driver = rules.CSIName(class.Provisioner)
		attached = pl.listings.isKnown(m.driver) && pl.attaches(m.driver)
	}
	if attached && slices.Contains(modes, v1.ReadWriteOnce) && !rules.MultiAttaches(modes) {
		m.claim = name
	}
	return m
}

func driverOf(pv *v1.PersistentVolume) string {
	if pv.Spec.CSI != nil {
		return pv.Spec.CSI.Driver
	}
	inTree, _ := translator.GetInTreePluginNameFromSpec(pv, nil) // It is empty for NFS, local volumes and the like.
	return rules.CSIName(inTree)
}

// attaches follows Kubernetes, which attaches the volumes of a driver that has no CSIDriver object.
func (pl *volumeAccess) attaches(name string) bool {
	driver, err := pl.drivers.Get(name)
	return err != nil || ptr.Deref(driver.Spec.AttachRequired, true)
}
