package rules

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/util/taints"
)

// LiftedAnnotation lists the taints that Berth let a pod past, as key=value:effect with commas between.
const LiftedAnnotation = "berth.dev/lifted-taints"

// LiftedTaints returns the taints that a pod is recorded to have been let past. Anyone can write the record.
func LiftedTaints(pod *v1.Pod) []v1.Taint {
	record, found := pod.Annotations[LiftedAnnotation]
	if !found {
		return nil
	}
	lifted, _, _ := taints.ParseTaints(strings.Split(record, ",")) // A malformed record names none.
	return slices.DeleteFunc(lifted, func(taint v1.Taint) bool { return taint.Effect != v1.TaintEffectNoSchedule })
}

// TolerationFor returns the toleration for just this taint.
func TolerationFor(taint v1.Taint) v1.Toleration {
	return v1.Toleration{Key: taint.Key, Operator: v1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect}
}

// OwnTolerations returns a pod's tolerations less those that Berth added after binding it.
func OwnTolerations(pod *v1.Pod) []v1.Toleration {
	own := pod.Spec.Tolerations
	for _, taint := range LiftedTaints(pod) {
		own = slices.DeleteFunc(slices.Clone(own), func(t v1.Toleration) bool { return t == TolerationFor(taint) })
	}
	return own
}
