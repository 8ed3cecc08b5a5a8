package fix

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/simulator/cluster"
)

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
