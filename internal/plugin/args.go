package plugin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Args is a pointer to a plugin's entry in pluginConfig.
type Args interface {
	Validate(path *field.Path) field.ErrorList
}

type noArgs struct{}

func (*noArgs) Validate(*field.Path) field.ErrorList { return nil }

// NoArgs is the Args of a plugin that takes none.
func NoArgs() Args { return &noArgs{} }

// ParseArgs reads raw over the defaults in args, and validates the result. It is strict, where the framework's own
// decoder drops misspelt fields.
func ParseArgs(path *field.Path, raw runtime.Object, args Args) error {
	unknown, ok := raw.(*runtime.Unknown)
	if raw != nil && !ok {
		return field.TypeInvalid(path, fmt.Sprintf("%T", raw), "must be JSON or YAML in a runtime.Unknown")
	}
	var errs field.ErrorList
	if unknown != nil {
		errs = decode(path, unknown.Raw, args)
	}
	return append(errs, args.Validate(path)...).ToAggregate()
}

func decode(path *field.Path, data []byte, args Args) field.ErrorList {
	data, err := yaml.YAMLToJSONStrict(data)
	if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	// Merging drops nulls, so that a field with no value keeps its default.
	if merged, err := jsonpatch.MergePatch([]byte("{}"), data); err == nil {
		data = merged
	}
	unknown, err := kjson.UnmarshalStrict(data, args, kjson.DisallowUnknownFields)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mistyped.Field != "" {
			path = path.Child(mistyped.Field)
		}
		return field.ErrorList{field.TypeInvalid(path, field.OmitValueType{}, fmt.Sprintf("must be %s, not %s", describe(mistyped.Type), mistyped.Value))}
	} else if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	var errs field.ErrorList
	for _, err := range unknown {
		// In-tree args may name their type, so people write these from habit.
		if name := err.(kjson.FieldError).FieldPath(); name != "apiVersion" && name != "kind" { //nolint:errorlint // The library returns these unwrapped.
			errs = append(errs, field.Forbidden(path.Child(name), "unknown field: "+fieldsBeside(args, name)))
		}
	}
	return errs
}

// fieldsBeside lists the fields of the object in which an unknown one was found.
func fieldsBeside(args Args, unknown string) string {
	data, _ := json.Marshal(args) // What was just decoded encodes.
	var fields map[string]json.RawMessage
	for name := range strings.SplitSeq(unknown, ".") {
		var inner map[string]json.RawMessage
		if json.Unmarshal(data, &inner) != nil {
			break
		}
		fields, data = inner, inner[name]
	}
	if len(fields) == 0 {
		return "this plugin takes no args"
	}
	return "the fields are " + strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
}

func describe(t reflect.Type) string {
	if t == reflect.TypeFor[Quantity]() {
		return "a quantity such as 500m or 1Gi"
	}
	words := map[reflect.Kind]string{reflect.Bool: "true or false", reflect.String: "a string", reflect.Slice: "a list", reflect.Struct: "an object"}
	return cmp.Or(words[t.Kind()], "a whole number")
}

// Quantity is a resource.Quantity whose decoding error names its field.
type Quantity struct{ resource.Quantity }

// UnmarshalJSON returns the one type of error that the decoder adds a path to.
func (q *Quantity) UnmarshalJSON(data []byte) error {
	if q.Quantity.UnmarshalJSON(data) != nil {
		return &json.UnmarshalTypeError{Value: string(data), Type: reflect.TypeFor[Quantity]()}
	}
	return nil
}
