package simulate

import (
	"context"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Scheduler says who places the pods of a run.
type Scheduler string

// The values of Scheduler.
const (
	AsWritten Scheduler = "as-written"
	Stock     Scheduler = "stock"
	Berth     Scheduler = "berth"
)

// Run is where the pods went under one Scheduler.
type Run struct {
	Scheduler Scheduler   `json:"scheduler"`
	Pods      []Placement `json:"pods"`
	// Unplaced explains the pods that would not start.
	Unplaced []explain.Explanation `json:"unplaced,omitempty"`
	// Budgets names those on which a drain of the lost nodes would hang.
	Budgets []string `json:"budgets,omitempty"`
}

// Placement is where one pod would go.
type Placement struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Workload is such as deployment/web, or pod/NAME.
	Workload string `json:"workload"`
	// From is the lost node that the pod was on.
	From string `json:"from,omitempty"`
	// Node is empty if the pod stays Pending.
	Node string `json:"node,omitempty"`
	// Tier is how Berth ranks that node for the pod.
	Tier string `json:"tier,omitempty"`
	// NoAddress is set if that node has no pod IP for it.
	NoAddress bool `json:"noAddress,omitempty"`
	// NoVolume is set if that node can't mount one of its volumes.
	NoVolume bool     `json:"noVolume,omitempty"`
	Preempts []string `json:"preempts,omitempty"`
	// NotCreated is set if the API server would refuse the pod.
	NotCreated bool `json:"notCreated,omitempty"`
	// Lost is set if it was preempted, and nothing made it again.
	Lost bool `json:"lost,omitempty"`
}

func (p Placement) starts() bool { return p.Node != "" && !p.NoAddress && !p.NoVolume }

// checkStart notes what keeps the pod from starting on its node.
func (p *Placement) checkStart(s *simulator.Scheduler, pod *v1.Pod) {
	if _, refusal := s.WhyNoStart(pod); refusal != nil {
		p.NoAddress, p.NoVolume = !refusal.Volume, refusal.Volume
	}
}

// nameFor returns the schedulerName that gives the pod to this Scheduler.
func (by Scheduler) nameFor(s *simulator.Scheduler, pod *v1.Pod) string {
	switch {
	case by == Stock:
		return s.Stock.Framework().ProfileName()
	case by == Berth && !s.IsBerth(pod.Spec.SchedulerName):
		return s.Berth.Name
	default:
		return pod.Spec.SchedulerName
	}
}

// Start builds a scheduler on a copy of the cluster. It works until ctx ends.
func (s *Scenario) Start(ctx context.Context) (*simulator.Scheduler, error) {
	scheduler, err := simulator.New(ctx, s.state.Clone())
	if err == nil {
		scheduler.AssumeRunning()
		keepLastWorker(scheduler, s.removed...)
	}
	return scheduler, err
}

