package workload

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/utils/ptr"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/internal/text"
)

// maxPods is the most pods that Kubernetes supports in a cluster.
const maxPods = 150_000

// maxBytes bounds the memory of the pods that are made, so that a command fits in 4 GiB.
const maxBytes = 1 << 30

// Expand adds to the state the pods that a workload's controller would start with. They have yet to go through Admit.
// A note says why a workload has none.
func Expand(state *cluster.State, workload cluster.Object) ([]*v1.Pod, error) {
	pods, err := missingPods(state, workload, Replicas(workload), nil)
	for _, pod := range pods {
		state.Put(pod)
	}
	if set, isSet := workload.(*appsv1.DaemonSet); err == nil && len(pods) == 0 && (!isSet || len(DaemonNodes(state, set)) == 0) {
		noteNoPods(state, workload)
	}
	return pods, err
}

// missingPods makes count pods, or for a DaemonSet one for each node that lacks it. They come from the template unless
// some of the workload's own are given.
func missingPods(state *cluster.State, workload cluster.Object, count int, own []*v1.Pod) ([]*v1.Pod, error) {
	var nodes []string
	set, isSet := workload.(*appsv1.DaemonSet)
	if isSet {
		nodes = nodesWithout(state, set)
		count = len(nodes)
	}
	switch template := Template(workload); {
	case count < 0 || count > maxPods:
		return nil, fmt.Errorf("%s asks for %d pods: it must be from 0 to %d, the most that a cluster holds", cluster.Ref(workload), count, maxPods)
	case state.PodsMade+count > maxPods:
		return nil, fmt.Errorf("with %s the workloads ask for %d pods: a cluster holds at most %d", cluster.Ref(workload), state.PodsMade+count, maxPods)
	case template == nil || len(template.Spec.Containers) == 0:
		return nil, fmt.Errorf("%s has no containers in its pod template", cluster.Ref(workload))
	}
	maker := NewMaker(state, workload, Prototype(state, workload, own))
	size := count * maker.podBytes()
	if state.BytesMade+size > maxBytes {
		return nil, fmt.Errorf("with the %d pods of %s and their claims, the workloads are over the limit of 1 GiB of memory: try %d or fewer",
			count, cluster.Ref(workload), (maxBytes-state.BytesMade)/maker.podBytes())
	}
	state.PodsMade, state.BytesMade = state.PodsMade+count, state.BytesMade+size
	if count > 0 {
		state.Put(maker.Controller)
	}
	pods := make([]*v1.Pod, count)
	for i := range pods {
		if isSet {
			pods[i] = maker.On(nodes[i])
		} else {
			pods[i] = maker.Next()
		}
	}
	return pods, nil
}

// Replicas returns how many pods a workload runs at once. It is 0 for a DaemonSet, which goes by nodes.
func Replicas(workload cluster.Object) int {
	count := func(replicas *int32) int { return int(ptr.Deref(replicas, 1)) }
	ofJob := func(spec *batchv1.JobSpec, succeeded int32) int {
		if ptr.Deref(spec.Suspend, false) {
			return 0
		}
		if spec.Completions == nil && succeeded == 0 {
			return count(spec.Parallelism)
		}
		return min(count(spec.Parallelism), max(int(ptr.Deref(spec.Completions, 0)-succeeded), 0))
	}
	if replicas := ReplicasField(workload); replicas != nil {
		return count(*replicas)
	}
	switch w := workload.(type) {
	case *batchv1.Job:
		return ofJob(&w.Spec, w.Status.Succeeded)
	case *batchv1.CronJob:
		if !ptr.Deref(w.Spec.Suspend, false) {
			return ofJob(&w.Spec.JobTemplate.Spec, 0)
		}
	}
	return 0
}

func noteNoPods(state *cluster.State, workload cluster.Object) {
	why := "it asks for none"
	switch w := workload.(type) {
	case *appsv1.DaemonSet:
		why = "no node matches its selector and tolerations"
		selector := labels.Set(w.Spec.Template.Spec.NodeSelector)
		if len(selector) > 0 && len(cluster.Where(state, func(node *v1.Node) bool { return selector.AsSelector().Matches(labels.Set(node.Labels)) })) == 0 {
			why = "no node matches its selector " + selector.String()
		}
	case *batchv1.Job:
		if ptr.Deref(w.Spec.Suspend, false) {
			why = "it is suspended"
		}
	case *batchv1.CronJob:
		if ptr.Deref(w.Spec.Suspend, false) || ptr.Deref(w.Spec.JobTemplate.Spec.Suspend, false) {
			why = "it is suspended"
		}
	}
	state.Notef("%s has no pods: %s", cluster.Ref(workload), why)
}

// DaemonNodes returns the names of the nodes that should run one of the set's pods.
func DaemonNodes(state *cluster.State, set *appsv1.DaemonSet) []string {
	return kube.Names(cluster.Where(state, func(node *v1.Node) bool { return rules.DaemonShouldRun(klog.Background(), set, node) }))
}

// nodesWithout is DaemonNodes less those that have a pod.
func nodesWithout(state *cluster.State, set *appsv1.DaemonSet) []string {
	return slices.DeleteFunc(DaemonNodes(state, set), sets.New(text.Map(PodsOf(state, set), DaemonNode)...).Has)
}

// DaemonNode returns the node that a DaemonSet's pod was made for, or "" for any other pod.
func DaemonNode(pod *v1.Pod) string {
	if rules.DaemonSetRef(pod) == nil {
		return ""
	}
	node, _ := daemonutil.GetTargetNodeName(pod) // With an error, it is empty.
	return node
}
