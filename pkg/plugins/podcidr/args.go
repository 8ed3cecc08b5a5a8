package podcidr

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/podips"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	IPAM     podips.IPAM `json:"ipam"`
	Reserved int         `json:"reserved"`
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	_, err := parseArgs(path, raw)
	return err
}

func parseArgs(path *field.Path, raw runtime.Object) (podips.Policy, error) {
	a := args{IPAM: podips.Auto}
	errs := plugin.DecodeArgs(path, raw, &a)
	errs = append(errs, plugin.OneOf(path.Child("ipam"), a.IPAM, podips.Auto, podips.HostLocal, podips.Disabled)...)
	if a.Reserved < 0 {
		errs = append(errs, field.Invalid(path.Child("reserved"), a.Reserved, "must be 0 or more"))
	}
	return podips.Policy(a), errs.ToAggregate()
}
