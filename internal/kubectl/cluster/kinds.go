package cluster

import (
	"path"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Kind is a kind of object that bears on scheduling.
type Kind struct {
	Example    Object
	APIVersion string
	Name       string
	Resource   string
	Namespaced bool
	// loss is what an answer lacks when the kind can't be read.
	loss string
}

const (
	namespaced  = true
	clusterWide = false

	lossOwners  = "fixes may name the pod and not its workload"
	lossSpread  = "a workload's pods may be spread differently"
	lossVolumes = "volume claims are not checked"
	lossLimits  = "the limits and capacity of storage are not checked"
	lossDevices = "device claims are not checked"
)

// Kinds is everything that a State holds.
var Kinds = []*Kind{
	{&v1.Node{}, "v1", "Node", "nodes", clusterWide, ""},
	{&v1.Namespace{}, "v1", "Namespace", "namespaces", clusterWide, "pool membership that goes by a namespace's labels may be wrong"},
	{&v1.Pod{}, "v1", "Pod", "pods", namespaced, "nodes look emptier than they are"},
	{&v1alpha1.DedicatedPool{}, v1alpha1.GroupVersion.String(), "DedicatedPool", "dedicatedpools", clusterWide, "only pools formed by taints are counted"},
	{&kube.CiliumNode{}, "cilium.io/v2", "CiliumNode", "ciliumnodes", clusterWide, "Cilium's nodes seem to have no limit on addresses"},
	{&metricsv1beta1.NodeMetrics{}, "metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", clusterWide, "control-plane headroom leaves out measured usage"},
	{&appsv1.Deployment{}, "apps/v1", "Deployment", "deployments", namespaced, lossOwners},
	{&appsv1.ReplicaSet{}, "apps/v1", "ReplicaSet", "replicasets", namespaced, lossOwners},
	{&appsv1.StatefulSet{}, "apps/v1", "StatefulSet", "statefulsets", namespaced, lossOwners},
	{&appsv1.DaemonSet{}, "apps/v1", "DaemonSet", "daemonsets", namespaced, "their pods count as ordinary pods, and no node waits for one"},
	{&batchv1.Job{}, "batch/v1", "Job", "jobs", namespaced, lossOwners},
	{&v1.ReplicationController{}, "v1", "ReplicationController", "replicationcontrollers", namespaced, lossOwners},
	{&v1.Service{}, "v1", "Service", "services", namespaced, lossSpread},
	{&policyv1.PodDisruptionBudget{}, "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced, "plans leave out disruption budgets"},
	{&schedulingv1.PriorityClass{}, "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", clusterWide, "new pods have no priority"},
	{&nodev1.RuntimeClass{}, "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", clusterWide, "new pods lack their runtime's overhead and selector"},
	{&v1.LimitRange{}, "v1", "LimitRange", "limitranges", namespaced, "new pods lack their namespace's default requests"},
	{&coordinationv1.Lease{}, "coordination.k8s.io/v1", "Lease", "leases", namespaced, "a scheduler that has stopped may go unnoticed"},
	{&v1.PersistentVolumeClaim{}, "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced, lossVolumes},
	{&v1.PersistentVolume{}, "v1", "PersistentVolume", "persistentvolumes", clusterWide, lossVolumes},
	{&storagev1.StorageClass{}, "storage.k8s.io/v1", "StorageClass", "storageclasses", clusterWide, lossVolumes},
	{&storagev1.CSINode{}, "storage.k8s.io/v1", "CSINode", "csinodes", clusterWide, lossLimits},
	{&storagev1.CSIDriver{}, "storage.k8s.io/v1", "CSIDriver", "csidrivers", clusterWide, lossLimits},
	{&storagev1.CSIStorageCapacity{}, "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", namespaced, lossVolumes},
	{&storagev1.VolumeAttachment{}, "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", clusterWide, lossLimits},
	{&resourcev1.ResourceClaim{}, "resource.k8s.io/v1", "ResourceClaim", "resourceclaims", namespaced, lossDevices},
	{&resourcev1.ResourceClaimTemplate{}, "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", namespaced, "new pods' device claims are not checked"},
	{&resourcev1.ResourceSlice{}, "resource.k8s.io/v1", "ResourceSlice", "resourceslices", clusterWide, lossDevices},
	{&resourcev1.DeviceClass{}, "resource.k8s.io/v1", "DeviceClass", "deviceclasses", clusterWide, lossDevices},
	{&resourcev1.DeviceTaintRule{}, "resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules", clusterWide, "devices seem untainted"},
}

// KindOf returns the kind of an object, or nil if it has no bearing on scheduling.
func KindOf(object Object) *Kind {
	for _, kind := range Kinds {
		if reflect.TypeOf(kind.Example) == reflect.TypeOf(object) {
			return kind
		}
	}
	return nil
}

// GroupVersionKind returns the kind's full name.
func (k *Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Name)
}

// GroupVersionResource returns the full name of the kind's resource.
func (k *Kind) GroupVersionResource() schema.GroupVersionResource {
	return k.GroupVersionKind().GroupVersion().WithResource(k.Resource)
}

// String returns the resource as RBAC and Gap name it, such as "pods" or "deployments.apps".
func (k *Kind) String() string {
	return k.GroupVersionResource().GroupResource().String()
}

func (k *Kind) root() string {
	if k.APIVersion == "v1" {
		return "/api/v1"
	}
	return path.Join("/apis", k.APIVersion)
}

func (k *Kind) empty() Object {
	return k.Example.DeepCopyObject().(Object)
}
