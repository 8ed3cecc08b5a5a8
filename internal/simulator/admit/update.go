package admit

import (
	"context"
	"errors"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	podutil "k8s.io/kubernetes/pkg/api/pod"
	appsconversion "k8s.io/kubernetes/pkg/apis/apps/v1"
	appsvalidation "k8s.io/kubernetes/pkg/apis/apps/validation"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
	corevalidation "k8s.io/kubernetes/pkg/apis/core/validation"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/manifests"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Update returns why the API server would refuse to change one object into another, or nil. What is wrong with the first
// already does not count: it may be redacted, or written in brief.
func Update(before, after cluster.Object) error {
	return added(validateUpdate(before, before), validateUpdate(before, after))
}

// Replace is Update for an object that is deleted and created again.
func Replace(before, after cluster.Object) error {
	return added(validateUpdate(before, before), validateUpdate(after, after))
}

func added(before, after field.ErrorList) error {
	return slices.DeleteFunc(after, func(err *field.Error) bool {
		return slices.ContainsFunc(before, func(known *field.Error) bool {
			return known.Field == err.Field && known.Type == err.Type && known.Detail == err.Detail
		})
	}).ToAggregate()
}

func validateUpdate(before, after cluster.Object) field.ErrorList {
	// Validation may default and sort what it is given.
	before, after = before.DeepCopyObject().(cluster.Object), after.DeepCopyObject().(cluster.Object)
	switch after := after.(type) {
	case *v1.Pod:
		old, pod := convertBoth(before, after, coreconversion.Convert_v1_Pod_To_core_Pod)
		return corevalidation.ValidatePodUpdate(pod, old, podOptions(pod))
	case *appsv1.Deployment:
		old, w := convertBoth(before, after, appsconversion.Convert_v1_Deployment_To_apps_Deployment)
		return appsvalidation.ValidateDeploymentUpdate(w, old, podutil.GetValidationOptionsFromPodTemplate(&w.Spec.Template, &old.Spec.Template))
	case *appsv1.ReplicaSet:
		old, w := convertBoth(before, after, appsconversion.Convert_v1_ReplicaSet_To_apps_ReplicaSet)
		return appsvalidation.ValidateReplicaSetUpdate(w, old, podutil.GetValidationOptionsFromPodTemplate(&w.Spec.Template, &old.Spec.Template))
	case *appsv1.DaemonSet:
		old, w := convertBoth(before, after, appsconversion.Convert_v1_DaemonSet_To_apps_DaemonSet)
		options := podutil.GetValidationOptionsFromPodTemplate(&w.Spec.Template, &old.Spec.Template)
		return appsvalidation.ValidateDaemonSetSpec(&w.Spec, field.NewPath("spec"), options)
	case *appsv1.StatefulSet:
		old, w := convertBoth(before, after, appsconversion.Convert_v1_StatefulSet_To_apps_StatefulSet)
		return appsvalidation.ValidateStatefulSetUpdate(w, old, appsvalidation.StatefulSetValidationOptions{AllowInvalidServiceName: true},
			podutil.GetValidationOptionsFromPodTemplate(&w.Spec.Template, &old.Spec.Template))
	case *v1.ReplicationController:
		return validateTemplate(after.Spec.Template)
	case *batchv1.Job:
		return validateTemplate(&after.Spec.Template)
	case *batchv1.CronJob:
		return validateTemplate(&after.Spec.JobTemplate.Spec.Template)
	case *v1.Node:
		return corevalidation.ValidateNode(convert(after, coreconversion.Convert_v1_Node_To_core_Node))
	case *v1.PersistentVolumeClaim:
		old, claim := convertBoth(before, after, coreconversion.Convert_v1_PersistentVolumeClaim_To_core_PersistentVolumeClaim)
		return corevalidation.ValidatePersistentVolumeClaimUpdate(claim, old, corevalidation.ValidationOptionsForPersistentVolumeClaim(claim, old))
	case *v1.ResourceQuota:
		old, quota := convertBoth(before, after, coreconversion.Convert_v1_ResourceQuota_To_core_ResourceQuota)
		return corevalidation.ValidateResourceQuotaUpdate(quota, old)
	case *v1alpha1.DedicatedPool:
		return validatePool(before.(*v1alpha1.DedicatedPool), after)
	}
	return apivalidation.ValidateObjectMetaAccessorUpdate(after, before, field.NewPath("metadata"))
}

func podOptions(pod *core.Pod) corevalidation.PodValidationOptions {
	options := podutil.GetValidationOptionsFromPodSpecAndMeta(&pod.Spec, nil, &pod.ObjectMeta, nil)
	options.ResourceIsPod = true
	return options
}

func validateTemplate(template *v1.PodTemplateSpec) field.ErrorList {
	internal := convert(template, coreconversion.Convert_v1_PodTemplateSpec_To_core_PodTemplateSpec)
	return corevalidation.ValidatePodTemplateSpec(internal, field.NewPath("template"), podutil.GetValidationOptionsFromPodTemplate(internal, nil))
}

// convert goes between a versioned type and the internal one. The result shares memory with the original.
func convert[From, To any](from *From, by func(*From, *To, conversion.Scope) error) *To {
	to := new(To)
	// Of the conversions used here, only a DaemonSet's can fail, on an annotation that no fix touches.
	if err := by(from, to, nil); err != nil {
		utilruntime.HandleError(err)
	}
	return to
}

func convertBoth[From, To any](before any, after *From, by func(*From, *To, conversion.Scope) error) (old, changed *To) {
	return convert(before.(*From), by), convert(after, by)
}

// poolSchema is the DedicatedPool CRD's schema and rules, ready to evaluate.
type poolSchema struct {
	shape      validation.SchemaValidator
	structural *schema.Structural
	rules      *cel.Validator
}

var loadPoolSchema = sync.OnceValues(func() (*poolSchema, error) {
	data, err := manifests.FS.ReadFile("crds/berth.dev_dedicatedpools.yaml")
	var crd apiextensionsv1.CustomResourceDefinition
	if err := errors.Join(err, yaml.Unmarshal(data, &crd)); err != nil {
		return nil, err
	}
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(crd.Spec.Versions[0].Schema.OpenAPIV3Schema, &props, nil); err != nil {
		return nil, err
	}
	shape, _, shapeErr := validation.NewSchemaValidator(&props)
	structural, err := schema.NewStructural(&props)
	if err := errors.Join(shapeErr, err); err != nil {
		return nil, err
	}
	return &poolSchema{shape, structural, cel.NewValidator(structural, true, celconfig.PerCallLimit)}, nil
})

func validatePool(before, after *v1alpha1.DedicatedPool) field.ErrorList {
	crd, err := loadPoolSchema()
	if err != nil {
		return field.ErrorList{field.InternalError(nil, err)}
	}
	old, oldErr := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	pool, err := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	if err != nil || oldErr != nil {
		return field.ErrorList{field.InternalError(nil, errors.Join(oldErr, err))}
	}
	broken, _ := crd.rules.Validate(context.Background(), nil, crd.structural, pool, old, celconfig.RuntimeCELCostBudget)
	return append(validation.ValidateCustomResource(nil, pool, crd.shape), broken...)
}
