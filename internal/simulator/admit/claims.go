package admit

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/simulator/cluster"
)

// DefaultClass returns the StorageClass that a claim gets if it names none, or nil.
func DefaultClass(state *cluster.State) *storagev1.StorageClass {
	marked := cluster.Where(state, func(class *storagev1.StorageClass) bool { return volumeutil.IsDefaultAnnotation(class.ObjectMeta) })
	if len(marked) == 0 {
		return nil
	}
	return slices.MaxFunc(marked, func(a, b *storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
}

// WaitsForConsumer reports whether the class leaves the choice of a volume to the scheduler.
func WaitsForConsumer(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// Claim adds a claim to the state as admission and the volume controller would leave it. It binds the claim to the volume
// that it would get at once, if there is one.
func (s *Server) Claim(claim *v1.PersistentVolumeClaim) {
	claim = claim.DeepCopy()
	if class := DefaultClass(s.state); class != nil && !volume.PersistentVolumeClaimHasClass(claim) {
		claim.Spec.StorageClassName = &class.Name
	}
	if found := s.volumeFor(claim); found != nil {
		found = found.DeepCopy()
		found.Spec.ClaimRef, found.Status.Phase = &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}, v1.VolumeBound
		s.state.Put(found)
		claim.Spec.VolumeName, claim.Status.Phase = found.Name, v1.ClaimBound
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
	}
	s.state.Put(claim)
}

func (s *Server) volumeFor(claim *v1.PersistentVolumeClaim) *v1.PersistentVolume {
	class := cluster.Get[*storagev1.StorageClass](s.state, "", volume.GetPersistentVolumeClaimClass(claim))
	if claim.Spec.VolumeName != "" || WaitsForConsumer(class) {
		return cluster.Get[*v1.PersistentVolume](s.state, "", claim.Spec.VolumeName)
	}
	suitable := slices.DeleteFunc(slices.Collect(maps.Values(s.unclaimed)), func(pv *v1.PersistentVolume) bool { return !volume.CheckAccessModes(claim, pv) })
	slices.SortFunc(suitable, kube.ByName)
	// A claim whose selector is invalid matches nothing.
	if found, _ := volume.FindMatchingVolume(claim, suitable, nil, nil, false, true); found != nil {
		return found
	}
	if class == nil || class.Provisioner == volume.NotSupportedProvisioner || !MayServe(s.state, class, claim, true) {
		return nil
	}
	made := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + claim.Namespace + "-" + claim.Name}}
	cluster.MarkDraft(made)
	s.Provisioned.Insert(class.Name)
	return made
}

// sharesVolumes says of well-known provisioners whether several nodes can mount one of their file systems.
var sharesVolumes = map[string]bool{
	"ebs.csi.aws.com": false, "ebs.csi.eks.amazonaws.com": false, "kubernetes.io/aws-ebs": false, "disk.csi.azure.com": false,
	"kubernetes.io/azure-disk": false, "pd.csi.storage.gke.io": false, "kubernetes.io/gce-pd": false, "cinder.csi.openstack.org": false,
	"csi.hetzner.cloud": false, "dobs.csi.digitalocean.com": false, "rancher.io/local-path": false, "openebs.io/local": false,
	"topolvm.io": false, "rbd.csi.ceph.com": false, "rook-ceph.rbd.csi.ceph.com": false,

	"efs.csi.aws.com": true, "file.csi.azure.com": true, "filestore.csi.storage.gke.io": true, "nfs.csi.k8s.io": true, "smb.csi.k8s.io": true,
	"cluster.local/nfs-subdir-external-provisioner": true, "k8s-sigs.io/nfs-subdir-external-provisioner": true,
	"cephfs.csi.ceph.com": true, "rook-ceph.cephfs.csi.ceph.com": true, "driver.longhorn.io": true,
}

// MayServe reports whether a class can make a volume with the claim's access modes. No API says, so a provisioner that is
// not well known, and has made no such volume, gets the answer given.
func MayServe(state *cluster.State, class *storagev1.StorageClass, claim *v1.PersistentVolumeClaim, otherwise bool) bool {
	if !slices.Contains(claim.Spec.AccessModes, v1.ReadWriteMany) || class.Provisioner == volume.NotSupportedProvisioner {
		return true
	}
	if shares, known := sharesVolumes[class.Provisioner]; known && ptr.Deref(claim.Spec.VolumeMode, "") != v1.PersistentVolumeBlock {
		return shares
	}
	return otherwise || len(cluster.Where(state, func(pv *v1.PersistentVolume) bool {
		return pv.Spec.StorageClassName == class.Name && volume.CheckAccessModes(claim, pv)
	})) > 0
}
