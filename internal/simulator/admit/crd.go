package admit

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/manifests"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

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
