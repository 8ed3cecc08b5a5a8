package rules

import csitranslation "k8s.io/csi-translation-lib"

// CSIName returns the CSI driver that an in-tree provisioner has migrated to, and any other name as it is.
func CSIName(provisioner string) string {
	if name, err := csitranslation.New().GetCSINameFromInTreeName(provisioner); err == nil {
		return name
	}
	return provisioner
}
