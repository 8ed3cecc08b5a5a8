package fix

import (
	"cmp"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/kubectl/cluster"
	"berth.dev/berth/internal/kubectl/workload"
)

// PodEdit changes a pod, or the template that it comes from.
type PodEdit func(*v1.PodTemplateSpec)

// Edited returns a copy of a pod or a workload with the edits made.
func Edited[T cluster.Object](object T, edits ...PodEdit) T {
	edited := object.DeepCopyObject().(T)
	template := workload.Template(edited)
	if pod, isPod := cluster.Object(edited).(*v1.Pod); isPod {
		template = &v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
		defer func() { pod.ObjectMeta, pod.Spec = template.ObjectMeta, template.Spec }()
	}
	for _, edit := range edits {
		edit(template)
	}
	return edited
}

// Changed returns a copy of any object with an edit made.
func Changed(object cluster.Object, edit func(cluster.Object)) cluster.Object {
	object = object.DeepCopyObject().(cluster.Object)
	edit(object)
	return object
}

// Alters reports whether the edit makes a difference to a pod or a workload.
func (edit PodEdit) Alters(object cluster.Object) bool {
	return !equality.Semantic.DeepEqual(object, Edited(object, edit))
}

// UseScheduler is the edit that hands a pod to a scheduler.
func UseScheduler(name string) PodEdit {
	return func(t *v1.PodTemplateSpec) { t.Spec.SchedulerName, t.Spec.NodeName = name, "" }
}

// Tolerate is the edit that lets a pod past some taints, and no others.
func Tolerate(taints ...v1.Taint) PodEdit {
	return func(t *v1.PodTemplateSpec) {
		for _, taint := range taints {
			toleration := v1.Toleration{Key: taint.Key, Value: taint.Value, Effect: taint.Effect}
			if taint.Value == "" {
				toleration.Operator = v1.TolerationOpExists
			}
			t.Spec.Tolerations = append(t.Spec.Tolerations, toleration)
		}
	}
}

// managers holds the labels that tools put on the objects which they keep as they wrote them.
var managers = []struct{ label, value, name string }{
	{"svccontroller.k3s.cattle.io/svcname", "", "k3s's load balancer"},
	{"addonmanager.kubernetes.io/mode", "Reconcile", "the cluster's add-on manager"},
	{"objectset.rio.cattle.io/hash", "", "k3s or Rancher"},
	{"kustomize.toolkit.fluxcd.io/name", "", "Flux"},
	{"helm.toolkit.fluxcd.io/name", "", "Flux"},
	{"argocd.argoproj.io/instance", "", "Argo CD"},
}

// Ownership returns a caution if an operator or a deployment tool would undo a change to the object, or "".
func Ownership(object cluster.Object) string {
	if owners := object.GetOwnerReferences(); len(owners) > 0 {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(object), &owners[0])
		if group, _, grouped := strings.Cut(owner.APIVersion, "/"); grouped && strings.Contains(group, ".") {
			return fmt.Sprintf("%s belongs to %s %s, whose operator will undo this unless you make the change there", cluster.Ref(object), owner.Kind, owner.Name)
		}
	}
	manager := object.GetLabels()["app.kubernetes.io/managed-by"]
	for _, known := range managers {
		if value, has := object.GetLabels()[known.label]; has && (known.value == "" || value == known.value) {
			manager = known.name
		}
	}
	if manager == "" || manager == "kubectl" {
		return ""
	}
	return fmt.Sprintf("%s is managed by %s, which will undo this unless you make the change there too", cluster.Ref(object), manager)
}
