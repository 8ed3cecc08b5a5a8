// Package explain says why pods are Pending, and finds fixes. The plugins decide every refusal and prove every
// fix: this package only puts them into words.
package explain

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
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
	Bound       Verdict = "Bound"
	Ended       Verdict = "Ended"
)

// Stuck reports whether the pod stays Pending until something changes.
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
	Hints    []string    `json:"hints,omitempty"`
	Fixes    []Fix       `json:"fixes,omitempty"`
}

// Explainer explains pods of one cluster.
type Explainer struct {
	*offline.Scheduler
	kubectl fix.Kubectl
	labels  text.NodeLabels
	// taintValues holds key=value for every taint in the cluster.
	taintValues sets.Set[string]
}

// New returns an Explainer whose commands use kubectl.
func New(scheduler *offline.Scheduler, kubectl fix.Kubectl) *Explainer {
	nodes := cluster.All[*v1.Node](scheduler.State)
	e := &Explainer{scheduler, kubectl, text.NodeLabelsOf(nodes), sets.New[string]()}
	for _, node := range nodes {
		for _, taint := range node.Spec.Taints {
			e.taintValues.Insert(taint.Key + "=" + taint.Value)
		}
	}
	return e
}

// Explain schedules the pods together, leaves those that fit in place, and explains them all.
func (e *Explainer) Explain(pods []*v1.Pod) []Explanation {
	var queue []*v1.Pod
	for _, alike := range groupBy(pods, workload.Likeness) {
		if e.Unserved(alike[0]) == "" {
			queue = append(queue, slices.DeleteFunc(alike, func(pod *v1.Pod) bool { return !workload.Waiting(pod) })...)
		}
	}
	return e.Outcomes(pods, e.PlaceAll(queue))
}

// Outcomes explains pods that have been through PlaceAll. The stuck ones come first.
func (e *Explainer) Outcomes(pods []*v1.Pod, outcomes map[*v1.Pod]offline.Outcome) []Explanation {
	outcomeKey := func(pod *v1.Pod) string {
		return fmt.Sprint(workload.Likeness(pod), outcomes[pod].Node == "", outcomes[pod].Victims == nil,
			pod.DeletionTimestamp == nil, progress(pod), e.HasNoAddress(pod))
	}
	var stuck, rest []Explanation
	for _, alike := range groupBy(pods, outcomeKey) {
		if x := e.explain(alike, outcomes); x.Verdict.Stuck() {
			stuck = append(stuck, x)
		} else {
			rest = append(rest, x)
		}
	}
	return append(stuck, rest...)
}

func (e *Explainer) explain(pods []*v1.Pod, outcomes map[*v1.Pod]offline.Outcome) Explanation {
	pod := pods[0]
	x := Explanation{Namespace: pod.Namespace, Pods: kube.Names(pods), Scheduler: pod.Spec.SchedulerName}
	if owner := workload.Owner(e.State, pod); owner != cluster.Object(pod) {
		x.Workload = cluster.Ref(owner)
	} else if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		x.Workload = ref.Kind + "/" + ref.Name
	}
	switch {
	case !workload.Waiting(pod):
		e.explainSettled(&x, pods)
	case outcomes[pod].Node != "":
		e.explainPlaced(&x, pods, outcomes)
	default:
		e.explainStuck(&x, pods)
	}
	return x
}

func (e *Explainer) explainPlaced(x *Explanation, pods []*v1.Pod, outcomes map[*v1.Pod]offline.Outcome) {
	var nodes, victims []string
	for _, pod := range pods {
		nodes = append(nodes, outcomes[pod].Node)
		for _, victim := range outcomes[pod].Victims {
			victims = append(victims, cluster.NameOf(victim).String())
		}
	}
	slices.Sort(nodes)
	x.Verdict, x.Summary = Fits, "fits on "+text.List(slices.Compact(nodes))
	x.Hints = e.hints(pods[0])
	for _, pod := range pods {
		if placed := cluster.Get[*v1.Pod](e.State, pod.Namespace, pod.Name); placed != nil && e.HasNoAddress(placed) {
			x.Hints = append(x.Hints, e.wouldHang(placed))
			break
		}
	}
	if len(victims) > 0 {
		x.Verdict, x.Summary = Preempts, x.Summary+" by preempting "+text.List(victims)
		return
	}
	if said := lastRefusal(pods[0]); said != "" {
		x.Hints = append(x.Hints, "Its scheduler last said: "+said,
			"If it stays Pending, the scheduler has stopped, or runs with a config other than the one used here.")
	}
	// Taking the pod off its node again shows the nodes as it found them.
	defer e.Put(pods[0])()
	x.Nodes = e.try(pods[0]).survey()
}

func (e *Explainer) explainStuck(x *Explanation, pods []*v1.Pod) {
	pod := pods[0]
	t := e.try(pod)
	x.Blockers, x.Nodes = t.blockers(), t.survey()
	x.Verdict, x.Summary = verdict(x.Blockers, x.Nodes)

	x.Hints = e.hints(pod)
	advised := slices.Clone(x.Blockers)
	for _, group := range x.Nodes[:min(len(x.Nodes), groupsAdvised)] {
		advised = append(advised, group.Reasons...)
	}
	for _, reason := range advised {
		if reason.advice != "" && !slices.Contains(x.Hints, reason.advice) {
			x.Hints = append(x.Hints, reason.advice)
		}
	}
	x.Fixes = e.fixes(pods, nil, x.Nodes)
}

// groupsAdvised is how many of the closest groups of nodes have their advice passed on.
const groupsAdvised = 3

func verdict(blockers []Reason, groups []NodeGroup) (Verdict, string) {
	has := func(rule string) bool {
		return slices.ContainsFunc(blockers, func(r Reason) bool { return r.Rule == rule })
	}
	var hopeful []string
	for _, group := range groups {
		if allTemporary(group.Reasons) {
			hopeful = append(hopeful, group.Names...)
		}
	}
	switch {
	case has(ruleSchedulerName):
		return NoScheduler, "has no scheduler: nothing is trying to place it"
	case has(ruleGates):
		return Gated, "is gated: the scheduler won't try it yet"
	case len(groups) == 0:
		return Never, "can never fit: there is no node for it"
	case len(hopeful) == 0 || !allTemporary(blockers):
		return Never, "can never fit as things are set up: waiting won't help"
	default:
		return NotNow, "does not fit now, but could later on " + text.List(hopeful)
	}
}

func allTemporary(reasons []Reason) bool {
	return !slices.ContainsFunc(reasons, func(r Reason) bool { return !r.Temporary })
}

// groupBy keeps the order in which the groups and their items first appear.
func groupBy[T any](items []T, key func(T) string) [][]T {
	var groups [][]T
	index := map[string]int{}
	for _, item := range items {
		k := key(item)
		if _, known := index[k]; !known {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}
