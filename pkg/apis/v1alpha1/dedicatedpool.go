package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DedicatedPool reserves a set of nodes for the pods of some namespaces. Berth sends members there first, with no
// toleration or affinity, and keeps every other pod that it schedules out.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=dpool
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=`.status.readyNodes`
// +kubebuilder:printcolumn:name="Namespaces",type=integer,JSONPath=`.status.memberNamespaces`
// +kubebuilder:printcolumn:name="CPU",type=string,JSONPath=`.status.summary.cpu`,description="CPU requested, of that allocatable"
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.status.summary.memory`,description="Memory requested, of that allocatable"
// +kubebuilder:printcolumn:name="Placement",type=string,JSONPath=`.spec.placement`,priority=1
// +kubebuilder:printcolumn:name="Outsiders",type=string,JSONPath=`.spec.outsiders`,priority=1
// +kubebuilder:printcolumn:name="Enforcement",type=string,JSONPath=`.spec.enforcement`
// +kubebuilder:printcolumn:name="Enforced",type=string,JSONPath=`.status.conditions[?(@.type=="Enforced")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Enforced")].reason`,priority=1
// +kubebuilder:printcolumn:name="Warnings",type=string,JSONPath=`.status.summary.warnings`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="has(self.spec.taint) || size(self.metadata.name) <= 63",message="the pool's name is the value of its default taint, which allows 63 characters: shorten the name, or set spec.taint"
type DedicatedPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which nodes are reserved, and for whom.
	//
	// +required
	Spec DedicatedPoolSpec `json:"spec"`

	// status is written by berth-controller, where that runs. Scheduling does not depend on it.
	//
	// +optional
	Status DedicatedPoolStatus `json:"status,omitzero"`
}