// Run places the pods, and leaves them in the scheduler's cluster.
func (s *Scenario) Run(scheduler *simulator.Scheduler, by Scheduler, kubectl fix.Kubectl) Run {
	pods := make([]*v1.Pod, len(s.pods))
	for i, name := range s.pods {
		pod := *cluster.Get[*v1.Pod](s.state, name.Namespace, name.Name) // A shallow copy keeps many replicas small.
		pod.Spec.SchedulerName = by.nameFor(scheduler, &pod)
		pods[i] = &pod
		scheduler.Put(&pod)
	}

	// A node's DaemonSets are Ready before anything else comes, since a rule may wait for them.
	queue := scheduler.Served(pods)
	outcomes := scheduler.PlaceAll(slices.DeleteFunc(slices.Clone(queue), func(pod *v1.Pod) bool { return !scheduler.IsDaemonOrStatic(pod) }))
	for pod := range outcomes {
		scheduler.Start(pod)
	}
	maps.Copy(outcomes, scheduler.PlaceAll(slices.DeleteFunc(queue, scheduler.IsDaemonOrStatic)))

	run, explainer := Run{Scheduler: by, Pods: []Placement{}}, explain.New(scheduler, kubectl)
	var stuck []*v1.Pod
	for _, pod := range pods {
		placement := s.placement(scheduler, pod, outcomes[pod])
		if placement.Node == "" {
			stuck = append(stuck, pod)
		} else if placed := cluster.Get[*v1.Pod](scheduler.State, pod.Namespace, pod.Name); placed != nil && explainer.CannotStart(placed) {
			placement.checkStart(scheduler, placed)
			stuck = append(stuck, placed)
		}
		run.Pods = append(run.Pods, placement)
	}
	if len(s.drained) > 0 {
		// Workloads that fit today are not to be cut down for a loss that is only supposed.
		explainer.Without = []explain.Kind{explain.LowerResources, explain.ChangeStrategy, explain.EvictOldPods, explain.ScaleDown, explain.MakeRoom}
		run.Budgets = hangingBudgets(scheduler, s.drained, func(pod *v1.Pod) bool { return !scheduler.Starts(pod) })
	}
	run.Unplaced = explainer.Outcomes(fewKinds(scheduler.State, stuck), nil)
	return run
}

// kindsExplained bounds the explanations for one workload. Each pod with a claim of its own needs one to itself.
const kindsExplained = 10

// fewKinds keeps the pods that are like one of the first few of their workload.
func fewKinds(state *cluster.State, pods []*v1.Pod) []*v1.Pod {
	kinds, cut := map[workloadKey]sets.Set[string]{}, sets.New[string]()
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		if workload.DaemonNode(pod) != "" || workload.RefusalOf(pod) != nil {
			return false // These are grouped by cause.
		}
		key, likeness := workloadKey{pod.Namespace, workloadOf(state, pod)}, workload.Likeness(pod)
		if kinds[key] == nil {
			kinds[key] = sets.New[string]()
		}
		if len(kinds[key]) == kindsExplained && !kinds[key].Has(likeness) {
			cut.Insert(key.workload)
			return true
		}
		kinds[key].Insert(likeness)
		return false
	})
	if len(cut) > 0 {
		state.Notef("only the first %d Pending pods are explained for %s", kindsExplained, text.List(sets.List(cut)))
	}
	return pods
}

// placementOf returns where a pod of the scheduler's cluster is.
func placementOf(s *simulator.Scheduler, pod *v1.Pod) Placement {
	placement := Placement{Namespace: pod.Namespace, Name: pod.Name, Workload: workloadOf(s.State, pod)}
	info := s.Node(pod.Spec.NodeName)
	if info == nil {
		return placement
	}
	placement.Node = pod.Spec.NodeName
	placement.checkStart(s, pod)
	if !s.IsDaemonOrStatic(pod) {
		placement.Tier = s.Ranking(pod).Tier(info.Node()).String()
	}
	return placement
}

// workloadOf goes by the owner reference where the state lacks the controller, as an export of pods alone does.
func workloadOf(state *cluster.State, pod *v1.Pod) string {
	owner := workload.Owner(state, pod)
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil && owner == cluster.Object(pod) && !rules.IsStatic(pod) {
		return strings.ToLower(ref.Kind) + "/" + ref.Name
	}
	return cluster.Ref(owner)
}

func (s *Scenario) placement(scheduler *simulator.Scheduler, pod *v1.Pod, outcome simulator.Outcome) Placement {
	placement := Placement{
		Namespace: pod.Namespace, Name: pod.Name, Workload: workloadOf(s.state, pod),
		From: s.from[cluster.NameOf(pod).String()], Node: outcome.Node, NotCreated: workload.RefusalOf(pod) != nil, Preempts: kube.FullNames(outcome.Victims),
	}
	if outcome.Node != "" && !scheduler.IsDaemonOrStatic(pod) {
		placement.Tier = scheduler.Ranking(pod).Tier(scheduler.Node(outcome.Node).Node()).String()
	}
	return placement
}
