package kube

import (
	"math"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// An API server accepts a quantity such as 1e10000000, and each sum or comparison with it then takes seconds. This file
// replaces such quantities before any arithmetic sees them.

// ClampedNote says what ClampQuantities did.
const ClampedNote = "a quantity over 8Ei is counted as 1P"

var quantityType = reflect.TypeFor[resource.Quantity]()

// ClampPod returns the pod itself or, if it asks for an absurd amount, a copy after ClampQuantities. It is cheap
// enough for a scheduling cycle.
func ClampPod(pod *corev1.Pod) *corev1.Pod {
	inSpec := func(c corev1.Container) bool { return hasAbsurd(&c.Resources) }
	inStatus := func(c corev1.ContainerStatus) bool {
		return hasAbsurd(c.Resources) || listHasAbsurd(c.AllocatedResources)
	}
	spec, status := &pod.Spec, &pod.Status
	if slices.ContainsFunc(spec.Containers, inSpec) || slices.ContainsFunc(spec.InitContainers, inSpec) ||
		slices.ContainsFunc(status.ContainerStatuses, inStatus) || slices.ContainsFunc(status.InitContainerStatuses, inStatus) ||
		hasAbsurd(spec.Resources) || hasAbsurd(status.Resources) || listHasAbsurd(spec.Overhead) || listHasAbsurd(status.AllocatedResources) {
		pod = pod.DeepCopy()
		ClampQuantities(pod)
	}
	return pod
}

func hasAbsurd(resources *corev1.ResourceRequirements) bool {
	return resources != nil && (listHasAbsurd(resources.Requests) || listHasAbsurd(resources.Limits))
}

func listHasAbsurd(list corev1.ResourceList) bool {
	for _, quantity := range list {
		if isAbsurd(&quantity) {
			return true
		}
	}
	return false
}

func isAbsurd(quantity *resource.Quantity) bool {
	size := math.Abs(quantity.AsApproximateFloat64())
	return size > math.MaxInt64 || math.IsNaN(size) // Zero with a huge exponent is NaN.
}

// ClampQuantities replaces each quantity over 8Ei in an object with 1P, which no node has and which still fits an int64
// as millicores. It reports whether there was one.
func ClampQuantities(object Object) bool {
	return clamp(reflect.ValueOf(object))
}

func clamp(value reflect.Value) (changed bool) {
	switch value.Kind() {
	case reflect.Pointer:
		return !value.IsNil() && clamp(value.Elem())
	case reflect.Struct:
		if value.Type() == quantityType {
			return clampQuantity(value.Addr().Interface().(*resource.Quantity))
		}
		for i := range value.NumField() {
			if field := value.Field(i); field.CanSet() {
				changed = clamp(field) || changed
			}
		}
	case reflect.Slice:
		if value.Type().Elem().Kind() == reflect.Struct {
			for i := range value.Len() {
				changed = clamp(value.Index(i)) || changed
			}
		}
	case reflect.Map:
		if value.Len() == 0 || value.Type().Elem().Kind() != reflect.Struct {
			return false
		}
		element := reflect.New(value.Type().Elem()).Elem()
		for entries := value.MapRange(); entries.Next(); {
			element.SetIterValue(entries)
			if clamp(element) {
				value.SetMapIndex(entries.Key(), element)
				changed = true
			}
		}
	default:
	}
	return changed
}

func clampQuantity(quantity *resource.Quantity) bool {
	if !isAbsurd(quantity) {
		return false
	}
	*quantity = *resource.NewScaledQuantity(int64(quantity.Sign()), resource.Peta)
	return true
}
