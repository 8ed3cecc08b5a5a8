package controlplaneheadroom

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	psa "k8s.io/pod-security-admission/api"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules/headroom"
)

// args is the plugin's entry in pluginConfig.
type args struct {
	Use                   headroom.Use `json:"use"`
	MaxUtilizationPercent int64        `json:"maxUtilizationPercent"`
	Baseline              resources    `json:"baseline"`
	UnsizedPod            resources    `json:"unsizedPod"`
	RequireMemoryLimit    bool         `json:"requireMemoryLimit"`
	PodSecurity           psa.Level    `json:"podSecurity"`
	TrustedNamespaces     []string     `json:"trustedNamespaces"`
	LiveUsage             bool         `json:"liveUsage"`
	LiftTaints            []string     `json:"liftTaints"`
	NodeLabels            []string     `json:"nodeLabels"`
}

type resources struct {
	CPU    resource.Quantity `json:"cpu"`
	Memory resource.Quantity `json:"memory"`
}

func resourcesOf(amount headroom.Amount) resources {
	return resources{*resource.NewMilliQuantity(amount.MilliCPU, resource.DecimalSI), *resource.NewQuantity(amount.Memory, resource.BinarySI)}
}

func (r resources) amount() headroom.Amount {
	return headroom.AmountOf(v1.ResourceList{v1.ResourceCPU: r.CPU, v1.ResourceMemory: r.Memory})
}

func (r resources) validate(path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if r.CPU.Sign() < 0 {
		errs = append(errs, field.Invalid(path.Child("cpu"), r.CPU.String(), "must be 0 or more"))
	}
	if r.Memory.Sign() < 0 {
		errs = append(errs, field.Invalid(path.Child("memory"), r.Memory.String(), "must be 0 or more"))
	}
	return errs
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	_, err := parseArgs(path, raw)
	return err
}

func parseArgs(path *field.Path, raw runtime.Object) (*headroom.Policy, error) {
	defaults := headroom.DefaultPolicy()
	a := args{
		Use:                   defaults.Use,
		MaxUtilizationPercent: defaults.MaxUtilizationPercent,
		Baseline:              resourcesOf(defaults.Baseline),
		UnsizedPod:            resourcesOf(defaults.UnsizedPod),
		RequireMemoryLimit:    defaults.RequireMemoryLimit,
		PodSecurity:           defaults.PodSecurity,
		TrustedNamespaces:     defaults.TrustedNamespaces,
		LiveUsage:             defaults.LiveUsage,
		LiftTaints:            defaults.LiftTaints,
		NodeLabels:            defaults.NodeLabels,
	}
	if errs := append(plugin.DecodeArgs(path, raw, &a), a.validate(path)...); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	return &headroom.Policy{
		Use:                   a.Use,
		MaxUtilizationPercent: a.MaxUtilizationPercent,
		Baseline:              a.Baseline.amount(),
		UnsizedPod:            a.UnsizedPod.amount(),
		RequireMemoryLimit:    a.RequireMemoryLimit,
		PodSecurity:           a.PodSecurity,
		TrustedNamespaces:     a.TrustedNamespaces,
		LiveUsage:             a.LiveUsage,
		LiftTaints:            a.LiftTaints,
		NodeLabels:            a.NodeLabels,
	}, nil
}

func (a *args) validate(path *field.Path) field.ErrorList {
	errs := plugin.OneOf(path.Child("use"), a.Use, headroom.Never, headroom.NoWorkers, headroom.Overflow, headroom.Always)
	if a.MaxUtilizationPercent < 1 || a.MaxUtilizationPercent > 100 {
		errs = append(errs, field.Invalid(path.Child("maxUtilizationPercent"), a.MaxUtilizationPercent, "must be from 1 to 100"))
	}
	errs = append(errs, a.Baseline.validate(path.Child("baseline"))...)
	errs = append(errs, a.UnsizedPod.validate(path.Child("unsizedPod"))...)
	errs = append(errs, plugin.OneOf(path.Child("podSecurity"), a.PodSecurity, psa.LevelPrivileged, psa.LevelBaseline, psa.LevelRestricted)...)
	errs = append(errs, plugin.Each(path.Child("trustedNamespaces"), a.TrustedNamespaces, validation.IsDNS1123Label)...)
	errs = append(errs, plugin.Each(path.Child("liftTaints"), a.LiftTaints, validation.IsQualifiedName)...)
	errs = append(errs, plugin.Each(path.Child("nodeLabels"), a.NodeLabels, validation.IsQualifiedName)...)
	if len(a.NodeLabels) == 0 {
		errs = append(errs, field.Required(path.Child("nodeLabels"), "with no label key no node is guarded: list one, or disable the plugin"))
	}
	return errs
}
