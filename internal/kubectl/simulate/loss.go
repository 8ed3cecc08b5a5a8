package simulate

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

// Loss is what becomes of one node's pods if it goes. Pods are named as namespace/name.
type Loss struct {
	Node string `json:"node"`
	// Survived is set if no service stays down. Pods that run to an end, as a Job's do, are no services.
	Survived bool     `json:"survived"`
	Outages  []Outage `json:"outages,omitempty"`
	// Budgets names those on which a drain of the node would hang.
	Budgets []string `json:"budgets,omitempty"`
	// Moved counts the pods that find another node.
	Moved int `json:"moved"`
	// Delayed is those of them that start only once the failed Node has been deleted.
	Delayed []string `json:"delayed,omitempty"`
	// Stranded is the pods that find no node, or get no IP address there.
	Stranded []string `json:"stranded,omitempty"`
	// Lost is the pods that no controller would recreate.
	Lost      []string `json:"lost,omitempty"`
	Preempted []string `json:"preempted,omitempty"`
	// ControlPlaneAtRisk is set if the control-plane nodes that stay Ready are no majority.
	ControlPlaneAtRisk bool `json:"controlPlaneAtRisk,omitempty"`
}

// EachNode takes away each node in turn, and leaves the cluster as it was.
func EachNode(s *simulator.Scheduler) []Loss {
	nodes := cluster.All[*v1.Node](s.State)
	masters := slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool { return !s.ControlPlane.Has(node) })
	ready := slices.DeleteFunc(slices.Clone(masters), kube.IsNotReady)
	residents := text.ByKey(cluster.All[*v1.Pod](s.State), kube.NodeName)
	defer s.Try().Undo()
	s.SampleThinly()
	losses, serving := make([]Loss, len(nodes)), servingNodes(s)
	for i, node := range nodes {
		var mayWait bool
		losses[i], mayWait = afterDeletion(s, node, residents[node.Name])
		loss, stranded := &losses[i], func(name string) bool { return slices.Contains(losses[i].Stranded, name) }
		if mayWait {
			loss.Delayed = slices.DeleteFunc(waitForDeletion(s, node, residents[node.Name]), stranded)
		}
		loss.Outages = outages(s.State, *loss, residents[node.Name], serving)
		loss.Survived = !slices.ContainsFunc(loss.Outages, func(outage Outage) bool { return outage.Effect == Down })
		loss.Budgets = hangingBudgets(s, residents[node.Name], func(pod *v1.Pod) bool { return stranded(cluster.NameOf(pod).String()) })
		losses[i].ControlPlaneAtRisk = slices.Contains(ready, node) && 2*(len(ready)-1) <= len(masters)
	}
	return losses
}

// afterDeletion also reports whether a failed node that is still listed could hold any pod up.
func afterDeletion(s *simulator.Scheduler, node *v1.Node, residents []*v1.Pod) (loss Loss, mayWait bool) {
	defer s.Try().Undo()
	replacements, lost := s.Recreate(residents...)
	s.Remove(node)
	keepLastWorker(s, node)
	loss = Loss{Node: node.Name, Lost: kube.FullNames(lost)}
	outcomes := s.PlaceAll(replacements)
	for _, pod := range replacements {
		if s.Starts(pod) {
			loss.Moved++
		} else {
			loss.Stranded = append(loss.Stranded, cluster.NameOf(pod).String())
		}
		host := cluster.Get[*v1.Node](s.State, "", outcomes[pod].Node)
		mayWait = mayWait || staysOnFailedNode(pod) || dependsOnOtherPods(pod) || (host != nil && s.ControlPlane.Has(host))
		loss.Preempted = append(loss.Preempted, kube.FullNames(outcomes[pod].Victims)...)
	}
	return loss, mayWait
}

// keepLastWorker puts a lost worker back as failed, if the cluster has no other. Berth's rules for a cluster of control-plane nodes
// alone apply only once someone has deleted the last worker's Node.
func keepLastWorker(s *simulator.Scheduler, lost ...*v1.Node) {
	isWorker := func(node *v1.Node) bool { return !s.ControlPlane.Has(node) }
	if i := slices.IndexFunc(lost, isWorker); i >= 0 && len(cluster.Where(s.State, isWorker)) == 0 {
		s.Put(failed(lost[i]))
	}
}

func failed(node *v1.Node) *v1.Node {
	node = node.DeepCopy()
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionUnknown}}
	node.Status.Allocatable = nil // A pod that tolerates every taint would not start there either.
	kube.TaintIfNotReady(node)
	return node
}

func dependsOnOtherPods(pod *v1.Pod) bool {
	return pod.Spec.Affinity != nil || len(pod.Spec.TopologySpreadConstraints)+len(pod.Spec.ResourceClaims)+len(workload.Claims(pod)) > 0
}

var unreachable = v1.Taint{Key: v1.TaintNodeUnreachable, Effect: v1.TaintEffectNoExecute}

// waitForDeletion returns the pods that don't start again while the node has failed and is still listed. It then
// counts as a domain for spreading, and its pods stay Terminating.
func waitForDeletion(s *simulator.Scheduler, node *v1.Node, residents []*v1.Pod) []string {
	defer s.Try().Undo()
	s.Put(failed(node))
	var staying, evicted []*v1.Pod
	for _, pod := range residents {
		switch {
		case !workload.IsRecreated(pod):
		case staysOnFailedNode(pod):
			staying = append(staying, pod)
		default:
			evicted = append(evicted, pod)
		}
	}
	replacements, _ := s.Recreate(evicted...)
	for _, pod := range evicted {
		s.Put(s.Outgoing(pod, simulator.Evict))
	}
	s.PlaceAll(replacements)
	return slices.Sorted(slices.Values(kube.FullNames(append(staying, slices.DeleteFunc(replacements, s.Starts)...))))
}

// staysOnFailedNode reports whether the pod gets no replacement until its Node is deleted.
func staysOnFailedNode(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return (owner.Kind == "StatefulSet" && owner.APIVersion == appsv1.SchemeGroupVersion.String()) ||
		slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool {
			return t.TolerationSeconds == nil && t.ToleratesTaint(klog.Background(), &unreachable, false)
		})
}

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
