package daemonsetgate

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/plugin"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	DaemonSets []string `json:"daemonSets"`
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	_, err := parseArgs(path, raw)
	return err
}

func parseArgs(path *field.Path, raw runtime.Object) ([]types.NamespacedName, error) {
	var a args
	errs := plugin.DecodeArgs(path, raw, &a)
	var names []types.NamespacedName
	for i, entry := range a.DaemonSets {
		namespace, name, _ := strings.Cut(entry, "/")
		if len(validation.IsDNS1123Label(namespace)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
			errs = append(errs, field.Invalid(path.Child("daemonSets").Index(i), entry, "must be namespace/name, such as kube-system/cilium"))
		}
		names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return names, errs.ToAggregate()
}
