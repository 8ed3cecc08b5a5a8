package pools

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	corehelper "k8s.io/kubernetes/pkg/apis/core/helper"

	"berth.dev/berth/pkg/apis/v1alpha1"
)

// entry is one item under members or borrowers.
type entry struct {
	namespaces, pods labels.Selector
	requests         []v1.ResourceName
	claims           bool
}

type entries []entry

var everyone = entries{{namespaces: labels.Everything(), pods: labels.Everything()}}

func (list entries) match(pod *v1.Pod, namespace labels.Set) bool {
	lacks := func(name v1.ResourceName) bool { return !Requests(pod, name) }
	return slices.ContainsFunc(list, func(e entry) bool {
		return e.namespaces.Matches(namespace) && e.pods.Matches(labels.Set(pod.Labels)) && !slices.ContainsFunc(e.requests, lacks) &&
			(!e.claims || len(pod.Spec.ResourceClaims) > 0)
	})
}

func (list entries) matchNamespace(namespace labels.Set) bool {
	return slices.ContainsFunc(list, func(e entry) bool { return e.namespaces.Matches(namespace) })
}

// Requests reports whether the pod, or any of its containers, asks for some of the resource. As in the API server's
// defaulting, a limit stands in for a request that is left out.
func Requests(pod *v1.Pod, name v1.ResourceName) bool {
	for resources := range resourcesOf(pod) {
		quantity, stated := resources.Requests[name]
		if !stated {
			quantity = resources.Limits[name]
		}
		if quantity.Sign() > 0 {
			return true
		}
	}
	return false
}

// RequestedNames returns the resources that the pod Requests, in order.
func RequestedNames(pod *v1.Pod) []v1.ResourceName {
	var names []v1.ResourceName
	for resources := range resourcesOf(pod) {
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(resources.Requests)), maps.Keys(resources.Limits))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name v1.ResourceName) bool { return !Requests(pod, name) })
}

func resourcesOf(pod *v1.Pod) iter.Seq[*v1.ResourceRequirements] {
	return func(yield func(*v1.ResourceRequirements) bool) {
		for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
			if !yield(&container.Resources) {
				return
			}
		}
		if pod.Spec.Resources != nil {
			yield(pod.Spec.Resources)
		}
	}
}

func compileEntries(members []v1alpha1.Member, path *field.Path) (entries, field.ErrorList) {
	var list entries
	var errs field.ErrorList
	for i, member := range members {
		path := path.Index(i)
		if member.NamespaceSelector == nil {
			errs = append(errs, field.Required(path.Child("namespaceSelector"), "use {} for every namespace"))
		}
		namespaces, namespaceErrs := compileSelector(member.NamespaceSelector, path.Child("namespaceSelector"))
		pods, podErrs := compileSelector(cmp.Or(member.PodSelector, &v1alpha1.Selector{}), path.Child("podSelector"))
		errs = append(errs, slices.Concat(namespaceErrs, podErrs)...)
		for j, name := range member.Requests {
			if !requestable(name) {
				errs = append(errs, field.Invalid(path.Child("requests").Index(j), name, "must be a resource that a container can request, such as memory or nvidia.com/gpu"))
			}
		}
		list = append(list, entry{namespaces, pods, member.Requests, member.ResourceClaims})
	}
	return list, errs
}

func compileSelector(selector *v1alpha1.Selector, path *field.Path) (labels.Selector, field.ErrorList) {
	compiled, err := metav1.LabelSelectorAsSelector(selector.LabelSelector())
	if err != nil {
		return labels.Nothing(), field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	return compiled, nil
}

func requestable(name v1.ResourceName) bool {
	known := strings.Contains(string(name), "/") || corehelper.IsStandardContainerResourceName(core.ResourceName(name))
	return known && len(validation.IsQualifiedName(string(name))) == 0
}
