package simulate

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/explain"
	"berth.dev/berth/internal/kubectl/fix"
	"berth.dev/berth/internal/kubectl/offline"
	"berth.dev/berth/internal/kubectl/workload"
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
	NoAddress bool     `json:"noAddress,omitempty"`
	Preempts  []string `json:"preempts,omitempty"`
}

// Run places the pods on a copy of the cluster. It also returns the copy's caveats.
func (s *Scenario) Run(ctx context.Context, by Scheduler, kubectl fix.Kubectl) (Run, []string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	scheduler, err := offline.New(ctx, s.state.Clone())
	if err != nil {
		return Run{}, nil, err
	}
	scheduler.AssumeRunning()
	pods := make([]*v1.Pod, len(s.pods))
	for i, pod := range s.pods {
		pods[i] = cluster.Get[*v1.Pod](s.state, pod.Namespace, pod.Name).DeepCopy()
		switch spec := &pods[i].Spec; {
		case by == Stock:
			spec.SchedulerName = scheduler.Stock.Framework().ProfileName()
		case by == Berth && !scheduler.IsBerth(spec.SchedulerName):
			spec.SchedulerName = scheduler.Berth.Name
		}
		scheduler.Put(pods[i])
	}

	// A node's DaemonSets are Ready before anything else comes, since a rule may wait for them.
	served := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return pod.Spec.NodeName == "" && scheduler.Unserved(pod) != "" })
	outcomes := scheduler.PlaceAll(slices.DeleteFunc(slices.Clone(served), func(pod *v1.Pod) bool { return !scheduler.IsDaemonOrStatic(pod) }))
	for pod, outcome := range outcomes {
		if ready := cluster.Get[*v1.Pod](scheduler.State, pod.Namespace, pod.Name).DeepCopy(); ready != nil && outcome.Node != "" {
			ready.Status.Conditions = append(ready.Status.Conditions, v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue})
			scheduler.Put(ready)
		}
	}
	maps.Copy(outcomes, scheduler.PlaceAll(slices.DeleteFunc(served, scheduler.IsDaemonOrStatic)))

	run, explainer := Run{Scheduler: by, Pods: []Placement{}}, explain.New(scheduler, kubectl)
	var stuck []*v1.Pod
	for _, pod := range pods {
		placement := s.placement(scheduler, pod, outcomes[pod])
		if placement.Node == "" {
			stuck = append(stuck, pod)
		} else if placed := cluster.Get[*v1.Pod](scheduler.State, pod.Namespace, pod.Name); placed != nil && explainer.HasNoAddress(placed) {
			placement.NoAddress, stuck = true, append(stuck, placed)
		}
		run.Pods = append(run.Pods, placement)
	}
	run.Unplaced = explainer.Outcomes(stuck, nil)
	return run, scheduler.State.Caveats(), nil
}

func (s *Scenario) placement(scheduler *offline.Scheduler, pod *v1.Pod, outcome offline.Outcome) Placement {
	placement := Placement{
		Namespace: pod.Namespace, Name: pod.Name, Workload: cluster.Ref(workload.Owner(s.state, pod)),
		From: s.from[cluster.NameOf(pod).String()], Node: outcome.Node,
	}
	if outcome.Node != "" && !scheduler.IsDaemonOrStatic(pod) {
		placement.Tier = scheduler.Ranking(pod).Tier(scheduler.Node(outcome.Node).Node()).String()
	}
	for _, victim := range outcome.Victims {
		placement.Preempts = append(placement.Preempts, cluster.NameOf(victim).String())
	}
	return placement
}
