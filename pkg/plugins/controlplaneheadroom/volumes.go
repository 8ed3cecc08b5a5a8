package controlplaneheadroom

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// localProvisioners returns the common provisioners whose volumes stay on one node.
func localProvisioners() []string {
	return []string{
		"kubernetes.io/no-provisioner",
		"rancher.io/local-path",
		// local-path's Helm chart names its provisioner after the release.
		"cluster.local/local-path-provisioner", "cluster.local/local-path-storage-local-path-provisioner",
		"microk8s.io/hostpath",
		"openebs.io/local", "local.csi.openebs.io", "zfs.csi.openebs.io", "rawfile.csi.openebs.io",
		"topolvm.io",
		"directpv-min-io",
		"kubevirt.io.hostpath-provisioner",
	}
}

// localClaims returns the pod's claims that would get a volume on whichever node the pod goes to. A generic ephemeral
// volume is left out, since it goes with its pod. VolumeBinding holds a pod whose claim or class is missing.
func (pl *controlPlaneHeadroom) localClaims(pod *v1.Pod) []*v1.PersistentVolumeClaim {
	var local []*v1.PersistentVolumeClaim
	for _, name := range claimNames(pod) {
		if claim, err := pl.claims.PersistentVolumeClaims(pod.Namespace).Get(name); err == nil && pl.isLocalAndUnbound(claim) {
			local = append(local, claim)
		}
	}
	return local
}

func (pl *controlPlaneHeadroom) isLocalAndUnbound(claim *v1.PersistentVolumeClaim) bool {
	class, err := pl.classes.Get(storagehelpers.GetPersistentVolumeClaimClass(claim))
	return claim.Spec.VolumeName == "" && err == nil && slices.Contains(pl.policy.LocalProvisioners, class.Provisioner)
}

func claimNames(pod *v1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}
