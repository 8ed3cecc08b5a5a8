// Package simulate asks where new pods, and the pods of a lost node, would land.
package simulate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Scenario is a cluster with changes made to it, and the pods that now need a node.
type Scenario struct {
	state *cluster.State
	pods  []*v1.Pod
	from  map[string]string
	// Workloads is the workloads and pods that were given.
	Workloads []cluster.Object
	// Pools names the pools that were given.
	Pools []string
	// Lost is the pods of a lost node that no controller would recreate.
	Lost []string
	// removed holds the lost nodes, and drained their pods as they were.
	removed []*v1.Node
	drained []*v1.Pod
}

// Prepare adds objects to the state and takes nodes out of it. An object takes the place of one of its name.
func Prepare(ctx context.Context, state *cluster.State, objects []cluster.Object, without []string) (*Scenario, error) {
	s := &Scenario{state: state, from: map[string]string{}}
	if len(objects) == 0 {
		return s, s.prepareAlone(ctx, without)
	}
	creator := workload.NewCreator(state)
	var workloads []cluster.Object
	newNodes, given := map[string]bool{}, cluster.New()
	for _, object := range objects {
		if _, isPod := object.(*v1.Pod); isPod || workload.Template(object) != nil {
			workloads = append(workloads, object)
			given.Put(object)
			continue
		}
		if _, isNode := object.(*v1.Node); isNode && state.Find(object) == nil {
			newNodes[object.GetName()] = true
		}
		if _, isPool := object.(*v1alpha1.DedicatedPool); isPool {
			s.Pools = append(s.Pools, object.GetName())
		}
		apply(state, object)
	}
	// Of a workload that is given twice, the last counts.
	workloads = slices.DeleteFunc(workloads, func(object cluster.Object) bool { return given.Find(object) != object })
	if err := s.removeNodes(without); err != nil {
		return nil, err
	}
	var replaced []string
	for _, object := range workloads {
		if existing := state.Find(object); existing != nil {
			replaced = append(replaced, cluster.Ref(object))
			s.dropPodsOf(existing)
		}
	}
	if len(replaced) > 0 {
		state.Notef("the files replace what the cluster has under the same name: %s", text.List(replaced))
	}
	s.Workloads = workloads
	if err := s.startDaemons(newNodes); err != nil {
		return nil, err
	}
	for _, object := range workloads {
		if err := s.add(object); err != nil {
			return nil, err
		}
	}
	workload.Admit(state)
	s.recreatePodsOf(creator, without)
	return s, nil
}

// prepareAlone is Prepare for a question about the cluster itself, in which every workload counts.
func (s *Scenario) prepareAlone(ctx context.Context, without []string) error {
	workload.Admit(s.state)
	if len(without) == 0 || !s.state.Observed {
		workload.AddMissing(s.state, nil)
	}
	// Workloads written by hand have no pods to lose until those are placed.
	if len(without) > 0 && s.state.PodsMade > 0 {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		scheduler, err := simulator.New(ctx, s.state)
		if err != nil {
			return err
		}
		scheduler.AssumeRunning()
		scheduler.Settle()
	}
	err := s.removeNodes(without)
	s.recreatePodsOf(workload.NewCreator(s.state), without)
	return err
}

// apply leaves what kubectl apply would: a claim's binding, and the labels that others gave a namespace.
func apply(state *cluster.State, object cluster.Object) {
	switch existing := state.Find(object).(type) {
	case *v1.PersistentVolumeClaim:
		return
	case *v1.ResourceQuota:
		object.(*v1.ResourceQuota).Status = existing.Status
		object.SetAnnotations(existing.Annotations)
	case *v1.Namespace:
		object.SetLabels(labels.Merge(existing.Labels, object.GetLabels()))
	}
	state.Put(object)
}

func (s *Scenario) removeNodes(names []string) error {
	for _, name := range names {
		node := cluster.Get[*v1.Node](s.state, "", name)
		if node == nil {
			return fmt.Errorf("--without-node: %w", text.NoSuch("node", name, kube.Names(cluster.All[*v1.Node](s.state))))
		}
		s.state.Remove(node)
		s.removed = append(s.removed, node)
	}
	return nil
}

// recreatePodsOf puts the replacements of the lost nodes' pods ahead of the pods that were given.
func (s *Scenario) recreatePodsOf(creator *workload.Creator, nodes []string) {
	given := sets.New(kube.FullNames(s.pods)...)
	s.drained = cluster.Where(s.state, func(pod *v1.Pod) bool {
		return slices.Contains(nodes, pod.Spec.NodeName) && !given.Has(cluster.NameOf(pod).String())
	})
	for _, pod := range s.drained {
		s.from[cluster.NameOf(pod).String()] = pod.Spec.NodeName
	}
	replacements, lost := creator.Recreate(s.drained...)
	s.pods, s.Lost = append(replacements, s.pods...), kube.FullNames(lost)
}

// dropPodsOf clears the way for a workload that is in the cluster already.
func (s *Scenario) dropPodsOf(existing cluster.Object) {
	for _, old := range workload.PodsOf(s.state, existing) {
		s.state.Remove(old)
	}
	s.state.Remove(existing)
	s.pods = slices.DeleteFunc(s.pods, func(pod *v1.Pod) bool { return s.state.Find(pod) == nil })
}

// startDaemons gives each new node the pods of the DaemonSets that the cluster has.
func (s *Scenario) startDaemons(nodes map[string]bool) error {
	if len(nodes) == 0 {
		return nil
	}
	for _, set := range cluster.All[*appsv1.DaemonSet](s.state) {
		pods, err := workload.Expand(s.state, set)
		if err != nil {
			return err
		}
		for _, pod := range pods {
			if target, _ := daemonutil.GetTargetNodeName(pod); nodes[target] {
				s.pods = append(s.pods, pod)
			} else {
				s.state.Remove(pod)
			}
		}
	}
	return nil
}

func (s *Scenario) add(object cluster.Object) error {
	if pod, isPod := object.(*v1.Pod); isPod {
		pod.Status = v1.PodStatus{Phase: v1.PodPending}
		s.state.Put(pod)
		s.pods = append(s.pods, pod)
		return nil
	}
	s.state.Put(object)
	pods, err := workload.Expand(s.state, object)
	s.pods = append(s.pods, pods...)
	return err
}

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
