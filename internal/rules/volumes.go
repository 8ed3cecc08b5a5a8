package rules

import (
	v1 "k8s.io/api/core/v1"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/kubernetes/pkg/volume"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
)

// MultiAttaches reports whether the attach controller lets a volume with these access modes be on several nodes at once.
func MultiAttaches(modes []v1.PersistentVolumeAccessMode) bool {
	return volumeutil.IsMultiAttachAllowed(&volume.Spec{PersistentVolume: &v1.PersistentVolume{Spec: v1.PersistentVolumeSpec{AccessModes: modes}}})
}

// CSIName returns the CSI driver that an in-tree provisioner has migrated to, and any other name as it is.
func CSIName(provisioner string) string {
	if name, err := csitranslation.New().GetCSINameFromInTreeName(provisioner); err == nil {
		return name
	}
	return provisioner
}
