package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
)

// DecodeArgs reads args over the defaults in into. Null leaves a default as it is.
func DecodeArgs[T any](path *field.Path, args runtime.Object, into *T) field.ErrorList {
	if args == nil {
		return nil
	}
	unknown, ok := args.(*runtime.Unknown)
	if !ok {
		return field.ErrorList{field.TypeInvalid(path, fmt.Sprintf("%T", args), "must be JSON or YAML in a runtime.Unknown")}
	}
	if unknown == nil || len(unknown.Raw) == 0 {
		return nil
	}
	data, err := yaml.YAMLToJSONStrict(unknown.Raw)
	if err != nil {
		return field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	// In-tree args may name their type, so people write these from habit.
	return decodeStruct(path, data, reflect.ValueOf(into).Elem(), "apiVersion", "kind")
}

// decodeStruct goes field by field, so that every fault is reported with its own path.
func decodeStruct(path *field.Path, data []byte, into reflect.Value, ignored ...string) field.ErrorList {
	var given map[string]json.RawMessage
	if json.Unmarshal(data, &given) != nil {
		return field.ErrorList{field.TypeInvalid(path, json.RawMessage(data), "must be an object")}
	}
	var errs field.ErrorList
	var known []string
	for i := range into.NumField() {
		name := into.Type().Field(i).Tag.Get("json")
		known = append(known, name)
		if value, found := given[name]; found && string(value) != "null" {
			errs = append(errs, decodeValue(path.Child(name), value, into.Field(i))...)
		}
	}
	allowed := "this plugin takes no args"
	if len(known) > 0 {
		allowed = "the fields are " + strings.Join(known, ", ")
	}
	for name := range given {
		if !slices.Contains(known, name) && !slices.Contains(ignored, name) {
			errs = append(errs, field.Forbidden(path.Child(name), "unknown field: "+allowed))
		}
	}
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return errs
}

func decodeValue(path *field.Path, data json.RawMessage, into reflect.Value) field.ErrorList {
	target := into.Addr().Interface()
	if _, custom := target.(json.Unmarshaler); !custom && into.Kind() == reflect.Struct {
		return decodeStruct(path, data, into)
	}

	err := json.Unmarshal(data, target)
	if err == nil {
		return nil
	}
	if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); mistyped {
		return field.ErrorList{field.TypeInvalid(path, data, "must be "+describe(into.Kind()))}
	}
	return field.ErrorList{field.Invalid(path, data, err.Error())}
}

func describe(kind reflect.Kind) string {
	switch kind {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list of strings"
	default:
		return "a whole number"
	}
}

// OneOf checks that value is among those allowed.
func OneOf[T ~string](path *field.Path, value T, allowed ...T) field.ErrorList {
	if slices.Contains(allowed, value) {
		return nil
	}
	return field.ErrorList{field.NotSupported(path, string(value), allowed)}
}

// Each checks every entry of a list with a function that returns what is wrong with one.
func Each(path *field.Path, values []string, check func(string) []string) field.ErrorList {
	var errs field.ErrorList
	for i, value := range values {
		for _, message := range check(value) {
			errs = append(errs, field.Invalid(path.Index(i), value, message))
		}
	}
	return errs
}
