package fix

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"berth.dev/berth/internal/simulator/cluster"
)

// managers holds the labels that tools put on the objects which they deploy.
var managers = []struct {
	label, value, name string
	// resets is set for a tool that also undoes a kubectl command's change to a field that the tool did not write.
	resets bool
}{
	{"svccontroller.k3s.cattle.io/svcname", "", "k3s's load balancer", true},
	{"addonmanager.kubernetes.io/mode", "Reconcile", "the cluster's add-on manager", false},
	{"objectset.rio.cattle.io/hash", "", "k3s or Rancher", true},
	{"kustomize.toolkit.fluxcd.io/name", "", "Flux", true},
	{"helm.toolkit.fluxcd.io/name", "", "Flux", false},
	{"argocd.argoproj.io/instance", "", "Argo CD", false},
}

// Ownership returns a caution if an operator or a deployment tool would undo a change to an object, or "".
func Ownership(before, after cluster.Object) string {
	ref := cluster.Ref(before)
	if owner := operatorOf(before); owner != nil {
		return fmt.Sprintf("%s belongs to %s %s, whose operator will undo this unless you make the change there", ref, owner.Kind, owner.Name)
	}
	if applier := Applier(before, after); applier != "" {
		return fmt.Sprintf("%s sets this field of %s, and will undo this or fail on it unless you make the change there too", applier, ref)
	}
	manager, resets := before.GetLabels()["app.kubernetes.io/managed-by"], false
	for _, known := range managers {
		if value, has := before.GetLabels()[known.label]; has && (known.value == "" || value == known.value) {
			manager, resets = known.name, known.resets
		}
	}
	switch {
	case resets:
		return fmt.Sprintf("%s is managed by %s, which will undo this unless you make the change there too", ref, manager)
	case manager == "", manager == "kubectl", len(before.GetManagedFields()) > 0:
		return ""
	}
	// Without server-side apply, a tool is recorded as the owner of every default too.
	return fmt.Sprintf("%s is managed by %s: if its manifest sets the same field, make the change there too, or it will be undone", ref, manager)
}

func operatorOf(object cluster.Object) *metav1.OwnerReference {
	if owners := object.GetOwnerReferences(); len(owners) > 0 {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(object), &owners[0])
		if group, _, grouped := strings.Cut(owner.APIVersion, "/"); grouped && strings.Contains(group, ".") {
			return owner
		}
	}
	return nil
}

// Applier returns the tool that has set one of the changed fields by server-side apply, or "". Its next apply would conflict.
func Applier(before, after cluster.Object) string {
	for _, entry := range before.GetManagedFields() {
		owned := &fieldpath.Set{}
		if owned.FromJSON(entry.FieldsV1.GetRawReader()) == nil && !owned.Intersection(changedFields(before, after)).Empty() {
			return entry.Manager
		}
	}
	return ""
}

// changedFields is empty for a kind that client-go has no schema of.
func changedFields(before, after cluster.Object) *fieldpath.Set {
	converter := applyconfigurations.NewTypeConverter(scheme.Scheme)
	old, oldErr := converter.ObjectToTyped(before, typed.AllowDuplicates)
	changed, err := converter.ObjectToTyped(after, typed.AllowDuplicates)
	if oldErr == nil && err == nil {
		if comparison, err := old.Compare(changed); err == nil {
			return comparison.Modified.Union(comparison.Removed)
		}
	}
	return &fieldpath.Set{}
}
