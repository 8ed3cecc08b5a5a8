package workload

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	deploymentutil "k8s.io/kubernetes/pkg/controller/deployment/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/simulator/admit"
	"berth.dev/berth/internal/simulator/cluster"
)

// madeUpSuffix ends the UID of a draft that is in no file: it stands for what a controller would create.
const madeUpSuffix = "/made-up"

// MarkMadeUp gives a UID to an object that is in neither the cluster nor the files.
func MarkMadeUp(object cluster.Object) {
	cluster.MarkDraft(object)
	object.SetUID(object.GetUID() + madeUpSuffix)
}

// IsMadeUp reports whether the object is in neither the cluster nor the files, so that no command can reach it.
func IsMadeUp(object cluster.Object) bool {
	return strings.HasSuffix(string(object.GetUID()), madeUpSuffix)
}

// Maker makes pods as a workload's controller does. They share all that they can, so never change one.
type Maker struct {
	// Controller is the workload, or the ReplicaSet or Job that it works through. It may not be in the state yet.
	Controller cluster.Object

	state *cluster.State
	name  string
	first v1.Pod
	next  int
}

// NewMaker returns a Maker of pods from a template, which is the workload's own or a Prototype.
func NewMaker(state *cluster.State, workload cluster.Object, template *v1.PodTemplateSpec) *Maker {
	m := &Maker{Controller: workload, state: state, name: workload.GetName()}
	template = template.DeepCopy()
	var added labels.Set
	switch w := workload.(type) {
	case *appsv1.Deployment:
		set := CurrentReplicaSet(state, w)
		if set == nil {
			set = newReplicaSet(w)
		}
		if hash := set.Spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
			added = labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: hash}
		}
		m.Controller = set
	case *batchv1.CronJob:
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name + "-next", OwnerReferences: ownedBy(w)}, Spec: w.Spec.JobTemplate.Spec}
		MarkMadeUp(job)
		m.Controller = job
	case *appsv1.DaemonSet:
		daemonutil.AddOrUpdateDaemonPodTolerations(&template.Spec)
	}
	if job, isJob := m.Controller.(*batchv1.Job); isJob {
		added = labels.Set{batchv1.JobNameLabel: job.Name, "job-name": job.Name}
	}
	m.first = v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: workload.GetNamespace(), Labels: labels.Merge(template.Labels, added), Annotations: template.Annotations, OwnerReferences: ownedBy(m.Controller),
		},
		Spec: template.Spec, Status: v1.PodStatus{Phase: v1.PodPending},
	}
	objectfile.Default(&m.first)
	return m
}

// Next returns a pod under the next name that is free. For a StatefulSet, that is its first missing ordinal.
func (m *Maker) Next() *v1.Pod {
	first := 1
	if set, isSet := m.Controller.(*appsv1.StatefulSet); isSet {
		first = FirstOrdinal(set)
	}
	for {
		ordinal := first + m.next
		m.next++
		if cluster.Get[*v1.Pod](m.state, m.first.Namespace, OrdinalName(m.name, ordinal)) == nil {
			return m.Ordinal(ordinal)
		}
	}
}

// Ordinal returns the pod with a number, whether or not the state has one of that name.
func (m *Maker) Ordinal(ordinal int) *v1.Pod {
	pod := m.named(OrdinalName(m.name, ordinal))
	set, isSet := m.Controller.(*appsv1.StatefulSet)
	if !isSet {
		return pod
	}
	pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.Itoa(ordinal)})
	for i, template := range set.Spec.VolumeClaimTemplates {
		source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: StatefulClaimName(&set.Spec.VolumeClaimTemplates[i], pod)}
		others := slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v v1.Volume) bool { return v.Name == template.Name })
		pod.Spec.Volumes = append(others, v1.Volume{Name: template.Name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
	}
	return pod
}

// On returns a DaemonSet's pod for a node.
func (m *Maker) On(node string) *v1.Pod {
	name := m.name + "-" + node
	for cluster.Get[*v1.Pod](m.state, m.first.Namespace, name) != nil {
		name += "-new"
	}
	pod := m.named(name)
	pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity.DeepCopy(), node)
	return pod
}

// Successor returns the pod that the controller would make in place of one.
func (m *Maker) Successor(pod *v1.Pod) *v1.Pod {
	switch controller := m.Controller.(type) {
	case *appsv1.StatefulSet:
		if ordinal, numbered := OrdinalOf(controller, pod); numbered {
			return m.Ordinal(ordinal)
		}
	case *appsv1.DaemonSet:
		return m.On(DaemonNode(pod))
	}
	return m.Next()
}

// OrdinalOf returns the number of a StatefulSet's pod, and whether it has one.
func OrdinalOf(set *appsv1.StatefulSet, pod *v1.Pod) (int, bool) {
	ordinal, err := strconv.Atoi(strings.TrimPrefix(pod.Name, set.Name+"-"))
	return ordinal, err == nil
}

