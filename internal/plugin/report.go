package plugin

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// Refusal is one thing in a pod's way on one node.
type Refusal struct {
	// Reason is the constant that Filter gives for it.
	Reason string
	// Text says it with its figures. It follows the node's name, as in "is cordoned".
	Text string
	// Temporary is set for what can pass with nothing reconfigured, such as a node being full.
	Temporary bool
	// Topic is equal on nodes that refuse for the same cause, whatever their figures. By default it is Text.
	Topic string
	// Shortfall is the share of the pod's need that the node lacks.
	Shortfall float64
	// Advice is what to look into, where no change can be proved.
	Advice   string
	Remedies []Remedy
	// Shrink is set if a smaller pod would fit.
	Shrink *Shrink
	// Taint is set if a toleration for it would help. With no Text, it is worded as any untolerated taint is.
	Taint *v1.Taint
	// Volume is set if what keeps a bound pod from starting is a volume, and not the lack of an address.
	Volume bool
	// Stock, if set, names the in-tree plugin whose words and remedies to use.
	Stock string
}

// Shrink asks for a pod's need of a resource to come down to the room that there is.
type Shrink struct {
	Name       v1.ResourceName
	Need, Room int64
	// Limits is set if limits count towards the need.
	Limits bool
	// Forced is set if no wait would make the room, so that even a deep cut is worth offering.
	Forced bool
}

// ResourcePodIPs is the key of a node's pod addresses in a Reading.
const ResourcePodIPs v1.ResourceName = "pod-ips"

// Reading is what one plugin knows of one node.
type Reading struct {
	// Usage is what the plugin counts. For CPU and memory it takes the place of requests against allocatable.
	Usage map[v1.ResourceName]Usage
	// Holds says why the node takes no new pod for now. Each follows the node's name.
	Holds []string
	// Err says what is malformed in the node's settings.
	Err     error
	Samples []Sample
	// Guarded is set if berth-guard is Ready on the node.
	Guarded bool
	// Overload is set if a fresh sample puts the node over a limit of the plugin's.
	Overload *Overload
	// Load is set if the node has a fresh sample.
	Load *Load
}

// Load is a node's measured use. Expected adds the estimates of the pods that the sample can't show yet.
type Load struct{ Measured, Expected, Capacity rules.Amount }

// ClusterReading is what one plugin knows of the whole cluster.
type ClusterReading struct {
	Samples []Sample
	// Err says what has yet to load before the plugin can work.
	Err error
	// ControlPlane is set by the plugin whose args say which nodes are the control plane's.
	ControlPlane *rules.ControlPlane
}

// Usage is how much of something is in use. CPU is in thousandths.
type Usage struct {
	Used, Total int64
	Unlimited   bool
	// Exhausted is set if none is left, whatever Used and Total suggest.
	Exhausted bool
	// Measured is set if a usage sample decides Used.
	Measured bool
	// Source and Ranges say where Total comes from.
	Source string
	Ranges []string
}

// Overload is a sample that puts a node over its limit.
type Overload struct {
	Sampled time.Time
	// Text gives the figures. It follows the node's name.
	Text string
	// Guests is the pods whose eviction would help, most helpful first.
	Guests []*v1.Pod
	// EndedBy reports whether the node would be within the limit without these guests.
	EndedBy func(going []*v1.Pod) bool
}

// Gauge is a metric. It has the label "profile", before those given.
type Gauge struct {
	Name, Help string
	Labels     []string
}

// Sample is a value of a gauge. Samples with the same labels are added up.
type Sample struct {
	Gauge  *Gauge
	Value  float64
	Labels []string
}

// Sample returns a value of the gauge.
func (g *Gauge) Sample(value float64, labels ...string) Sample {
	return Sample{g, value, labels}
}

// OneIf returns 1 or 0 as a value of the gauge.
func (g *Gauge) OneIf(condition bool, labels ...string) Sample {
	if condition {
		return g.Sample(1, labels...)
	}
	return g.Sample(0, labels...)
}

// Severity orders an audit's findings, worst first.
type Severity int

// The values of Severity.
const (
	EndangersCluster Severity = iota
	StrandsPods
	// BreachesPool is for a pool that does not have the protection that it asks for.
	BreachesPool
	BreaksPolicy
)

// Finding is one thing that an audit found wrong.
type Finding struct {
	// Check names the kind of finding, such as EmptyPool.
	Check    string
	Severity Severity
	Objects  []kube.Object
	Text     string
	Cautions []string
	// OtherSchedulers is set if only another scheduler could do the harm.
	OtherSchedulers bool
	// Fix says what to do, and Edit, if set, does it to the first of Objects.
	Fix  string
	Edit func(kube.Object)
	// Move takes the place of Fix: it is the pods that Berth should place again.
	Move []*v1.Pod
}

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
