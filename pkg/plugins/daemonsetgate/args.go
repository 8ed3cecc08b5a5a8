package daemonsetgate

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	DaemonSets []string `json:"daemonSets" jsonschema:"pattern=^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"`
}

func (a *args) names() []types.NamespacedName {
	return text.Map(a.DaemonSets, func(entry string) types.NamespacedName {
		namespace, name, _ := strings.Cut(entry, "/")
		return types.NamespacedName{Namespace: namespace, Name: name}
	})
}

func (a *args) Validate(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, name := range a.names() {
		if len(validation.IsDNS1123Label(name.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
			errs = append(errs, field.Invalid(path.Child("daemonSets").Index(i), a.DaemonSets[i], "must be namespace/name, such as kube-system/cilium"))
		}
	}
	return errs
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, &args{})
}
