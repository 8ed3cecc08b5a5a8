package bench

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

const (
	zones        = 3
	pools        = 20
	controlPlane = "node-role.kubernetes.io/control-plane"
	poolLabel    = "pool"
	// neighbourReplicas is the size of each workload that the running pods belong to.
	neighbourReplicas = 100
)

// layout is a cluster to be generated. Plans with equal layouts share one. The first nodes are masters, and count
// towards the size.
type layout struct {
	nodes, masters int
	// neighbours is the number of running pods for each node.
	neighbours             int
	pooled, full, measured bool
}

// pools is fewer in a small cluster, so that each has a worker.
func (l layout) pools() int { return min(pools, l.nodes-l.masters) }

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func poolName(i int) string { return fmt.Sprint("pool-", i) }

func poolTaint(i int) v1.Taint {
	return v1.Taint{Key: "dedicated", Value: poolName(i), Effect: v1.TaintEffectNoSchedule}
}

// node has a pod range whatever the workload, so that every guard has work to do.
func (l layout) node(i int) *v1.Node {
	cidr := fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)
	size := resources("32", "128Gi")
	size[v1.ResourcePods] = resource.MustParse("110")
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(i), Labels: map[string]string{
			v1.LabelHostname: nodeName(i), v1.LabelOSStable: "linux", v1.LabelArchStable: "amd64", v1.LabelTopologyZone: fmt.Sprint("zone-", i%zones),
		}},
		Spec:   v1.NodeSpec{PodCIDR: cidr, PodCIDRs: []string{cidr}},
		Status: v1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	switch {
	case i < l.masters:
		node.Labels[controlPlane] = ""
		node.Spec.Taints = []v1.Taint{{Key: controlPlane, Effect: v1.TaintEffectNoSchedule}}
	case l.pooled:
		node.Labels[poolLabel] = poolName(i % l.pools())
		node.Spec.Taints = []v1.Taint{poolTaint(i % l.pools())}
	}
	return node
}

// running returns the number of pods that are on the workers from the start.
func (l layout) running() int {
	if l.full {
		return l.nodes - l.masters
	}
	return l.neighbours * l.nodes
}

// runningPod returns one that takes all of a worker's CPU, or else a neighbour with soft anti-affinity.
func (l layout) runningPod(i int) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("running-%06d", i), Namespace: metav1.NamespaceDefault}, Spec: podSpec("32")}
	if !l.full {
		pod.Labels, pod.Spec = map[string]string{appLabel: fmt.Sprint("neighbour-", i/neighbourReplicas)}, podSpec("100m")
		preferApart(&pod.Spec, &metav1.LabelSelector{MatchLabels: pod.Labels})
	}
	pod.Spec.NodeName = nodeName(l.masters + i%(l.nodes-l.masters))
	return pod
}

// pool returns a DedicatedPool and its namespace.
func pool(i int) []runtime.Object {
	name := poolName(i)
	selector := func(key string) *v1alpha1.Selector {
		return &v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{key: v1alpha1.LabelValue(name)}}
	}
	return []runtime.Object{
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
		&v1alpha1.DedicatedPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.DedicatedPoolSpec{
			NodeSelector: *selector(poolLabel), Members: []v1alpha1.Member{{NamespaceSelector: selector(v1.LabelMetadataName)}},
		}},
	}
}
