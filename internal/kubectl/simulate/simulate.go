// Package simulate asks where new pods, and the pods of a lost node, would land.
package simulate

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"berth.dev/berth/internal/kube"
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
