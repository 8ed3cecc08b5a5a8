package objectfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	podutil "k8s.io/kubernetes/pkg/api/pod"
	admissiondefaults "k8s.io/kubernetes/pkg/apis/admissionregistration/v1"
	appsdefaults "k8s.io/kubernetes/pkg/apis/apps/v1"
	batchdefaults "k8s.io/kubernetes/pkg/apis/batch/v1"
	"k8s.io/kubernetes/pkg/apis/core"
	coredefaults "k8s.io/kubernetes/pkg/apis/core/v1"
	networkingdefaults "k8s.io/kubernetes/pkg/apis/networking/v1"
	rbacdefaults "k8s.io/kubernetes/pkg/apis/rbac/v1"
	resourcedefaults "k8s.io/kubernetes/pkg/apis/resource/v1"
	schedulingdefaults "k8s.io/kubernetes/pkg/apis/scheduling/v1"
	storagedefaults "k8s.io/kubernetes/pkg/apis/storage/v1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

var scheme = newScheme()

func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientscheme.AddToScheme,
		apiextensionsv1.AddToScheme,
		v1alpha1.AddToScheme,
		kube.AddCiliumToScheme,
		metricsv1beta1.AddToScheme,
		admissiondefaults.RegisterDefaults,
		appsdefaults.RegisterDefaults,
		batchdefaults.RegisterDefaults,
		coredefaults.RegisterDefaults,
		networkingdefaults.RegisterDefaults,
		rbacdefaults.RegisterDefaults,
		resourcedefaults.RegisterDefaults,
		schedulingdefaults.RegisterDefaults,
		storagedefaults.RegisterDefaults,
	)
	utilruntime.Must(builder.AddToScheme(s))
	s.AddTypeDefaultingFunc(&v1alpha1.DedicatedPool{}, func(pool any) {
		spec := &pool.(*v1alpha1.DedicatedPool).Spec
		spec.Placement = cmp.Or(spec.Placement, v1alpha1.PlacementPreferred)
		spec.Outsiders = cmp.Or(spec.Outsiders, v1alpha1.OutsidersRefuse)
		spec.Enforcement = cmp.Or(spec.Enforcement, v1alpha1.EnforcementNone)
	})
	return s
}

// KindOf returns the kind of an object, whether or not its own fields say so.
func KindOf(object runtime.Object) (schema.GroupVersionKind, error) {
	kinds, _, err := scheme.ObjectKinds(object)
	if err != nil {
		return schema.GroupVersionKind{}, err
	}
	return kinds[0], nil
}

// Default fills in what the API server would. Objects that were read have had it already. A pod made
// from a template needs it, since only in a pod does a limit imply its request.
func Default(object runtime.Object) {
	scheme.Default(object)
	// The server fills in pod-level resources once, on creation, and on the internal type.
	if pod, ok := object.(*corev1.Pod); ok && pod.Spec.Resources != nil && pod.UID == "" {
		var internal core.Pod
		if coredefaults.Convert_v1_Pod_To_core_Pod(pod.DeepCopy(), &internal, nil) == nil {
			podutil.DefaultPodLevelResources(&internal)
			// This conversion has no way to fail.
			_ = coredefaults.Convert_core_ResourceRequirements_To_v1_ResourceRequirements(internal.Spec.Resources, pod.Spec.Resources, nil)
		}
	}
}

var errUnknownKind = errors.New("unknown kind")

// oldestMinor is the oldest Kubernetes 1.x that Berth supports.
const oldestMinor = 34

func newValue(kind metav1.TypeMeta) (Value, error) {
	object, err := scheme.New(kind.GroupVersionKind())
	value, ok := object.(Value)
	if err != nil || !ok {
		return nil, errUnknownKind
	}
	if old, ok := object.(interface{ APILifecycleRemoved() (major, minor int) }); ok {
		if major, minor := old.APILifecycleRemoved(); major == 1 && minor <= oldestMinor {
			return nil, fmt.Errorf("this apiVersion was removed in Kubernetes %d.%d", major, minor)
		}
	}
	return value, nil
}

// isCustom tells someone else's kind from a mistake in one that is known, such as app/v1 or Deploymnet.
func isCustom(kind metav1.TypeMeta) bool {
	group := kind.GroupVersionKind().Group
	return strings.Contains(group, ".") && !scheme.IsGroupRegistered(group) && kind.Kind != "DedicatedPool"
}
