package schedtest

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	st "k8s.io/kubernetes/pkg/scheduler/testing"
	"k8s.io/kubernetes/pkg/util/taints"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// ControlPlane is the key of kubeadm's label and taint.
const ControlPlane = "node-role.kubernetes.io/control-plane"

// Node starts a worker.
func Node(name, cpu, memory string) *st.NodeWrapper {
	return st.MakeNode().Name(name).Label(v1.LabelHostname, name).
		Capacity(map[v1.ResourceName]string{v1.ResourceCPU: cpu, v1.ResourceMemory: memory, v1.ResourcePods: "110"})
}

// Master starts a control-plane node, labelled and tainted as kubeadm does.
func Master(name, cpu, memory string) *st.NodeWrapper {
	return Node(name, cpu, memory).Label(ControlPlane, "").Taints(Taints(ControlPlane + ":NoSchedule"))
}

// WithCIDRs finishes a node that has these pod ranges.
func WithCIDRs(node *st.NodeWrapper, cidrs ...string) *v1.Node {
	node.Spec.PodCIDR, node.Spec.PodCIDRs = cidrs[0], cidrs
	return node.Obj()
}

// Pod starts one of Berth's pods in the default namespace. An empty request is left out.
func Pod(name, cpu, memory string) *st.PodWrapper {
	requests := map[v1.ResourceName]string{}
	if cpu != "" {
		requests[v1.ResourceCPU] = cpu
	}
	if memory != "" {
		requests[v1.ResourceMemory] = memory
	}
	main := st.MakeContainer().Name("main").Image("app:1").ResourceRequests(requests).Obj()
	return st.MakePod().Name(name).UID(name).Namespace("default").SchedulerName("berth").
		Containers([]v1.Container{main}).TerminationGracePeriodSeconds(0)
}

// Taints parses kubectl's key[=value]:effect.
func Taints(specs ...string) []v1.Taint {
	parsed, _, err := taints.ParseTaints(specs)
	if err != nil {
		panic(err)
	}
	return parsed
}

// Tolerating returns tolerations for exactly these taints.
func Tolerating(specs ...string) []v1.Toleration {
	var tolerations []v1.Toleration
	for _, taint := range Taints(specs...) {
		tolerations = append(tolerations, rules.TolerationFor(taint))
	}
	return tolerations
}

// Selector matches the labels given as key=value.
func Selector(pairs ...string) *v1alpha1.Selector {
	selector := &v1alpha1.Selector{MatchLabels: map[string]v1alpha1.LabelValue{}}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		selector.MatchLabels[key] = v1alpha1.LabelValue(value)
	}
	return selector
}

// Pool returns a pool of the nodes labelled pool=name, for the namespaces labelled team=name.
func Pool(name string, placement v1alpha1.Placement, outsiders v1alpha1.Outsiders) *v1alpha1.DedicatedPool {
	return &v1alpha1.DedicatedPool{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.DedicatedPoolSpec{
		NodeSelector: *Selector("pool=" + name),
		Members:      []v1alpha1.Member{{NamespaceSelector: Selector("team=" + name)}},
		Placement:    placement, Outsiders: outsiders,
	}}
}

// Lender returns a Pool that lends on these terms.
func Lender(name string, terms v1alpha1.Lending) *v1alpha1.DedicatedPool {
	pool := Pool(name, "", v1alpha1.OutsidersLastResort)
	pool.Spec.Lending = &terms
	return pool
}

// Team returns a namespace labelled team=name.
func Team(name string) *v1.Namespace {
	return &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": name}}}
}

// DaemonSet returns one in the default namespace, for the nodes with these labels.
func DaemonSet(name string, nodeSelector map[string]string) *appsv1.DaemonSet {
	labels := map[string]string{"app": name}
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID("daemonset-" + name)},
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: v1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: Pod(name, "", "").NodeSelector(nodeSelector).Spec,
		}},
	}
}

// ReplicaSet returns one in the default namespace that selects app=name.
func ReplicaSet(name string) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID("replicaset-" + name)},
		Spec:       appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}},
	}
}

// Of makes the pod belong to a DaemonSet or ReplicaSet from this package.
func Of(kind string, owner metav1.Object, pod *st.PodWrapper) *st.PodWrapper {
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))}
	return pod.Label("app", owner.GetName())
}

// Ready marks a pod Running and Ready.
func Ready(pod *st.PodWrapper) *st.PodWrapper {
	return pod.Phase(v1.PodRunning).Condition(v1.PodReady, v1.ConditionTrue, "")
}

// Usage returns a node's usage sample of some age.
func Usage(node, cpu, memory string, age time.Duration) *metricsv1beta1.NodeMetrics {
	return &metricsv1beta1.NodeMetrics{
		ObjectMeta: metav1.ObjectMeta{Name: node}, Timestamp: metav1.NewTime(time.Now().Add(-age)),
		Usage: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)},
	}
}

// Guard starts berth-guard's pod on a node.
func Guard(node string) *st.PodWrapper {
	pod := Pod("berth-guard-"+node, "", "").Namespace(metav1.NamespaceSystem).Node(node).
		Label("app.kubernetes.io/name", "berth").Label("app.kubernetes.io/component", "guard")
	pod.Spec.HostNetwork, pod.Spec.PriorityClassName, pod.Spec.Priority = true, "system-node-critical", new(int32(2_000_001_000))
	return pod
}
