package workload

import (
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/rules"
)

// maxPods is the most pods that Kubernetes supports in a cluster.
const maxPods = 150_000

// Expand adds to the state the pods that a workload's controller would start with, and their claims.
// They have yet to go through Admit.
func Expand(state *cluster.State, workload cluster.Object) ([]*v1.Pod, error) {
	var nodes []*v1.Node
	count, first, controller := 0, 1, workload
	switch w := workload.(type) {
	case *appsv1.Deployment:
		count, controller = replicas(w.Spec.Replicas), replicaSetOf(w)
		state.Put(controller)
	case *appsv1.ReplicaSet:
		count = replicas(w.Spec.Replicas)
	case *v1.ReplicationController:
		count = replicas(w.Spec.Replicas)
	case *appsv1.StatefulSet:
		count, first = replicas(w.Spec.Replicas), int(ptr.Deref(w.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	case *batchv1.Job:
		if !ptr.Deref(w.Spec.Suspend, false) {
			count = min(replicas(w.Spec.Parallelism), int(ptr.Deref(w.Spec.Completions, maxPods+1)))
		}
	case *appsv1.DaemonSet:
		nodes = nodesWithout(state, w)
		count = len(nodes)
	}
	if count < 0 || count > maxPods {
		return nil, fmt.Errorf("%s asks for %d pods: it must be from 0 to %d, the most that a cluster holds", cluster.Ref(workload), count, maxPods)
	}
	template := Template(controller)
	if template == nil || len(template.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s has no containers in spec.template.spec", cluster.Ref(workload))
	}

	pods := make([]*v1.Pod, count)
	for i := range pods {
		pod := &v1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy(), Status: v1.PodStatus{Phase: v1.PodPending}}
		pod.Namespace, pod.Name, pod.OwnerReferences = workload.GetNamespace(), workload.GetName()+"-"+strconv.Itoa(first+i), ownedBy(controller)
		switch w := workload.(type) {
		case *appsv1.StatefulSet:
			addStatefulClaims(state, w, pod)
		case *appsv1.DaemonSet:
			pod.Name = w.Name + "-" + nodes[i].Name
			daemonutil.AddOrUpdateDaemonPodTolerations(&pod.Spec)
			pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity, nodes[i].Name)
		}
		for state.Find(pod) != nil {
			pod.Name += "-new"
		}
		objectfile.Default(pod)
		cluster.MarkDraft(pod)
		state.Put(pod)
		pods[i] = pod
	}
	return pods, nil
}

func replicas(count *int32) int { return int(ptr.Deref(count, 1)) }

func ownedBy(owner cluster.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, cluster.KindOf(owner).GroupVersionKind())}
}

// replicaSetOf matters because the scheduler spreads the pods of a ReplicaSet, and knows nothing of Deployments.
func replicaSetOf(deployment *appsv1.Deployment) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: deployment.Name + "-draft", OwnerReferences: ownedBy(deployment)},
		Spec:       appsv1.ReplicaSetSpec{Replicas: deployment.Spec.Replicas, Selector: deployment.Spec.Selector, Template: *deployment.Spec.Template.DeepCopy()},
	}
	set.Spec.Template.Labels = labels.Merge(set.Spec.Template.Labels, labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: "draft"})
	cluster.MarkDraft(set)
	return set
}

// nodesWithout returns the nodes that should run one of the set's pods, and have none.
func nodesWithout(state *cluster.State, set *appsv1.DaemonSet) []*v1.Node {
	covered := map[string]bool{}
	for _, pod := range PodsOf(state, set) {
		if node, err := daemonutil.GetTargetNodeName(pod); err == nil {
			covered[node] = true
		}
	}
	return cluster.Where(state, func(node *v1.Node) bool {
		return !covered[node.Name] && rules.DaemonShouldRun(klog.Background(), set, node)
	})
}

func addStatefulClaims(state *cluster.State, set *appsv1.StatefulSet, pod *v1.Pod) {
	pod.Labels = labels.Merge(pod.Labels, labels.Set{appsv1.StatefulSetPodNameLabel: pod.Name})
	for _, template := range set.Spec.VolumeClaimTemplates {
		claim := template.DeepCopy()
		claim.Namespace, claim.Name = pod.Namespace, template.Name+"-"+pod.Name
		addIfMissing(state, claim)
		pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == template.Name }), v1.Volume{
			Name: template.Name, VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
		})
	}
}

// addOwnClaims makes the claims that controllers make for each pod: ephemeral volumes, and devices by template.
func addOwnClaims(state *cluster.State, pod *v1.Pod) {
	own := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: pod.Namespace, Name: name, OwnerReferences: ownedBy(pod)}
	}
	for i, volume := range pod.Spec.Volumes {
		if source := volume.Ephemeral; source != nil && source.VolumeClaimTemplate != nil {
			name := ephemeral.VolumeClaimName(pod, &pod.Spec.Volumes[i])
			addIfMissing(state, &v1.PersistentVolumeClaim{ObjectMeta: own(name), Spec: *source.VolumeClaimTemplate.Spec.DeepCopy()})
		}
	}
	if len(pod.Status.ResourceClaimStatuses) > 0 {
		return
	}
	for _, wanted := range pod.Spec.ResourceClaims {
		template := cluster.Get[*resourcev1.ResourceClaimTemplate](state, pod.Namespace, ptr.Deref(wanted.ResourceClaimTemplateName, ""))
		status := v1.PodResourceClaimStatus{Name: wanted.Name}
		if template != nil {
			status.ResourceClaimName = new(pod.Name + "-" + wanted.Name)
			addIfMissing(state, &resourcev1.ResourceClaim{ObjectMeta: own(*status.ResourceClaimName), Spec: *template.Spec.Spec.DeepCopy()})
		} else if wanted.ResourceClaimTemplateName == nil || !state.Hides("resourceclaimtemplates.resource.k8s.io") {
			continue
		}
		pod.Status.ResourceClaimStatuses = append(pod.Status.ResourceClaimStatuses, status)
	}
}

func addIfMissing(state *cluster.State, object cluster.Object) {
	if state.Find(object) == nil {
		objectfile.Default(object)
		cluster.MarkDraft(object)
		state.Put(object)
	}
}

// ExpandDrafts expands each hand-written workload that has no pods in the state.
func ExpandDrafts(state *cluster.State) {
	var drafts []cluster.Object
	for _, kind := range cluster.Kinds {
		if _, isRC := kind.Example.(*v1.ReplicationController); !isRC && Template(kind.Example) == nil {
			continue
		}
		for _, object := range state.OfKind(kind) {
			if cluster.IsDraft(object) && Controller(state, object) == nil && len(PodsOf(state, object)) == 0 {
				drafts = append(drafts, object)
			}
		}
	}
	for _, draft := range drafts {
		if _, err := Expand(state, draft); err != nil {
			state.Notef("%v, so it is left out", err)
		}
	}
}
