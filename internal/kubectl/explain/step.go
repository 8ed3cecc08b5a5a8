package explain

import (
	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/fix"
)

// Kind names a sort of step.
type Kind string

// The kinds of step.
const (
	UseScheduler       Kind = "UseScheduler"
	Reschedule         Kind = "Reschedule"
	RemoveGates        Kind = "RemoveGates"
	CorrectSelector    Kind = "CorrectSelector"
	DropSelector       Kind = "DropSelector"
	LabelNode          Kind = "LabelNode"
	CorrectToleration  Kind = "CorrectToleration"
	AddToleration      Kind = "AddToleration"
	Uncordon           Kind = "Uncordon"
	LowerResources     Kind = "LowerResources"
	SetMemoryLimit     Kind = "SetMemoryLimit"
	RaiseHeadroom      Kind = "RaiseHeadroom"
	RemoveAnnotation   Kind = "RemoveAnnotation"
	JoinPool           Kind = "JoinPool"
	OpenPool           Kind = "OpenPool"
	AllowSpill         Kind = "AllowSpill"
	DropHostPort       Kind = "DropHostPort"
	RelaxAffinity      Kind = "RelaxAffinity"
	RelaxSpread        Kind = "RelaxSpread"
	CorrectTopologyKey Kind = "CorrectTopologyKey"
	CorrectClaim       Kind = "CorrectClaim"
	SetStorageClass    Kind = "SetStorageClass"
	AddNode            Kind = "AddNode"
)

// Costs rank fixes by how far they go from what the pod's author and the cluster's owner meant.
const (
	costSlip   = 1.0 // It mends a mistake.
	costSmall  = 2.0 // It takes nothing from anyone.
	costGiveUp = 3.0 // The pod gives up something that it asked for.
	costPolicy = 4.0 // It changes who may use a node.
	costMoney  = 6.0
)

// step is one part of a fix: an edit of the pod, an edit of another object, or a new node.
type step struct {
	kind Kind
	// subject tells steps of one kind apart. A later step of the same kind and subject takes an earlier one's place.
	subject string
	summary string
	caution string
	cost    float64

	editPod fix.PodEdit

	object     cluster.Object
	editObject func(cluster.Object)
	// recreate is set if the API server would refuse editObject in place.
	recreate bool

	newNode *v1.Node
}

func (s step) key() string { return string(s.kind) + " " + s.subject }

// editing makes the step an edit of an object other than the pod.
func editing[T cluster.Object](s step, object T, edit func(T)) step {
	s.object, s.editObject = object, func(o cluster.Object) { edit(o.(T)) }
	return s
}

// just is the remedies of a reason whose steps cost nothing to work out.
func just(steps ...step) func() []step {
	return func() []step { return steps }
}
