package podcidr

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// ipam says how a node's range is found.
type ipam string

const (
	ipamAuto      ipam = "Auto"
	ipamHostLocal ipam = "HostLocal"
	ipamDisabled  ipam = "Disabled"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	IPAM     ipam `json:"ipam" jsonschema:"enum=Auto,enum=HostLocal,enum=Disabled"`
	Reserved int  `json:"reserved" jsonschema:"minimum=0"`
}

func defaultArgs() *args { return &args{IPAM: ipamAuto} }

func (a *args) Validate(path *field.Path) field.ErrorList {
	errs := rules.OneOf(path.Child("ipam"), a.IPAM, ipamAuto, ipamHostLocal, ipamDisabled)
	if a.Reserved < 0 {
		errs = append(errs, field.Invalid(path.Child("reserved"), a.Reserved, "must be 0 or more"))
	}
	return errs
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, defaultArgs())
}
