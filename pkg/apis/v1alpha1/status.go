package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DedicatedPoolStatus is what berth-controller last saw of a pool. A figure that it has no right to read is left out.
type DedicatedPoolStatus struct {
	// observedGeneration is the metadata.generation that this status describes.
	//
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// nodes is how many nodes the pool selects.
	//
	// +optional
	Nodes *int32 `json:"nodes,omitempty"`

	// readyNodes is how many of them are Ready.
	//
	// +optional
	ReadyNodes *int32 `json:"readyNodes,omitempty"`

	// memberNamespaces is how many namespaces can hold members.
	//
	// +optional
	MemberNamespaces *int32 `json:"memberNamespaces,omitempty"`

	// requested adds up the requests of the unfinished pods on the pool's nodes, whether members or not.
	//
	// +optional
	Requested *Resources `json:"requested,omitempty"`

	// allocatable adds up what the pool's nodes offer to pods.
	//
	// +optional
	Allocatable *Resources `json:"allocatable,omitempty"`

	// summary is the text of kubectl's columns. Programs should read the other fields.
	//
	// +optional
	Summary Summary `json:"summary,omitzero"`

	// conditions say whether the pool is Enforced, and what is wrong with it: NoNodes, Overlap, TaintConflict,
	// CoversAllWorkers and MissingRights are warnings when True.
	//
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Resources is an amount of CPU and of memory.
type Resources struct {
	// cpu is in cores.
	//
	// +required
	CPU resource.Quantity `json:"cpu"`

	// memory is in bytes.
	//
	// +required
	Memory resource.Quantity `json:"memory"`
}

// Summary is a pool's status, rounded for people.
type Summary struct {
	// cpu is requested and allocatable CPU, such as 1500m/8.
	//
	// +optional
	CPU string `json:"cpu,omitempty"`

	// memory is requested and allocatable memory, such as 2Gi/31.3Gi.
	//
	// +optional
	Memory string `json:"memory,omitempty"`

	// warnings lists the conditions that report a problem.
	//
	// +optional
	Warnings string `json:"warnings,omitempty"`
}

// The types of a pool's conditions. All but ConditionEnforced report a problem when they are True.
const (
	// ConditionEnforced says whether the pods of every scheduler are held to the pool.
	ConditionEnforced = "Enforced"
	// ConditionNoNodes says that the pool selects no node.
	ConditionNoNodes = "NoNodes"
	// ConditionOverlap says that some of the pool's nodes are in another pool too.
	ConditionOverlap = "Overlap"
	// ConditionTaintConflict says that the pool's taint can't go on a node, or also stands for other members.
	ConditionTaintConflict = "TaintConflict"
	// ConditionCoversAllWorkers says that the pool leaves no worker for anyone else.
	ConditionCoversAllWorkers = "CoversAllWorkers"
	// ConditionMissingRights says that berth-controller lacks a right that it needs for the pool.
	ConditionMissingRights = "MissingRights"
)

// The reasons of ConditionEnforced.
const (
	// ReasonAtAdmission is True: nodes are tainted as they register, and members are given the toleration.
	ReasonAtAdmission = "AtAdmission"
	// ReasonWindowRemains is True, on a server with no mutating policies: a new node is tainted after it registers.
	ReasonWindowRemains = "WindowRemains"
	// ReasonNotRequested means that spec.enforcement is None.
	ReasonNotRequested = "NotRequested"
	// ReasonCleanupPending means that spec.enforcement is None, and a taint or policy of the pool is still there.
	ReasonCleanupPending = "CleanupPending"
	// ReasonInvalidSpec means that the pool can't be evaluated.
	ReasonInvalidSpec = "InvalidSpec"
	// ReasonMissingRights means that berth-controller may not do what enforcement takes.
	ReasonMissingRights = "MissingRights"
	// ReasonDaemonSetsShutOut means that enforcement waits, since the taint would shut a DaemonSet out of a node that runs it.
	ReasonDaemonSetsShutOut = "DaemonSetsShutOut"
	// ReasonPolicyWriteFailed means that the API server did not accept one of the pool's policies.
	ReasonPolicyWriteFailed = "PolicyWriteFailed"
	// ReasonPoliciesPending means that a policy has not answered its probe yet.
	ReasonPoliciesPending = "PoliciesPending"
	// ReasonTaintsPending means that some of the pool's nodes are not tainted yet.
	ReasonTaintsPending = "TaintsPending"
	// ReasonTaintConflict means that the taint can't keep every outsider off the pool's nodes.
	ReasonTaintConflict = "TaintConflict"
)
