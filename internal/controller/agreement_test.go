package controller_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
)

// The names, keys and values are all valid, and all mean something in CEL.
var (
	celNames  = []string{"true", "false", "null", "in", "object.spec", "variables.member", "1e3", "0x1", "request", "size", "a-b", "1"}
	celKeys   = []string{"in", "object.metadata", "a.b/size"}
	celValues = []string{"", "true", "variables.member"}
)

const gpu v1.ResourceName = "example.com/gpu"

type generator struct{ *rand.Rand }

func pick[T any](d generator, from ...T) T {
	return from[d.IntN(len(from))]
}

func (d generator) labels() labelSet {
	labels := labelSet{}
	for range d.IntN(5) {
		labels[pick(d, celKeys...)] = pick(d, celValues...)
	}
	return labels
}

func (d generator) selector(least int) *v1alpha1.Selector {
	selector := &v1alpha1.Selector{MatchLabels: valueSet{}}
	value := func() v1alpha1.LabelValue { return v1alpha1.LabelValue(pick(d, celValues...)) }
	for range least + d.IntN(3-least) {
		requirement := v1alpha1.Requirement{Key: pick(d, celKeys...), Operator: pick[metav1.LabelSelectorOperator](d, "", "In", "NotIn", "Exists", "DoesNotExist")}
		switch requirement.Operator {
		case "":
			selector.MatchLabels[requirement.Key] = value()
			continue
		case metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn:
			requirement.Values = []v1alpha1.LabelValue{value(), value()}
		}
		selector.MatchExpressions = append(selector.MatchExpressions, requirement)
	}
	return selector
}

func (d generator) toleration(taint v1.Taint) v1.Toleration {
	toleration := v1.Toleration{Key: taint.Key, Effect: pick(d, "", v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule)}
	switch d.IntN(6) {
	case 0:
		toleration.Key, toleration.Operator = "", v1.TolerationOpExists
	case 1:
		toleration.Operator = v1.TolerationOpExists
	default:
		toleration.Operator, toleration.Value = pick(d, "", v1.TolerationOpEqual), pick(d, taint.Value, taint.Value, "", "other")
	}
	return toleration
}

// resources asks for some CPU and GPUs, or for none, in each way that a pod can.
func (d generator) resources(pod *v1.Pod) {
	amount := func() resource.Quantity { return resource.MustParse(pick(d, "0", "0m", "0.0", "1", "2e3")) }
	ask := func(names ...v1.ResourceName) v1.ResourceRequirements {
		asked := v1.ResourceRequirements{Requests: v1.ResourceList{}, Limits: v1.ResourceList{}}
		for _, name := range names {
			switch d.IntN(4) {
			case 0:
				asked.Limits[name] = amount()
			case 1:
				asked.Requests[name] = amount()
				asked.Limits[name] = asked.Requests[name]
			}
		}
		return asked
	}
	if d.IntN(4) == 0 {
		pod.Spec.Resources = new(ask(v1.ResourceCPU))
		return
	}
	pod.Spec.Containers[0].Resources = ask(v1.ResourceCPU, gpu)
	if d.IntN(2) == 0 {
		pod.Spec.InitContainers = []v1.Container{{Name: "init", Image: "app", Resources: ask(v1.ResourceCPU, gpu)}}
	}
}

// testAgreement compares the server's verdicts with the scheduler's rules. Under Warn, one request shows the verdict
// of every pool.
func testAgreement(f *fixture) {
	d := generator{rand.New(rand.NewPCG(6, 1))}
	var objects []*v1alpha1.DedicatedPool
	for _, name := range celNames {
		pool := newPool(name, v1alpha1.EnforcementWarn)
		pool.Spec.NodeSelector, pool.Spec.Members = *d.selector(1), nil
		pool.Spec.Taint = &v1alpha1.Taint{Key: name, Value: v1alpha1.LabelValue(pick(d, celValues...))}
		for range d.IntN(4) {
			pool.Spec.Members = append(pool.Spec.Members, v1alpha1.Member{
				NamespaceSelector: d.selector(0), PodSelector: pick(d, nil, d.selector(0), d.selector(1)),
				ResourceClaims: pick(d, false, false, false, true),
				Requests:       pick(d, nil, nil, []v1.ResourceName{gpu}, []v1.ResourceName{v1.ResourceCPU}, []v1.ResourceName{gpu, v1.ResourceCPU}),
			})
		}
		objects = append(objects, pool)
		f.create(pool)
	}
	var namespaces []*v1.Namespace
	var nodes []*v1.Node
	for i, name := range celNames {
		namespaces, nodes = append(namespaces, newNamespace(fmt.Sprintf("random-%d", i), d.labels())), append(nodes, newNode(name, d.labels()))
		f.create(namespaces[i], nodes[i])
	}
	controller := f.run(f.cluster.Access)
	for _, name := range celNames {
		f.awaitCondition(name, atAdmission)
	}
	controller.stop()

	pools, seen := admission.Compile(objects), map[string]int{}
	check := func(what string, pool *admission.Pool, object client.Object, got, want bool) {
		seen[fmt.Sprint(what, want)]++
		if got != want {
			f.Fatalf("%s is %t, and the rules say %t\npool: %+v\nobject: %+v", what, got, want, pool.Object.Spec, object)
		}
	}
	for range 100 {
		node := newNode("random", d.labels())
		expect.Must(f, f.admin.Create(f.Context(), node, client.DryRunAll))
		for _, pool := range pools {
			check("tainted", pool, node, slices.Contains(node.Spec.Taints, pool.Taint), pool.Selects(node))
			check("recorded", pool, node, admission.Added(node, &pool.Taint), pool.Selects(node))
		}
	}
	for range 200 {
		namespace, node := pick(d, namespaces...), pick(d, nodes...)
		pod := newPod(namespace.Name, "random", labelled(d.labels()), onNode(pick(d, "", node.Name)), d.resources)
		for range d.IntN(4) {
			tolerating(d.toleration(pick(d, pools...).Taint))(pod)
		}
		admitted, warnings, err := f.tryPod(f.cluster.Access, pod)
		expect.Must(f, err)
		for _, pool := range pools {
			tolerates := func(pod *v1.Pod) bool {
				return corehelpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &pool.Taint, false)
			}
			member := pool.HasMember(pod, namespace.Labels)
			check("tolerates", pool, pod, tolerates(admitted), member || tolerates(pod))
			check("warned of a toleration", pool, pod, strings.Contains(warnings, fmt.Sprintf("the taint of dedicated pool %q", pool.Name)),
				!member && tolerates(pod) && (pod.Spec.NodeName == "" || pool.Selects(node)))
			check("warned of a node", pool, pod, strings.Contains(warnings, fmt.Sprintf("a node of dedicated pool %q", pool.Name)), !member && pod.Spec.NodeName != "" && pool.Selects(node))
		}
		if strings.Contains(warnings, "resulted in error") {
			f.Fatalf("an expression failed: %s", warnings)
		}
	}
	for _, what := range []string{"tainted", "tolerates", "warned of a toleration", "warned of a node"} {
		if yes, no := seen[fmt.Sprint(what, true)], seen[fmt.Sprint(what, false)]; min(yes, no) < 50 {
			f.Errorf("%s was true %d times and false %d: too few to prove anything", what, yes, no)
		}
	}
}
