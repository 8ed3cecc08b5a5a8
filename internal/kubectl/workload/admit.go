package workload

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
	systempriorities "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
	"k8s.io/kubernetes/plugin/pkg/admission/limitranger"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kubectl/cluster"
)

// Admit does to the state's drafts what admission and the volume controller would have done by the time a
// scheduler saw them. Call it once.
func Admit(state *cluster.State) {
	priorities := slices.Concat(cluster.All[*schedulingv1.PriorityClass](state), systempriorities.SystemPriorityClasses())
	ranges := cluster.All[*v1.LimitRange](state)
	for _, draft := range cluster.Where(state, isDraft[*v1.Pod]) {
		pod := draft.DeepCopy()
		setPriority(state, pod, priorities)
		setRuntime(state, pod)
		for _, limits := range ranges {
			if limits.Namespace == pod.Namespace {
				applyLimitRange(state, pod, limits)
			}
		}
		addOwnClaims(state, pod)
		state.Put(pod)
	}

	for _, draft := range cluster.Where(state, isDraft[*v1.PersistentVolume]) {
		if draft.Status.Phase == v1.VolumePending {
			available := draft.DeepCopy()
			available.Status.Phase = v1.VolumeAvailable
			state.Put(available)
		}
	}
	for _, draft := range cluster.Where(state, isDraft[*v1.PersistentVolumeClaim]) {
		claim := draft.DeepCopy()
		if class := DefaultClass(state); class != nil && !volume.PersistentVolumeClaimHasClass(claim) {
			claim.Spec.StorageClassName = &class.Name
		}
		bind(state, claim)
		state.Put(claim)
	}
	state.AddMissingNamespaces()
}

func isDraft[T cluster.Object](object T) bool { return cluster.IsDraft(object) }

func setPriority(state *cluster.State, pod *v1.Pod, classes []*schedulingv1.PriorityClass) {
	name := pod.Spec.PriorityClassName
	i := slices.IndexFunc(classes, func(class *schedulingv1.PriorityClass) bool {
		return class.Name == name || (name == "" && class.GlobalDefault)
	})
	switch {
	case pod.Spec.Priority != nil:
	case i >= 0:
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = &classes[i].Value, cmp.Or(pod.Spec.PreemptionPolicy, classes[i].PreemptionPolicy)
	case name != "":
		state.Notef("found no PriorityClass %s: its pods are given priority 0, but an API server without it would refuse them", name)
	}
}

func setRuntime(state *cluster.State, pod *v1.Pod) {
	name := ptr.Deref(pod.Spec.RuntimeClassName, "")
	if name == "" {
		return
	}
	class := cluster.Get[*nodev1.RuntimeClass](state, "", name)
	if class == nil {
		state.Notef("found no RuntimeClass %s: an API server without it would refuse the pods that name it", name)
		return
	}
	if class.Overhead != nil {
		pod.Spec.Overhead = class.Overhead.PodFixed
	}
	if class.Scheduling != nil {
		pod.Spec.NodeSelector = labels.Merge(class.Scheduling.NodeSelector, pod.Spec.NodeSelector)
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, class.Scheduling.Tolerations...)
	}
}

func applyLimitRange(state *cluster.State, pod *v1.Pod, limits *v1.LimitRange) {
	var internal core.Pod
	err := coreconversion.Convert_v1_Pod_To_core_Pod(pod.DeepCopy(), &internal, nil)
	if err == nil {
		err = limitranger.PodMutateLimitFunc(limits, &internal)
	}
	if err == nil {
		err = coreconversion.Convert_core_PodSpec_To_v1_PodSpec(&internal.Spec, &pod.Spec, nil)
	}
	if err == nil && limitranger.PodValidateLimitFunc(limits, &internal) != nil {
		state.Notef("the pods of %s are outside LimitRange %s, so the API server would refuse them", cluster.Ref(Owner(state, pod)), cluster.NameOf(limits))
	}
}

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

// bind gives a claim the volume that it would have at once, if there is one.
func bind(state *cluster.State, claim *v1.PersistentVolumeClaim) {
	class := cluster.Get[*storagev1.StorageClass](state, "", volume.GetPersistentVolumeClaimClass(claim))
	found := cluster.Get[*v1.PersistentVolume](state, "", claim.Spec.VolumeName)
	if claim.Spec.VolumeName == "" && !WaitsForConsumer(class) {
		suitable := cluster.Where(state, func(pv *v1.PersistentVolume) bool { return volume.CheckAccessModes(claim, pv) })
		// A claim whose selector is invalid matches nothing.
		found, _ = volume.FindMatchingVolume(claim, suitable, nil, nil, false, true)
		if found == nil && class != nil && class.Provisioner != volume.NotSupportedProvisioner {
			found = &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + claim.Namespace + "-" + claim.Name}}
			cluster.MarkDraft(found)
			state.Notef("StorageClass %s makes a volume before its pod has a node, and is taken to make one that every node can reach", class.Name)
		}
	}
	if found == nil {
		return
	}
	found = found.DeepCopy()
	found.Spec.ClaimRef, found.Status.Phase = &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}, v1.VolumeBound
	state.Put(found)
	claim.Spec.VolumeName, claim.Status.Phase = found.Name, v1.ClaimBound
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnBindCompleted, "yes")
}
