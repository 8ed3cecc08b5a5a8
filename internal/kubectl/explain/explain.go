// Package explain says why pods don't start, and finds fixes. Admission and the plugins decide every refusal and prove
// every fix: this package only puts them into words.
package explain

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Verdict is the short answer.
type Verdict string

// The verdicts.
const (
	Fits        Verdict = "Fits"
	Preempts    Verdict = "Preempts"
	NotNow      Verdict = "NotNow"
	Never       Verdict = "Never"
	Gated       Verdict = "Gated"
	NoScheduler Verdict = "NoScheduler"
	NoAddress   Verdict = "NoAddress"
	NoVolume    Verdict = "NoVolume"
	NotCreated  Verdict = "NotCreated"
	// MemoryCapped is for a pod that berth-guard has stopped.
	MemoryCapped Verdict = "MemoryCapped"
	// NodeFault is for a pod whose kubelet has refused it, or has not taken it up.
	NodeFault Verdict = "NodeFault"
	// Unknown is for a pod that its scheduler refuses, where the cause must be in what could not be read.
	Unknown Verdict = "Unknown"
	Bound   Verdict = "Bound"
	Ended   Verdict = "Ended"
)

// Stuck reports whether the pod does not start until something changes.
func (v Verdict) Stuck() bool {
	return !slices.Contains([]Verdict{Fits, Preempts, Bound, Ended}, v)
}

// Explanation is the answer for one pod, or for several that are alike.
type Explanation struct {
	Namespace string   `json:"namespace"`
	Pods      []string `json:"pods"`
	// Workload is such as deployment/web. A bare pod has none.
	Workload  string  `json:"workload,omitempty"`
	Scheduler string  `json:"scheduler"`
	Verdict   Verdict `json:"verdict"`
	Summary   string  `json:"summary"`
	// Blockers hold on every node.
	Blockers []Reason    `json:"blockers,omitempty"`
	Nodes    []NodeGroup `json:"nodes,omitempty"`
	Hints    text.Notes  `json:"hints,omitempty"`
	Fixes    []Fix       `json:"fixes,omitempty"`

	// node is where the pods are bound.
	node string
}

// Cause returns the chief reason in a line: what holds on every node, or else on the closest.
func (x Explanation) Cause() string {
	if len(x.Blockers) > 0 {
		return x.Blockers[0].Text
	}
	for _, group := range x.Nodes {
		if len(group.Reasons) > 0 {
			return fmt.Sprintf("on %s, %s", group.Names[0], group.Reasons[0].Text)
		}
	}
	return "it " + x.Summary
}

// NoNodes is the advice for a cluster that has none.
const NoNodes = "The cluster has no nodes, since no kubelet has registered one. Read the log of the kubelet, or of the k3s or RKE2 agent, on each machine"

// Topic is equal for explanations that have the same chief reason, whatever its figures.
func (x Explanation) Topic() string {
	reasons := x.Blockers
	if len(reasons) == 0 && len(x.Nodes) > 0 {
		reasons = x.Nodes[0].Reasons
	}
	if len(reasons) == 0 {
		return x.Summary
	}
	return reasons[0].Rule + cmp.Or(reasons[0].topic, reasons[0].Text)
}

// WaitsOn returns the nodes whose ill health could be all that holds the pods up: the one that they are bound to, or those that would take them.
func (x Explanation) WaitsOn() []string {
	switch {
	case x.node != "":
		return []string{x.node}
	case len(x.Blockers) == 0 && len(x.Nodes) > 0 && !slices.ContainsFunc(x.Nodes[0].Reasons, func(r Reason) bool { return !r.nodeFault && !r.duplicate }):
		return x.Nodes[0].Names
	}
	return nil
}

// Explainer explains pods of one cluster.
type Explainer struct {
	*simulator.Scheduler
	// NoFixes spares the search for fixes. Without leaves out the fixes that have a step of these kinds.
	NoFixes bool
	Without []Kind

	kubectl fix.Kubectl
	// nodes is the cluster's nodes as it was found, and the three fields below describe them.
	nodes  []*v1.Node
	labels text.NodeLabels
	// taintValues holds key=value for every taint.
	taintValues sets.Set[string]
	// largest holds the most that any one node has of each resource.
	largest v1.ResourceList
	// servingDaemons returns the UIDs of the DaemonSets that have a Ready pod.
	servingDaemons func() sets.Set[types.UID]
	// eventsByName returns the events by the name of the object that they are about.
	eventsByName func() map[types.NamespacedName][]*v1.Event

	// misspelt and volumeAdvice cache answers that each need a pass over the nodes.
	misspelt     map[string]bool
	volumeAdvice map[string]string
	// wholeFixes holds the fixes that place all of a workload's pods, and searches counts its searches. Both go by its UID.
	wholeFixes map[types.UID][]Fix
	searches   map[types.UID]int
	// unbound holds the pods that have a node only because Explain has placed them.
	unbound sets.Set[types.UID]
}

