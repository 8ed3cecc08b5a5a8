package rules

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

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

// IsLabel returns what is wrong with an entry of the form key or key=value.
func IsLabel(entry string) []string {
	key, value, _ := strings.Cut(entry, "=")
	return append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...)
}
