package simulator

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/plugin/usage"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
)

// Outcome is what the scheduler did with a pod.
type Outcome struct {
	// Node is empty if the pod stays Pending.
	Node string
	// Victims is the pods that it preempted.
	Victims []*v1.Pod
	// Reclaimed is set if they were borrowers in its pool.
	Reclaimed bool
}

// Place schedules a pod and, if a node has room, binds it there in place of any pod of its name. A pool's
// member makes room by evicting borrowers, if the pool's terms allow it. With no node, nothing changes.
func (s *Scheduler) Place(pod *v1.Pod) Outcome {
	// A full cluster is asked about most, and plain subtraction rules most of its nodes out.
	if s.search.Only = s.nodesWithRoom(pod); s.search.Only != nil {
		defer func() { s.search.Only = nil }()
		if len(s.search.Only.NodeNames) == 0 {
			return Outcome{}
		}
	}
	outcome, _ := s.placeOrReclaim(pod, framework.NewCycleState())
	return outcome
}

// nodesWithRoom returns the nodes that have the pod's CPU and memory free. It returns nil where that would not help, or could change
// the answer: for a pod that may reclaim or has a node already, and where the scheduler would take a sample of so many nodes.
func (s *Scheduler) nodesWithRoom(pod *v1.Pod) *fwk.PreFilterResult {
	const leastSample = 100
	if !s.ProfileOf(pod).checksResources || pod.Spec.NodeName+pod.Status.NominatedNodeName != "" || (len(s.Pools.All()) > 0 && len(s.Membership(pod).Own) > 0) {
		return nil
	}
	nodes, requests := s.nodes(), usage.RequestsOf(pod)
	var names []string
	for _, info := range nodes {
		if !requests.Exceeds(Free(info)) {
			if names = append(names, info.Node().Name); len(names) > min(leastSample, len(nodes)/2) {
				return nil
			}
		}
	}
	return &fwk.PreFilterResult{NodeNames: sets.New(names...)}
}

// Free returns what a node has that no pod has requested.
func Free(info fwk.NodeInfo) rules.Amount {
	return rules.AmountIn(info.GetAllocatable()).Beyond(rules.AmountIn(info.GetRequested()))
}

func (s *Scheduler) placeOrReclaim(pod *v1.Pod, state *framework.CycleState) (Outcome, *framework.FitError) {
	node, unfit := s.place(pod, state)
	if plan := plugin.ReclaimOf(state); plan != nil && plan.Node != "" {
		return s.displace(pod, Outcome{Node: plan.Node, Victims: plan.Victims, Reclaimed: true}), nil
	}
	return Outcome{Node: node}, unfit
}

// displace takes the victims off their node, and places the pod with that node nominated.
func (s *Scheduler) displace(pod *v1.Pod, outcome Outcome) Outcome {
	trial := s.Try()
	defer trial.Undo()
	for _, victim := range outcome.Victims {
		if outcome.Reclaimed {
			s.Spend(s.JudgeEviction(victim))
		}
		s.Remove(victim)
	}
	pod = new(*pod)
	pod.Status.NominatedNodeName = outcome.Node
	if outcome.Node, _ = s.place(pod, framework.NewCycleState()); outcome.Node == "" {
		return Outcome{}
	}
	trial.Keep()
	return outcome
}

func (s *Scheduler) place(pod *v1.Pod, state *framework.CycleState) (string, *framework.FitError) {
	if workload.RefusalOf(pod) != nil {
		return "", nil
	}
	if name := pod.Spec.NodeName; name != "" {
		if s.Node(name) == nil {
			return "", nil
		}
		s.Put(bound(pod, name))
		return name, nil
	}
	profile, seen := s.ProfileOf(pod), s.visible(pod)
	info, err := framework.NewPodInfo(seen)
	if err != nil || len(s.holds(profile, seen)) > 0 {
		return "", nil
	}
	s.refresh()
	result, err := s.search.SchedulePod(s.ctx, profile.framework, state, &framework.QueuedPodInfo{PodInfo: info})
	if err != nil {
		// A plugin's error leaves the pod Pending too, and Diagnose reports it.
		unfit, _ := errors.AsType[*framework.FitError](err)
		return "", unfit
	}
	// Reserving takes the pod's volumes and devices out of the next pod's reach.
	node := result.SuggestedHost
	unreserve := func() { profile.framework.RunReservePluginsUnreserve(s.ctx, state, seen, node) }
	if !profile.framework.RunReservePluginsReserve(s.ctx, state, seen, node).IsSuccess() {
		unreserve()
		return "", nil
	}
	s.State.OnUndo(unreserve)
	s.Put(bound(pod, node))
	return node, nil
}

func bound(pod *v1.Pod, node string) *v1.Pod {
	pod = new(*pod)
	pod.Spec.NodeName, pod.Status.NominatedNodeName = node, ""
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	return pod
}

// PlaceAll schedules pods as the queue would: by priority, then in the order given, preempting where
// it must, and trying again while that helps. It returns an Outcome for each.
func (s *Scheduler) PlaceAll(pods []*v1.Pod) map[*v1.Pod]Outcome {
	waiting := slices.Clone(pods)
	slices.SortStableFunc(waiting, func(a, b *v1.Pod) int { return cmp.Compare(corev1helpers.PodPriority(b), corev1helpers.PodPriority(a)) })
	outcomes := make(map[*v1.Pod]Outcome, len(pods))
	// refused holds the likenesses that have failed since the cluster last changed.
	refused := sets.New[string]()
	for before := -1; len(waiting) != before; {
		before = len(waiting)
		waiting = slices.DeleteFunc(waiting, func(pod *v1.Pod) bool {
			likeness := workload.Likeness(pod)
			if refused.Has(likeness) {
				return false
			}
			outcomes[pod] = s.PlaceOrPreempt(pod)
			if outcomes[pod].Node == "" {
				refused.Insert(likeness)
				return false
			}
			refused.Clear()
			return true
		})
	}
	return outcomes
}

