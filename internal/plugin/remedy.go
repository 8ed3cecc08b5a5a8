package plugin

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
)

// Costs rank fixes by how far they go from what the pod's author and the cluster's owner meant.
const (
	CostTypo   = 1.0 // It mends a mistake.
	CostSmall  = 2.0 // It takes nothing from anyone.
	CostGiveUp = 3.0 // The pod gives up something that it asked for.
	CostPolicy = 4.0 // It changes who may use a node.
	CostMoney  = 6.0
)

// RemedyKind names a sort of remedy in explain's JSON, such as AddToleration.
type RemedyKind string

// Remedy is one step of a fix: an edit of the pod, an edit of another object, or new nodes. explain offers it only
// if the API server would accept it, and after following the workload's rollout with it applied.
type Remedy struct {
	Kind RemedyKind
	// Subject tells remedies of one kind apart. A later one of the same kind and subject replaces an earlier one.
	Subject string
	Summary string
	Caution string
	Cost    float64

	EditPod func(*v1.PodTemplateSpec)

	Object     kube.Object
	EditObject func(kube.Object)
	// Recreate is set if the API server would refuse EditObject in place.
	Recreate bool

	// NodeLike is the node to add copies of, and Nodes is how many.
	NodeLike *v1.Node
	Nodes    int

	// Stronger, if set, returns the remedy for that many times as many pods, for when it has placed only some.
	Stronger func(factor float64) []Remedy
	// Milder, if set, returns the remedy with that part of it, from 0 to 1, left undone.
	Milder func(part float64) []Remedy
}

// Key is equal for remedies of the same kind and subject.
func (r Remedy) Key() string { return string(r.Kind) + " " + r.Subject }

// Edit adapts an edit of one type of object.
func Edit[T kube.Object](edit func(T)) func(kube.Object) {
	return func(object kube.Object) { edit(object.(T)) }
}

// Editing makes the remedy an edit of an object other than the pod.
func Editing[T kube.Object](r Remedy, object T, edit func(T)) Remedy {
	r.Object, r.EditObject = object, Edit(edit)
	return r
}

// MalformedAnnotation is the refusal of a node whose annotation can't be parsed.
func MalformedAnnotation(reason string, node *v1.Node, key string, err error) Refusal {
	return Refusal{Reason: reason, Text: err.Error(), Remedies: []Remedy{{
		Kind: "RemoveAnnotation", Subject: key, Cost: CostTypo, Summary: fmt.Sprintf("remove annotation %s from %s", key, node.Name),
		Object: node, EditObject: removeAnnotation(key),
	}}}
}

// MalformedAnnotationFinding is the same for an audit.
func MalformedAnnotationFinding(severity Severity, node *v1.Node, key string, err error) Finding {
	return Finding{
		Check: "MalformedAnnotation", Severity: severity, Objects: []kube.Object{node},
		Text: fmt.Sprintf("%s takes no pods from Berth: %v", node.Name, err), Fix: "Remove it, or correct it", Edit: removeAnnotation(key),
	}
}

func removeAnnotation(key string) func(kube.Object) {
	return func(object kube.Object) { delete(object.GetAnnotations(), key) }
}
