package kube

import (
	"math"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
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
		for _, i := range quantityFields(value.Type()) {
			changed = clamp(value.Field(i)) || changed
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

// knownFields holds quantityFields' answers by type.
var knownFields sync.Map

// quantityFields returns the fields of a struct that may hold a quantity, which are a few of a pod's hundreds.
func quantityFields(t reflect.Type) []int {
	if fields, known := knownFields.Load(t); known {
		return fields.([]int)
	}
	var fields []int
	for field := range t.Fields() {
		if field.IsExported() && holdsQuantity(field.Type, sets.New[reflect.Type]()) {
			fields = append(fields, field.Index[0])
		}
	}
	knownFields.Store(t, fields)
	return fields
}

func holdsQuantity(t reflect.Type, seen sets.Set[reflect.Type]) bool {
	if seen.Has(t) {
		return false // Some types hold themselves.
	}
	seen.Insert(t)
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return holdsQuantity(t.Elem(), seen)
	case reflect.Struct:
		return t == quantityType || slices.ContainsFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool {
			return field.IsExported() && holdsQuantity(field.Type, seen)
		})
	default:
		return false
	}
}

func clampQuantity(quantity *resource.Quantity) bool {
	if !isAbsurd(quantity) {
		return false
	}
	*quantity = *resource.NewScaledQuantity(int64(quantity.Sign()), resource.Peta)
	return true
}
