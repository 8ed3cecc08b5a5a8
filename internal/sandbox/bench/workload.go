package bench

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// workload is a kind of load. Its pods are dealt in turn to its groups.
type workload struct {
	name, about string
	groups      int
	// bare pods have no ReplicaSet, and so no default spreading.
	bare bool
	// pooled gives each group a namespace and a pool.
	pooled bool
	// full fills every worker, so that the pods overflow to the masters.
	full bool
}

var workloads = []workload{
	{name: "replicas", about: "the replicas of one Deployment", groups: 1},
	{name: "bare", about: "pods with no owner", groups: 1, bare: true},
	{name: "deployments", about: "50 Deployments, interleaved", groups: 50},
	{name: "pools", about: "a Deployment in each of 20 pools; stock is given the taints, tolerations and selectors", groups: 20, pooled: true},
	{name: "overflow", about: "full workers, and replicas that overflow to masters; stock is given the toleration", groups: 1, full: true},
}

// Workloads returns the workloads' names.
func Workloads() []string {
	names := make([]string, len(workloads))
	for i, w := range workloads {
		names[i] = w.name
	}
	return names
}

// About describes one of Workloads.
func About(name string) string { return workloadNamed(name).about }

func workloadNamed(name string) workload { return workloads[slices.Index(Workloads(), name)] }

const (
	zones        = 3
	controlPlane = "node-role.kubernetes.io/control-plane"
	poolLabel    = "pool"
	groupLabel   = "app"
	// measuredLabel marks the pods that a run schedules.
	measuredLabel = "bench"
)

// plan is a workload at a size. The first nodes are masters, and count towards the size.
type plan struct {
	workload
	nodes, pods int
}

func (p plan) masters() int {
	if p.full {
		return max(zones, (p.pods+99)/100)
	}
	return zones
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

func groupName(group int) string { return fmt.Sprint("group-", group) }

func (p plan) namespace(group int) string {
	if p.pooled {
		return groupName(group)
	}
	return metav1.NamespaceDefault
}

func poolTaint(group int) v1.Taint {
	return v1.Taint{Key: "dedicated", Value: groupName(group), Effect: v1.TaintEffectNoSchedule}
}

func resources(cpu, memory string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
}

// node has a pod range whatever the workload, so that every guard has work to do.
func (p plan) node(i int) *v1.Node {
	cidr := fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)
	size := resources("32", "128Gi")
	size[v1.ResourcePods] = resource.MustParse("110")
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(i), Labels: map[string]string{
			v1.LabelHostname: nodeName(i), v1.LabelOSStable: "linux", v1.LabelTopologyZone: fmt.Sprint("zone-", i%zones),
		}},
		Spec:   v1.NodeSpec{PodCIDR: cidr, PodCIDRs: []string{cidr}},
		Status: v1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	switch {
	case i < p.masters():
		node.Labels[controlPlane] = ""
		node.Spec.Taints = []v1.Taint{{Key: controlPlane, Effect: v1.TaintEffectNoSchedule}}
	case p.pooled:
		node.Labels[poolLabel] = groupName(i % p.groups)
		node.Spec.Taints = []v1.Taint{poolTaint(i % p.groups)}
	}
	return node
}

func podSpec(cpu string) v1.PodSpec {
	return v1.PodSpec{
		Containers:                    []v1.Container{{Name: "app", Image: "app:1", Resources: v1.ResourceRequirements{Requests: resources(cpu, "128Mi")}}},
		TerminationGracePeriodSeconds: new(int64),
	}
}

// filler takes all of a worker's CPU.
func filler(node int) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "filler-" + nodeName(node), Namespace: metav1.NamespaceDefault}, Spec: podSpec("32")}
	pod.Spec.NodeName = nodeName(node)
	return pod
}

// pool returns a group's namespace and DedicatedPool.
func pool(group int) []runtime.Object {
	name := groupName(group)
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

// replicaSet is all that a scheduler sees of a Deployment.
func (p plan) replicaSet(group int) *appsv1.ReplicaSet {
	labels := map[string]string{groupLabel: groupName(group)}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: groupName(group), Namespace: p.namespace(group)},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec("100m")},
		},
	}
}

// pod returns the i-th pod, for a scheduler. owners holds each group's ReplicaSet, or nothing for bare pods.
func (p plan) pod(i int, c *contender, owners []*appsv1.ReplicaSet) *v1.Pod {
	group := i % p.groups
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("pod-%06d", i), Namespace: p.namespace(group),
			Labels: map[string]string{groupLabel: groupName(group), measuredLabel: ""},
		},
		Spec: podSpec("100m"),
	}
	pod.Spec.SchedulerName = c.schedulerName
	if len(owners) > 0 {
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owners[group], appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
	}
	switch {
	case c.stock && p.pooled:
		taint := poolTaint(group)
		pod.Spec.NodeSelector = map[string]string{poolLabel: groupName(group)}
		pod.Spec.Tolerations = []v1.Toleration{{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}}
	case c.stock && p.full:
		pod.Spec.Tolerations = []v1.Toleration{{Key: controlPlane, Operator: v1.TolerationOpExists}}
	}
	return pod
}