// DedicatedPoolSpec says which nodes are reserved, and for whom.
//
// +kubebuilder:validation:XValidation:rule="!has(self.lending) || self.outsiders == 'LastResort'",message="lending sets the terms for outsiders, and this pool refuses them: set outsiders to LastResort, or remove lending"
type DedicatedPoolSpec struct {
	// nodeSelector picks the pool's nodes by label. It may not be empty. A node in several pools takes a pod only
	// if each of them does.
	//
	// +required
	// +kubebuilder:validation:XValidation:rule="(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",message="an empty selector would reserve every node: add a label under matchLabels, or an entry under matchExpressions"
	NodeSelector Selector `json:"nodeSelector"`

	// members says whose pool this is. A pod is a member if any entry matches it; no toleration, selector or
	// affinity makes it one. With no entries the nodes are held empty.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Members []Member `json:"members,omitempty"`

	// placement says what members do when the pool has no room. Preferred: they spill to other nodes.
	// Required: they wait.
	//
	// +optional
	// +kubebuilder:default=Preferred
	Placement Placement `json:"placement,omitempty"`

	// outsiders says whether other pods may use the pool. Refuse: never. LastResort: when neither their own pools
	// nor the shared nodes have room. They never preempt a member there.
	//
	// +optional
	// +kubebuilder:default=Refuse
	Outsiders Outsiders `json:"outsiders,omitempty"`

	// lending sets the terms on which outsiders borrow the pool, and needs outsiders: LastResort. Left out, anyone
	// may borrow all of it, and keeps it.
	//
	// +optional
	Lending *Lending `json:"lending,omitempty"`

	// taint is the NoSchedule taint that marks the pool's nodes for other schedulers. Berth lets the pods that the
	// pool admits past it, and does not need it to be there. The default is dedicated=<the pool's name>.
	//
	// +optional
	Taint *Taint `json:"taint,omitempty"`

	// enforcement has berth-controller hold the pods of every scheduler to the pool. None: only pods that Berth
	// schedules follow the pool. Warn: the taint is kept on the pool's nodes, and creating an outsider's pod that
	// tolerates it or names one of the nodes draws a warning. Deny: as Warn, but such a pod is refused.
	//
	// +optional
	// +kubebuilder:default=None
	Enforcement Enforcement `json:"enforcement,omitempty"`

	// excludedDaemonSets names, as namespace/name, the DaemonSets that the pool's taint is meant to shut out. Enforcement
	// does not begin while the taint would shut any other out of a node that runs it.
	//
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=317
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9-]+/[a-z0-9.-]+$`
	ExcludedDaemonSets []string `json:"excludedDaemonSets,omitempty"`
}

// Member matches some pods: a pool's members, or its borrowers.
type Member struct {
	// namespaceSelector picks namespaces by label; {} is every namespace. It is required because anyone who can
	// create a pod can label it. To name one namespace, match its label kubernetes.io/metadata.name.
	//
	// +required
	NamespaceSelector *Selector `json:"namespaceSelector"`

	// podSelector narrows the entry to the pods with these labels. Left out, it is every pod of those namespaces.
	//
	// +optional
	PodSelector *Selector `json:"podSelector,omitempty"`

	// requests narrows the entry to the pods that request all of these resources, such as nvidia.com/gpu.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:Type=string
	// +kubebuilder:validation:items:MaxLength=317
	// +kubebuilder:validation:items:XValidation:rule="!format.qualifiedName().validate(self).hasValue() && (self in ['cpu', 'memory', 'ephemeral-storage'] || self.startsWith('hugepages-') || self.contains('/'))",message="must be a resource that a container can request: cpu, memory, ephemeral-storage, hugepages-<size>, or a name with a domain, such as nvidia.com/gpu"
	Requests []corev1.ResourceName `json:"requests,omitempty"`

	// resourceClaims narrows the entry to the pods that claim a device through Dynamic Resource Allocation.
	//
	// +optional
	ResourceClaims bool `json:"resourceClaims,omitempty"`
}

// Lending is the terms on which outsiders borrow a pool.
type Lending struct {
	// borrowers says which outsiders may use the pool, in entries like those of members. Left out, all may.
	// An empty list lets none in.
	//
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Borrowers []Member `json:"borrowers,omitzero"`

	// maxPercent is how much of each node's allocatable CPU, and of its memory, all outsiders together may request.
	// DaemonSet and static pods don't count.
	//
	// +optional
	// +kubebuilder:default=100
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxPercent *int32 `json:"maxPercent,omitempty"`

	// reclaim says what a member does when borrowers have its room. Always: it evicts as few as make it fit, whatever
	// their priority, and breaks no disruption budget. Never: it spills or waits.
	//
	// +optional
	// +kubebuilder:default=Always
	Reclaim Reclaim `json:"reclaim,omitempty"`
}

// Taint is the key and value of a NoSchedule taint.
type Taint struct {
	// key is the taint's key. It may not be one that Kubernetes uses for a node's health or for the control plane.
	//
	// +required
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:XValidation:rule="!format.qualifiedName().validate(self).hasValue()",message="must be a taint key, such as dedicated or example.com/pool: an optional DNS prefix and '/', then up to 63 letters, digits, '-', '_' or '.'"
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('node.kubernetes.io/') && !self.startsWith('node.cloudprovider.kubernetes.io/') && !(self in ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master', 'node-role.kubernetes.io/controlplane'])",message="this taint guards a node's health or the control plane, and members would be let past it: choose a key of your own, such as dedicated"
	Key string `json:"key"`

	// value is the taint's value. Left out, the taint has none.
	//
	// +optional
	Value LabelValue `json:"value,omitempty"`
}

// Placement says what a pool's members do when it has no room.
//
// +kubebuilder:validation:Enum=Preferred;Required
type Placement string

// The values of Placement.
const (
	PlacementPreferred Placement = "Preferred"
	PlacementRequired  Placement = "Required"
)

// Outsiders says whether pods that are not members may use a pool.
//
// +kubebuilder:validation:Enum=Refuse;LastResort
type Outsiders string

// The values of Outsiders.
const (
	OutsidersRefuse     Outsiders = "Refuse"
	OutsidersLastResort Outsiders = "LastResort"
)

// Reclaim says whether a pool's members evict its borrowers.
//
// +kubebuilder:validation:Enum=Always;Never
type Reclaim string

// The values of Reclaim.
const (
	ReclaimAlways Reclaim = "Always"
	ReclaimNever  Reclaim = "Never"
)

// Enforcement says how the pods of other schedulers are held to a pool.
//
// +kubebuilder:validation:Enum=None;Warn;Deny
type Enforcement string

// The values of Enforcement.
const (
	EnforcementNone Enforcement = "None"
	EnforcementWarn Enforcement = "Warn"
	EnforcementDeny Enforcement = "Deny"
)

// DedicatedPoolList is a list of pools.
//
// +kubebuilder:object:root=true
type DedicatedPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []DedicatedPool `json:"items"`
}