// podBytes estimates the memory that each pod takes on its way through the scheduler, beside what the pods share.
func (m *Maker) podBytes() int {
	const object, perEncodedByte = 6 << 10, 16
	spec := &m.first.Spec
	claims, own := len(spec.ResourceClaims), 0
	for _, volume := range spec.Volumes {
		if volume.Ephemeral != nil {
			claims, own = claims+1, own+volume.Size()
		}
	}
	switch set := m.Controller.(type) {
	case *appsv1.StatefulSet:
		claims, own = claims+len(set.Spec.VolumeClaimTemplates), own+m.first.ObjectMeta.Size()
		own += (&v1.PodSpec{Volumes: spec.Volumes}).Size() + (&v1.PersistentVolumeClaimList{Items: set.Spec.VolumeClaimTemplates}).Size()
	case *appsv1.DaemonSet:
		own += spec.Affinity.Size()
	}
	if admit.UsesLabelKeys(spec) {
		own += m.first.Size()
	}
	return (1+claims)*object + own*perEncodedByte
}

func (m *Maker) named(name string) *v1.Pod {
	pod := m.first
	pod.Name = name
	MarkMadeUp(&pod)
	return &pod
}

// OrdinalName returns the name of a workload's numbered pod.
func OrdinalName(workload string, ordinal int) string { return workload + "-" + strconv.Itoa(ordinal) }

// FirstOrdinal returns the number of a StatefulSet's first pod.
func FirstOrdinal(set *appsv1.StatefulSet) int {
	return int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
}

func ownedBy(owner cluster.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, cluster.KindOf(owner).GroupVersionKind())}
}

// CurrentReplicaSet returns the ReplicaSet with a Deployment's present template, or nil.
func CurrentReplicaSet(state *cluster.State, deployment *appsv1.Deployment) *appsv1.ReplicaSet {
	sets := slices.DeleteFunc(replicaSetsOf(state, deployment), func(set *appsv1.ReplicaSet) bool {
		return !deploymentutil.EqualIgnoreHash(&set.Spec.Template, &deployment.Spec.Template)
	})
	if len(sets) == 0 {
		return nil
	}
	// In a snapshot, templates that differ only in what it redacts look the same.
	return slices.MaxFunc(sets, func(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revision(a), revision(b)) })
}

func revision(set *appsv1.ReplicaSet) int64 {
	number, _ := deploymentutil.Revision(set) // One that can't be parsed counts as the oldest.
	return number
}

func replicaSetsOf(state *cluster.State, deployment *appsv1.Deployment) []*appsv1.ReplicaSet {
	return slices.SortedFunc(cluster.ControlledBy[*appsv1.ReplicaSet](state, deployment.UID), kube.ByName)
}

// newReplicaSet matters because the scheduler spreads the pods of a ReplicaSet, and knows nothing of Deployments.
func newReplicaSet(deployment *appsv1.Deployment) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: deployment.Name + "-draft", OwnerReferences: ownedBy(deployment)},
		Spec:       appsv1.ReplicaSetSpec{Replicas: deployment.Spec.Replicas, Selector: deployment.Spec.Selector, Template: *deployment.Spec.Template.DeepCopy()},
	}
	set.Spec.Template.Labels = labels.Merge(set.Spec.Template.Labels, labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: "draft"})
	MarkMadeUp(set)
	return set
}

// Revisions tells a workload's present pods from those of its earlier templates.
type Revisions struct {
	workload cluster.Object
	current  *appsv1.ReplicaSet
	// surging holds the nodes for which a DaemonSet has a pod waiting. Any pod of its that runs there is an old one.
	surging sets.Set[string]
}

// RevisionsOf looks up a workload's present revision.
func RevisionsOf(state *cluster.State, workload cluster.Object) Revisions {
	r := Revisions{workload: workload}
	if set, isSet := workload.(*appsv1.DaemonSet); isSet {
		r.surging = sets.New[string]()
		for pod := range cluster.ControlledBy[*v1.Pod](state, set.UID) {
			if Waiting(pod) && !IsMadeUp(pod) {
				r.surging.Insert(DaemonNode(pod))
			}
		}
	}
	deployment, isDeployment := workload.(*appsv1.Deployment)
	if !isDeployment {
		return r
	}
	r.current = CurrentReplicaSet(state, deployment)
	// Files that people write often give a Deployment's one ReplicaSet in brief. A stored Deployment has a generation.
	if own := replicaSetsOf(state, deployment); r.current == nil && len(own) == 1 && deployment.Generation == 0 {
		r.current = own[0]
	}
	return r
}

// IsCurrent reports whether a pod of the workload comes from its present template, as far as anything shows.
func (r Revisions) IsCurrent(pod *v1.Pod) bool {
	if IsMadeUp(pod) {
		return true
	}
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	switch w := r.workload.(type) {
	case *appsv1.Deployment:
		return r.current != nil && metav1.IsControlledBy(pod, r.current)
	case *appsv1.StatefulSet:
		return agree(w.Status.UpdateRevision, pod.Labels[appsv1.ControllerRevisionHashLabelKey])
	case *appsv1.DaemonSet:
		return !r.surging.Has(pod.Spec.NodeName) && agree(w.Annotations[appsv1.DeprecatedTemplateGeneration], pod.Labels["pod-template-generation"])
	}
	return true
}
