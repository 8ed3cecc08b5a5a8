package volumeaccess

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kube"
)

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
