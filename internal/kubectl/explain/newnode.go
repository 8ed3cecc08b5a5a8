package explain

import (
	"fmt"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/simulator/workload"
	"berth.dev/berth/internal/text"
)

const maxNewNodes = 50

// addNodesLike is the step that adds copies of a node. A control-plane node's copy is a worker.
func (e *Explainer) addNodesLike(node *v1.Node, count int) plugin.Remedy {
	step := plugin.Remedy{Kind: AddNode, Cost: plugin.CostMoney, NodeLike: node, Nodes: count}
	some := func(noun string) string { return strings.Replace(" "+text.Count(count, noun), " 1 ", " a ", 1) }
	step.Summary = "add" + some("node") + " like " + node.Name
	if e.ControlPlane.Has(node) {
		step.Summary = "add" + some("worker") + " the size of " + node.Name
		if slices.ContainsFunc(e.nodes, func(other *v1.Node) bool { return !e.ControlPlane.Has(other) }) {
			step.Cost += plugin.CostTypo / 2 // A worker is the better model.
		}
	}
	if pools := e.Pools.PoolsOf(e.copyOf(node, "new-node")).Names(); len(pools) > 0 {
		step.Summary += " to pool " + text.List(pools)
	}
	step.Stronger = func(factor float64) []plugin.Remedy {
		if more := min(int(math.Ceil(float64(count)*factor)), maxNewNodes); more > count {
			return []plugin.Remedy{e.addNodesLike(node, more)}
		}
		return nil
	}
	return step
}

// copyOf returns a node as another of its kind would be on joining. It is healthy, but for what ails them all.
func (e *Explainer) copyOf(node *v1.Node, name string) *v1.Node {
	added := node.DeepCopy()
	added.Name, added.DeletionTimestamp, added.Spec.Unschedulable, added.Status.Images = name, nil, false, nil
	metav1.SetMetaDataLabel(&added.ObjectMeta, v1.LabelHostname, name)
	workload.MarkMadeUp(added)
	added.Spec.Taints = slices.DeleteFunc(added.Spec.Taints, func(taint v1.Taint) bool {
		known, isCondition := rules.ConditionOf(taint)
		// A new node starts with the start-up taints too.
		stays := known.Phase == rules.Starting || isCondition && known.Phase == rules.Unhealthy && taint.Key != v1.TaintNodeUnschedulable && e.affectsAll(node, func(other *v1.Node) bool {
			return slices.ContainsFunc(other.Spec.Taints, func(theirs v1.Taint) bool { return theirs.Key == taint.Key })
		})
		return (isCondition && !stays) || e.ControlPlane.Lifts(node, &taint) || (e.ControlPlane.Has(node) && strings.HasPrefix(taint.Key, roleLabelPrefix))
	})
	if !slices.ContainsFunc(added.Spec.Taints, rules.IsConditionTaint) {
		added.Status.Conditions = slices.DeleteFunc(added.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type != v1.NodeNetworkUnavailable })
		added.Status.Conditions = append(added.Status.Conditions, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue})
	}
	e.ControlPlane.Unlabel(added)
	return added
}

// affectsAll reports whether every node has a fault, or every one of several with the given node's role.
func (e *Explainer) affectsAll(node *v1.Node, ails func(*v1.Node) bool) bool {
	peers, healthyOthers := 0, false
	for _, other := range e.nodes {
		switch isPeer := e.ControlPlane.Has(other) == e.ControlPlane.Has(node); {
		case isPeer && !ails(other):
			return false
		case isPeer:
			peers++
		case !ails(other):
			healthyOthers = true
		}
	}
	return peers > 1 || !healthyOthers
}

// addNodes adds copies of a node, each with what comes with it: volume limits, address ranges, devices and DaemonSets' pods.
func (e *Explainer) addNodes(like *v1.Node, count int) {
	for i, added := 1, 0; added < count; i++ {
		name := strings.TrimSuffix(fmt.Sprint("new-node-", i), "-1")
		if e.Node(name) != nil {
			continue
		}
		added++
		node := e.copyOf(like, name)
		e.Put(node)
		for _, companion := range e.companionsOf(like.Name, name) {
			workload.MarkMadeUp(companion)
			e.Put(companion)
		}
		for _, pod := range e.daemonsFor(like, node) {
			e.Put(pod)
		}
	}
}

// companionsOf returns copies, for a new node, of the objects that describe an old one.
func (e *Explainer) companionsOf(from, to string) []cluster.Object {
	var copies []cluster.Object
	for _, kind := range cluster.Kinds {
		// Such as CSINode and CiliumNode.
		if kind.Name == "Node" || !strings.HasSuffix(kind.Name, "Node") {
			continue
		}
		if found := e.State.Lookup(kind, "", from); found != nil {
			found = found.DeepCopyObject().(cluster.Object)
			found.SetName(to)
			copies = append(copies, found)
		}
	}
	for _, slice := range cluster.Where(e.State, func(slice *resourcev1.ResourceSlice) bool { return ptr.Deref(slice.Spec.NodeName, "") == from }) {
		slice = slice.DeepCopy()
		slice.Name, slice.Spec.NodeName, slice.Spec.Pool.Name = to+"-"+slice.Name, &to, to+"-"+slice.Spec.Pool.Name
		copies = append(copies, slice)
	}
	return copies
}

// daemonsFor returns the pods that DaemonSets would have on a new node.
func (e *Explainer) daemonsFor(like, node *v1.Node) []*v1.Pod {
	var pods []*v1.Pod
	start := func(pod *v1.Pod, ready bool) {
		pod.Spec.NodeName, pod.Status = node.Name, v1.PodStatus{Phase: v1.PodRunning}
		if ready {
			pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
		}
		pods = append(pods, pod)
	}
	for _, set := range cluster.All[*appsv1.DaemonSet](e.State) {
		if len(set.Spec.Template.Spec.Containers) == 0 || !rules.DaemonShouldRun(klog.Background(), set, node) {
			continue
		}
		// A DaemonSet that is Ready nowhere would not be Ready there.
		if pod, refusal := e.Prepare(workload.NewMaker(e.State, set, &set.Spec.Template).On(node.Name)); refusal == nil {
			start(pod, set.Status.NumberReady > 0 || e.servingDaemons().Has(set.UID))
		}
	}
	for _, resident := range e.Node(like.Name).GetPods() {
		if pod := resident.GetPod(); rules.DaemonSetRef(pod) != nil && workload.Controller(e.State, pod) == nil {
			twin := pod.DeepCopy()
			twin.Name += "-" + node.Name
			workload.MarkMadeUp(twin)
			start(twin, rules.DaemonServing(pod))
		}
	}
	return pods
}
