package volumeaccess

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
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

// tie is a ReadWriteOnce claim, and the pod whose node has it.
type tie struct {
	claim  string
	holder *v1.Pod
}

// ties finds the holders that counts accepts. It reads the snapshot, which has the pods that are being bound.
func (pl *volumeAccess) ties(pod *v1.Pod, mounts []mount, counts func(holder *v1.Pod) bool) []tie {
	var ties []tie
	snapshot := pl.handle.SnapshotSharedLister()
	for _, m := range mounts {
		key := framework.GetNamespacedName(pod.Namespace, m.claim)
		if m.claim == "" || !snapshot.StorageInfos().IsPVCUsedByPods(key) {
			continue
		}
		var users []*v1.Pod
		nodes, _ := snapshot.NodeInfos().List() // A snapshot's List can't fail.
		for _, info := range nodes {
			if info.GetPVCRefCounts()[key] == 0 || kube.IsNotReady(info.Node()) || pl.lacks(m.driver, info.Node().Name) {
				continue
			}
			for _, resident := range info.GetPods() {
				if user := resident.GetPod(); user.Namespace == pod.Namespace && uses(user, m.claim) && holds(user) && counts(user) {
					users = append(users, user)
				}
			}
		}
		if len(users) > 0 {
			ties = append(ties, tie{m.claim, slices.MinFunc(users, byClaimToVolume)})
		}
	}
	return ties
}

// lacks reports whether the node is known to have no such driver, so that no pod there can have the volume.
func (pl *volumeAccess) lacks(driver, node string) bool {
	return pl.listings.isKnown(driver) && !pl.listings.lists(driver, node) && !pl.listings.isRestarting(driver, node)
}

// byClaimToVolume decides among users on several nodes, of which only one has the volume: one that has started, or else the first to ask.
func byClaimToVolume(a, b *v1.Pod) int {
	if running := a.Status.Phase == v1.PodRunning; running != (b.Status.Phase == v1.PodRunning) {
		if running {
			return -1
		}
		return 1
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func uses(pod *v1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume v1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim
	})
}

func holds(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && !podutil.IsPodTerminal(pod) }

// isOtherRevision reports whether two pods are different versions of one Deployment, which must not be drawn to one disk.
func (pl *volumeAccess) isOtherRevision(pod, other *v1.Pod) bool {
	deployment := pl.deploymentOf(pod)
	return deployment != "" && deployment == pl.deploymentOf(other) && metav1.GetControllerOfNoCopy(pod).UID != metav1.GetControllerOfNoCopy(other).UID
}

func (pl *volumeAccess) deploymentOf(pod *v1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "ReplicaSet" {
		return ""
	}
	if set, err := pl.replicaSets.ReplicaSets(pod.Namespace).Get(owner.Name); err == nil && metav1.GetControllerOfNoCopy(set) != nil {
		return metav1.GetControllerOfNoCopy(set).Name
	}
	// A rollout's first pod may be seen before its ReplicaSet is.
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed {
		return name
	}
	return ""
}