// PlaceOrPreempt is Place, and takes pods of lower priority off a node if that is the only way.
func (s *Scheduler) PlaceOrPreempt(pod *v1.Pod) Outcome {
	if corev1helpers.PodPriority(pod) <= s.lowestPriority && pod.Status.NominatedNodeName == "" {
		return s.Place(pod)
	}
	state := framework.NewCycleState()
	outcome, unfit := s.placeOrReclaim(pod, state)
	if unfit != nil {
		if nominated, victims := s.victims(unfit, state); len(victims) > 0 {
			return s.displace(pod, Outcome{Node: nominated, Victims: victims})
		}
	}
	return outcome
}

// Pending returns the pods that wait for a node, and that some scheduler would take up, in order of namespace and name.
func (s *Scheduler) Pending() []*v1.Pod {
	return s.Served(slices.SortedFunc(maps.Keys(s.waiting), kube.ByName))
}

// Settle places the Pending pods, and starts those that can. It returns the pods that got a node.
func (s *Scheduler) Settle() []*v1.Pod {
	pods := s.Pending()
	outcomes := s.PlaceAll(pods)
	return slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
		s.Start(pod)
		return outcomes[pod].Node == ""
	})
}

// Starts reports whether the state's pod of this name has a node, and can start there. kube-scheduler asks only the first.
func (s *Scheduler) Starts(like *v1.Pod) bool {
	pod, found := s.State.Find(like).(*v1.Pod)
	if !found || s.Node(pod.Spec.NodeName) == nil {
		return false
	}
	_, refusal := s.WhyNoStart(pod)
	return refusal == nil
}

// Start plays the kubelet: if the state's pod of this name Starts, it becomes Ready, and has been for long enough to be available.
func (s *Scheduler) Start(like *v1.Pod) bool {
	if !s.Starts(like) {
		return false
	}
	pod := new(*s.State.Find(like).(*v1.Pod))
	pod.Status.Phase = v1.PodRunning
	pod.Status.Conditions = append(slices.Clip(pod.Status.Conditions), v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: LongAgo})
	s.Put(pod)
	return true
}

// LongAgo is a time before any sample, and longer ago than any minReadySeconds.
var LongAgo = metav1.Unix(1, 0)

// victims is DefaultPreemption's choice, without its evictions.
func (s *Scheduler) victims(unfit *framework.FitError, state fwk.CycleState) (string, []*v1.Pod) {
	pod, profile := unfit.Pod, s.ProfileOf(unfit.Pod).framework
	stock, on := plugin.Named[*defaultpreemption.DefaultPreemption](profile, defaultpreemption.Name)
	if !on || !profile.HasPostFilterPlugins() {
		return "", nil
	}
	statuses, nominated := unfit.Diagnosis.NodeToStatus, pod.Status.NominatedNodeName
	if eligible, _ := stock.PodEligibleToPreemptOthers(s.ctx, pod, statuses.Get(nominated)); !eligible {
		// If it has preempted already, its victims are on their way out.
		return nominated, slices.DeleteFunc(s.PodsOn(nominated), func(other *v1.Pod) bool { return other.DeletionTimestamp == nil })
	}
	nodes, err := statuses.NodesForStatusCode(s.snapshot.NodeInfos(), fwk.Unschedulable)
	if err != nil {
		return "", nil
	}
	// Most pods outrank no one, and a dry run copies each node to find that out.
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(info fwk.NodeInfo) bool {
		return !slices.ContainsFunc(info.GetPods(), func(other fwk.PodInfo) bool {
			return corev1helpers.PodPriority(other.GetPod()) < corev1helpers.PodPriority(pod)
		})
	})
	if len(nodes) == 0 {
		return "", nil
	}
	_, wanted := stock.GetOffsetAndNumCandidates(int32(len(nodes)))
	// As in the scheduler, an error on one node leaves the others as candidates.
	candidates, _, _ := stock.Evaluator.DryRunPreemption(s.ctx, state, pod, nodes, cluster.All[*policyv1.PodDisruptionBudget](s.State), 0, wanted)
	best := stock.Evaluator.SelectCandidate(s.ctx, candidates)
	if best == nil {
		return "", nil
	}
	return best.Name(), best.Victims().Pods
}

// Scaler returns a function that makes, admits and places one more pod of a workload, or a copy of a pod. The function returns
// the pod as it then stands in the state: bound, Pending, or marked as refused. It does not serve a DaemonSet.
func (s *Scheduler) Scaler(object cluster.Object) func() *v1.Pod {
	own := workload.PodsOf(s.State, object)
	if pod, isPod := object.(*v1.Pod); isPod {
		own = []*v1.Pod{pod}
	}
	maker := workload.NewMaker(s.State, object, workload.Prototype(s.State, object, own))
	if s.State.Find(maker.Controller) == nil && workload.IsMadeUp(maker.Controller) {
		s.Put(maker.Controller)
	}
	return func() *v1.Pod {
		pod := s.Create(maker.Next())
		s.Place(pod)
		return s.State.Find(pod).(*v1.Pod)
	}
}
