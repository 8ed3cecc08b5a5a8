package simulate

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"berth.dev/berth/internal/kube"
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
