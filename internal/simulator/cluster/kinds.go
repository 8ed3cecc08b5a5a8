package cluster

import (
	"reflect"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/scheduler/schedconfig"
)

// Kind is a kind of object that bears on scheduling.
type Kind = kube.Kind

const (
	namespaced  = true
	clusterWide = false

	lossOwners  = "fixes may name the pod and not its workload"
	lossSpread  = "a workload's pods may be spread differently"
	lossVolumes = "volume claims are not checked"
	lossLimits  = "the limits and capacity of storage are not checked"
	lossDevices = "device claims are not checked"
	lossOptIn   = "opting in by policy is not checked"
)

// Kinds is everything that a State holds: what the in-tree plugins and the reports read, and what Berth's plugins do.
var Kinds = withPluginInputs([]*Kind{
	kind(&v1.Node{}, "v1", "Node", "nodes", clusterWide, ""),
	kind(&v1.Namespace{}, "v1", "Namespace", "namespaces", clusterWide, "pool membership that goes by a namespace's labels may be wrong"),
	kind(&v1.Pod{}, "v1", "Pod", "pods", namespaced, "nodes look emptier than they are"),
	kind(&appsv1.Deployment{}, "apps/v1", "Deployment", "deployments", namespaced, lossOwners),
	kind(&appsv1.ReplicaSet{}, "apps/v1", "ReplicaSet", "replicasets", namespaced, lossOwners),
	kind(&appsv1.StatefulSet{}, "apps/v1", "StatefulSet", "statefulsets", namespaced, lossOwners),
	kind(&batchv1.Job{}, "batch/v1", "Job", "jobs", namespaced, lossOwners),
	kind(&batchv1.CronJob{}, "batch/v1", "CronJob", "cronjobs", namespaced, lossOwners),
	kind(&v1.ReplicationController{}, "v1", "ReplicationController", "replicationcontrollers", namespaced, lossOwners),
	kind(&v1.Service{}, "v1", "Service", "services", namespaced, lossSpread),
	kind(&policyv1.PodDisruptionBudget{}, "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", namespaced, "plans leave out disruption budgets"),
	kind(&schedulingv1.PriorityClass{}, "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", clusterWide, "new pods have no priority"),
	kind(&nodev1.RuntimeClass{}, "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", clusterWide, "new pods lack their runtime's overhead and selector"),
	kind(&v1.LimitRange{}, "v1", "LimitRange", "limitranges", namespaced, "new pods lack their namespace's default requests"),
	kind(&v1.ResourceQuota{}, "v1", "ResourceQuota", "resourcequotas", namespaced, "new pods are not held to quotas"),
	{
		Example: &v1.Event{}, APIVersion: "v1", Name: "Event", Resource: "events", Namespaced: true,
		Loss: "what controllers and kubelets have reported is missing", FieldSelector: "type=" + v1.EventTypeWarning + ",reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy",
	},
	{
		Example: &coordinationv1.Lease{}, APIVersion: "coordination.k8s.io/v1", Name: "Lease", Resource: "leases", Namespaced: true,
		Loss: "a scheduler that has stopped may go unnoticed", FieldSelector: "metadata.namespace!=" + v1.NamespaceNodeLease,
	},
	kind(&v1.PersistentVolumeClaim{}, "v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced, lossVolumes),
	kind(&v1.PersistentVolume{}, "v1", "PersistentVolume", "persistentvolumes", clusterWide, lossVolumes),
	kind(&storagev1.StorageClass{}, "storage.k8s.io/v1", "StorageClass", "storageclasses", clusterWide, lossVolumes),
	kind(&storagev1.CSINode{}, "storage.k8s.io/v1", "CSINode", "csinodes", clusterWide, lossLimits),
	kind(&storagev1.CSIDriver{}, "storage.k8s.io/v1", "CSIDriver", "csidrivers", clusterWide, lossLimits),
	kind(&storagev1.CSIStorageCapacity{}, "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", namespaced, lossVolumes),
	kind(&storagev1.VolumeAttachment{}, "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", clusterWide, lossLimits),
	kind(&resourcev1.ResourceClaim{}, "resource.k8s.io/v1", "ResourceClaim", "resourceclaims", namespaced, lossDevices),
	kind(&resourcev1.ResourceClaimTemplate{}, "resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates", namespaced, "new pods' device claims are not checked"),
	kind(&resourcev1.ResourceSlice{}, "resource.k8s.io/v1", "ResourceSlice", "resourceslices", clusterWide, lossDevices),
	kind(&resourcev1.DeviceClass{}, "resource.k8s.io/v1", "DeviceClass", "deviceclasses", clusterWide, lossDevices),
	kind(&resourcev1.DeviceTaintRule{}, "resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules", clusterWide, "devices seem untainted"),
	kind(&admissionv1.MutatingAdmissionPolicy{}, "admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies", clusterWide, lossOptIn),
	kind(&admissionv1.MutatingAdmissionPolicyBinding{}, "admissionregistration.k8s.io/v1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", clusterWide, lossOptIn),
})

func kind(example Object, apiVersion, name, resource string, namespaced bool, loss string) *Kind {
	return &Kind{Example: example, APIVersion: apiVersion, Name: name, Resource: resource, Namespaced: namespaced, Loss: loss}
}

func withPluginInputs(kinds []*Kind) []*Kind {
	for _, definition := range schedconfig.Plugins {
		for _, input := range definition.Inputs {
			if !slices.ContainsFunc(kinds, func(known *Kind) bool { return known.String() == input.String() }) {
				kinds = append(kinds, input.Kind)
			}
		}
	}
	return kinds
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