// New returns an Explainer whose commands use kubectl.
func New(scheduler *simulator.Scheduler, kubectl fix.Kubectl) *Explainer {
	nodes := cluster.All[*v1.Node](scheduler.State)
	e := &Explainer{
		Scheduler: scheduler, kubectl: kubectl, nodes: nodes, labels: text.NodeLabelsOf(nodes), taintValues: sets.New[string](), largest: v1.ResourceList{},
		misspelt: map[string]bool{}, volumeAdvice: map[string]string{}, wholeFixes: map[types.UID][]Fix{}, searches: map[types.UID]int{}, unbound: sets.New[types.UID](),
	}
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			e.taintValues.Insert(taint.Key + "=" + taint.Value)
		}
		for name, quantity := range node.Status.Allocatable {
			if most, known := e.largest[name]; !known || quantity.Cmp(most) > 0 {
				e.largest[name] = quantity
			}
		}
	}
	e.servingDaemons = sync.OnceValue(func() sets.Set[types.UID] {
		serving := cluster.Where(e.State, func(pod *v1.Pod) bool { return rules.DaemonSetRef(pod) != nil && rules.DaemonServing(pod) })
		return sets.New(text.Map(serving, kube.ControllerUID)...)
	})
	e.eventsByName = sync.OnceValue(func() map[types.NamespacedName][]*v1.Event {
		return text.ByKey(cluster.All[*v1.Event](e.State), func(event *v1.Event) types.NamespacedName {
			return types.NamespacedName{Namespace: event.Namespace, Name: event.InvolvedObject.Name}
		})
	})
	return e
}

// Explain schedules the pods together, leaves those that fit in place, and explains them all.
func (e *Explainer) Explain(pods []*v1.Pod) []Explanation {
	var queue []*v1.Pod
	for _, alike := range text.GroupBy(pods, workload.Likeness) {
		if e.Unserved(alike[0]) == "" {
			queue = append(queue, slices.DeleteFunc(alike, func(pod *v1.Pod) bool { return !workload.Waiting(pod) || len(e.unbindableClaims(pod)) > 0 })...)
		}
	}
	outcomes := e.PlaceAll(queue)
	pods = slices.Clone(pods)
	for i, pod := range pods {
		// A pod that would get a node and not start there does not fit in any useful sense.
		if placed := cluster.Get[*v1.Pod](e.State, pod.Namespace, pod.Name); outcomes[pod].Node != "" && placed != nil && e.CannotStart(placed) {
			pods[i] = placed
			e.unbound.Insert(placed.UID)
		}
	}
	return e.Outcomes(pods, outcomes)
}

// Outcomes explains pods that have been through PlaceAll. The stuck ones come first.
func (e *Explainer) Outcomes(pods []*v1.Pod, outcomes map[*v1.Pod]simulator.Outcome) []Explanation {
	outcomeKey := func(pod *v1.Pod) string {
		return fmt.Sprint(e.likeness(pod, outcomes[pod]), outcomes[pod].Node == "", outcomes[pod].Victims == nil, outcomes[pod].Reclaimed,
			pod.DeletionTimestamp == nil, progress(pod), e.CannotStart(pod), stoppedByGuard(e.State, pod))
	}
	var stuck, rest []Explanation
	for _, alike := range text.GroupBy(pods, outcomeKey) {
		if x := e.explain(alike, outcomes, true); x.Verdict.Stuck() {
			stuck = append(stuck, x)
		} else {
			rest = append(rest, x)
		}
	}
	return append(stuck, rest...)
}

// Reasons explains one pod that has found no node, and looks for no fix.
func (e *Explainer) Reasons(pod *v1.Pod) Explanation { return e.explain([]*v1.Pod{pod}, nil, false) }

// likeness is equal for pods that can share an explanation. Those of a DaemonSet each have their own node, so they are
// alike if their nodes answer alike.
func (e *Explainer) likeness(pod *v1.Pod, outcome simulator.Outcome) string {
	controller := metav1.GetControllerOfNoCopy(pod)
	if refusal := workload.RefusalOf(pod); refusal != nil && controller != nil {
		return fmt.Sprint(controller.UID, *refusal)
	}
	info := e.Node(workload.DaemonNode(pod))
	switch {
	case info == nil || !workload.Waiting(pod):
		return workload.Likeness(pod)
	case outcome.Node != "":
		return string(controller.UID)
	}
	return string(controller.UID) + NodeGroup{Reasons: e.diagnose(pod).reasons(info)}.key()
}

