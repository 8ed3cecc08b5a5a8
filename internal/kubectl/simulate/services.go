package simulate

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Effect is what the loss of a node does to a service.
type Effect string

// The values of Effect, worst first.
const (
	// Down has no replica left, and gets none.
	Down Effect = "Down"
	// DownUntilDeleted gets one only once the failed Node has been deleted.
	DownUntilDeleted Effect = "DownUntilDeleted"
	// Interrupted has none until a replacement has started.
	Interrupted Effect = "Interrupted"
	// Degraded keeps a Ready replica, and does not get all the others back.
	Degraded Effect = "Degraded"
)

// Outage is a service that suffers from the loss of a node.
type Outage struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Effect    Effect `json:"effect"`
	// Replicas counts its pods on the node.
	Replicas int `json:"replicas"`
}

// servingNodes returns, for each service, the nodes of its Ready replicas.
func servingNodes(s *simulator.Scheduler) map[workloadKey][]string {
	serving := map[workloadKey][]string{}
	for _, pod := range cluster.Where(s.State, workload.IsService) {
		if s.IsReady(pod) {
			key := workloadKey{pod.Namespace, workloadOf(s.State, pod)}
			serving[key] = append(serving[key], pod.Spec.NodeName)
		}
	}
	return serving
}

// outages judges the services on the loss's node by what became of their pods.
func outages(state *cluster.State, loss Loss, residents []*v1.Pod, serving map[workloadKey][]string) []Outage {
	keyOf := func(pod *v1.Pod) workloadKey { return workloadKey{pod.Namespace, workloadOf(state, pod)} }
	services := slices.DeleteFunc(slices.Clone(residents), func(pod *v1.Pod) bool { return !workload.IsService(pod) || len(serving[keyOf(pod)]) == 0 })
	var found []Outage
	for _, own := range text.GroupBy(services, keyOf) {
		key := keyOf(own[0])
		back := slices.DeleteFunc(kube.FullNames(own), func(name string) bool {
			return slices.Contains(loss.Stranded, name) || slices.Contains(loss.Lost, name)
		})
		keeps := slices.ContainsFunc(serving[key], func(node string) bool { return node != loss.Node })
		outage := Outage{Namespace: key.namespace, Workload: key.workload, Effect: Interrupted, Replicas: len(own)}
		switch {
		case keeps && len(back) == len(own):
			continue
		case keeps:
			outage.Effect = Degraded
		case len(back) == 0:
			outage.Effect = Down
		case !slices.ContainsFunc(back, func(name string) bool { return !slices.Contains(loss.Delayed, name) }):
			outage.Effect = DownUntilDeleted
		}
		found = append(found, outage)
	}
	return found
}

// hangingBudgets returns, as namespace/name, the budgets on which a drain of these pods would hang. A budget gets back what it gave
// for a pod only once the replacement is Ready, which that of a stranded pod never is. It leaves the cluster as it was.
func hangingBudgets(s *simulator.Scheduler, residents []*v1.Pod, stranded func(*v1.Pod) bool) []string {
	defer s.Try().Undo()
	var names []string
	for _, last := range []bool{false, true} {
		for _, pod := range residents {
			if stranded(pod) != last || s.IsDaemonOrStatic(pod) {
				continue
			}
			eviction := s.JudgeEviction(pod)
			if names = append(names, kube.FullNames(eviction.Refusing)...); last {
				s.Spend(eviction)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Evacuate places the pods of the nodes that are down, and of the further nodes given, as their controllers are about to.
func Evacuate(s *simulator.Scheduler, also ...*v1.Node) {
	for _, node := range append(cluster.Where(s.State, kube.IsNotReady), also...) {
		replacements, _ := s.Recreate(s.OrdinaryPods(s.Node(node.Name))...)
		closed := node.DeepCopy()
		closed.Status.Allocatable = nil
		s.Put(closed)
		s.PlaceAll(replacements)
	}
}

// LargestWorker returns the Ready worker with the most memory, and then the most CPU, or nil.
func LargestWorker(s *simulator.Scheduler) *v1.Node {
	workers := cluster.Where(s.State, func(node *v1.Node) bool {
		return !s.ControlPlane.Has(node) && kube.IsOpen(node)
	})
	if len(workers) == 0 {
		return nil
	}
	return slices.MaxFunc(workers, func(a, b *v1.Node) int {
		one, other := rules.AmountOf(a.Status.Allocatable), rules.AmountOf(b.Status.Allocatable)
		return cmp.Or(cmp.Compare(one.Memory, other.Memory), cmp.Compare(one.MilliCPU, other.MilliCPU))
	})
}