func (e *Explainer) explain(pods []*v1.Pod, outcomes map[*v1.Pod]simulator.Outcome, findFixes bool) Explanation {
	pod := pods[0]
	x := Explanation{Namespace: pod.Namespace, Pods: kube.Names(pods), Scheduler: pod.Spec.SchedulerName, node: pod.Spec.NodeName}
	if owner := workload.Owner(e.State, pod); owner != cluster.Object(pod) {
		x.Workload = cluster.Ref(owner)
	} else if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		x.Workload = ref.Kind + "/" + ref.Name
	}
	switch {
	case workload.RefusalOf(pod) != nil:
		e.explainRefused(&x, pods, findFixes)
	case !workload.Waiting(pod):
		e.explainSettled(&x, pods)
	case outcomes[pod].Node != "":
		e.explainPlaced(&x, pods, outcomes)
	default:
		e.explainStuck(&x, pods, findFixes)
	}
	return x
}

func (e *Explainer) explainPlaced(x *Explanation, pods []*v1.Pod, outcomes map[*v1.Pod]simulator.Outcome) {
	var nodes, victims []string
	for _, pod := range pods {
		nodes = append(nodes, outcomes[pod].Node)
		victims = append(victims, kube.FullNames(outcomes[pod].Victims)...)
	}
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	x.Verdict, x.Summary = Fits, "fits on "+text.List(nodes)
	x.Hints = e.hints(pods[0])
	if len(victims) > 0 {
		how := " by preempting "
		if outcomes[pods[0]].Reclaimed {
			how = " by taking its pool back from "
		}
		x.Verdict, x.Summary = Preempts, x.Summary+how+text.List(victims)
		return
	}
	said := lastRefusal(pods[0])
	if e.HasUnseenClaims(pods[0]) {
		x.Summary = "has room on " + text.List(nodes) + ", but its claims could not be checked"
	}
	if said != "" {
		x.Hints.Add("When its scheduler last tried, it said: " + said)
		if e.HasUnseenClaims(pods[0]) {
			x.Verdict = Unknown
		} else {
			x.Hints.Add("If it stays Pending, the scheduler has stopped, or runs with a config other than the one used here.")
		}
	}
	// Taking the pods off their nodes again shows the nodes as the first found them.
	defer e.Try().Undo()
	for _, pod := range pods {
		e.Put(pod)
	}
	x.Nodes = e.groupNodes(pods[:1])
}

func (e *Explainer) explainStuck(x *Explanation, pods []*v1.Pod, findFixes bool) {
	t, s := e.diagnose(pods[0]), e.newSearch(pods)
	x.Blockers, x.Nodes = t.blockers(), e.groupNodes(pods)
	x.Hints = append(e.hints(t.pod), t.devicePluginHints()...)
	if len(e.nodes) == 0 && e.State.Observed {
		x.Hints = append(x.Hints, NoNodes+".")
	}
	x.advise(x.Blockers)
	for _, group := range x.Nodes[:min(len(x.Nodes), groupsAdvised)] {
		x.advise(group.Reasons)
	}
	if len(x.Blockers) == 0 && findFixes {
		x.Verdict, x.Summary = s.judgeRollout()
	}
	switch x.Verdict {
	case NotNow:
		return // The rollout is under way, and needs no fix.
	case "":
		x.Verdict, x.Summary = t.verdict(pods, x.Blockers, x.Nodes)
	}
	if findFixes {
		x.Fixes = s.fixes(nil, x.Nodes)
	}
}

func (x *Explanation) advise(reasons []Reason) {
	x.Hints.Add(text.Map(reasons, func(r Reason) string { return r.advice })...)
}

// groupsAdvised is how many of the closest groups of nodes have their advice passed on.
const groupsAdvised = 3

func (t *podDiagnosis) verdict(pods []*v1.Pod, blockers []Reason, groups []NodeGroup) (Verdict, string) {
	has := sets.New(text.Map(blockers, func(r Reason) string { return r.Rule })...).Has
	var mayOpen []string
	for _, group := range groups {
		if allTemporary(group.Reasons) {
			mayOpen = append(mayOpen, group.Names...)
		}
	}
	switch {
	case has(ruleSchedulerName):
		return NoScheduler, "has no scheduler: nothing is trying to place it"
	case has(ruleGates):
		return Gated, "is gated: the scheduler won't try it yet"
	case len(groups) == 0:
		return Never, "can never fit: there is no node for it"
	case len(mayOpen) == 0 || !allTemporary(blockers):
		return Never, "can never fit as things are set up: waiting won't help"
	}
	if most := t.maxFitLater(pods, mayOpen); most < len(pods) {
		return Never, fmt.Sprintf("can never all fit as things are set up: waiting could make room for %s at most, on %s", text.Count(most, "more pod"), text.List(mayOpen))
	}
	return NotNow, "does not fit now, but could later on " + text.List(mayOpen)
}

func allTemporary(reasons []Reason) bool {
	return !slices.ContainsFunc(reasons, func(r Reason) bool { return !r.Temporary })
}

// cached returns what a map holds under a key, and works it out if that is nothing yet.
func cached[T any](known map[string]T, key string, find func() T) T {
	value, has := known[key]
	if !has {
		value = find()
		known[key] = value
	}
	return value
}
