package controlplaneheadroom

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	psa "k8s.io/pod-security-admission/api"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

// use says when pods may go to control-plane nodes.
type use string

const (
	useNever     use = "Never"
	useNoWorkers use = "NoWorkers"
	useOverflow  use = "Overflow"
	useAlways    use = "Always"
)

// mode says when one of the terms for clusters with workers applies.
type mode string

const (
	modeAuto   mode = "Auto"
	modeAlways mode = "Always"
	modeNever  mode = "Never"
)

func (m mode) applies(hasWorkers bool) bool {
	return m == modeAlways || (m == modeAuto && hasWorkers)
}

func (m mode) validate(path *field.Path) field.ErrorList {
	return rules.OneOf(path, m, modeAuto, modeAlways, modeNever)
}

// args is the plugin's entry in pluginConfig.
type args struct {
	Use                   use       `json:"use" jsonschema:"enum=Never,enum=NoWorkers,enum=Overflow,enum=Always"`
	MaxUtilizationPercent int64     `json:"maxUtilizationPercent" jsonschema:"minimum=1,maximum=100"`
	Baseline              resources `json:"baseline"`
	UnsizedPod            resources `json:"unsizedPod"`
	RequireMemoryLimit    bool      `json:"requireMemoryLimit"`
	// PodSecurity is baseline if it is not set. With no workers, it then holds only where a taint is lifted.
	PodSecurity        psa.Level `json:"podSecurity" jsonschema:"enum=privileged,enum=baseline,enum=restricted"`
	CapMemory          mode      `json:"capMemory" jsonschema:"enum=Auto,enum=Always,enum=Never"`
	RefuseLocalVolumes mode      `json:"refuseLocalVolumes" jsonschema:"enum=Auto,enum=Always,enum=Never"`
	CloseWhileDegraded mode      `json:"closeWhileDegraded" jsonschema:"enum=Auto,enum=Always,enum=Never"`
	LocalProvisioners  []string  `json:"localProvisioners"`
	TrustedNamespaces  []string  `json:"trustedNamespaces" jsonschema:"maxLength=63,pattern=^[a-z0-9]([-a-z0-9]*[a-z0-9*])?$"`
	LiveUsage          bool      `json:"liveUsage"`
	LiftTaints         []string  `json:"liftTaints"`
	NodeLabels         []string  `json:"nodeLabels" jsonschema:"minItems=1"`
}

func defaultArgs() *args {
	marks := rules.DefaultControlPlane()
	return &args{
		Use:                   useOverflow,
		MaxUtilizationPercent: 80,
		Baseline:              resourcesOf("500m", "1Gi"),
		UnsizedPod:            resourcesOf("100m", "200Mi"),
		CapMemory:             modeAuto,
		RefuseLocalVolumes:    modeAuto,
		CloseWhileDegraded:    modeAuto,
		LocalProvisioners:     localProvisioners(),
		TrustedNamespaces:     []string{"kube-system"},
		LiveUsage:             true,
		LiftTaints:            marks.Taints,
		NodeLabels:            marks.Labels,
	}
}

func (a *args) Validate(path *field.Path) field.ErrorList {
	errs := rules.OneOf(path.Child("use"), a.Use, useNever, useNoWorkers, useOverflow, useAlways)
	if a.MaxUtilizationPercent < 1 || a.MaxUtilizationPercent > 100 {
		errs = append(errs, field.Invalid(path.Child("maxUtilizationPercent"), a.MaxUtilizationPercent, "must be from 1 to 100"))
	}
	errs = append(errs, a.Baseline.validate(path.Child("baseline"))...)
	errs = append(errs, a.UnsizedPod.validate(path.Child("unsizedPod"))...)
	errs = append(errs, rules.OneOf(path.Child("podSecurity"), a.securityLevel(), psa.LevelPrivileged, psa.LevelBaseline, psa.LevelRestricted)...)
	errs = append(errs, rules.Each(path.Child("trustedNamespaces"), a.TrustedNamespaces, isNamespaceOrPrefix)...)
	errs = append(errs, a.CapMemory.validate(path.Child("capMemory"))...)
	errs = append(errs, a.RefuseLocalVolumes.validate(path.Child("refuseLocalVolumes"))...)
	errs = append(errs, a.CloseWhileDegraded.validate(path.Child("closeWhileDegraded"))...)
	errs = append(errs, rules.Each(path.Child("localProvisioners"), a.LocalProvisioners, isProvisioner)...)
	errs = append(errs, rules.Each(path.Child("liftTaints"), a.LiftTaints, validation.IsQualifiedName)...)
	errs = append(errs, rules.Each(path.Child("nodeLabels"), a.NodeLabels, rules.IsLabel)...)
	if len(a.NodeLabels) == 0 {
		errs = append(errs, field.Required(path.Child("nodeLabels"), "with no label key no node is guarded: list one, or disable the plugin"))
	}
	return errs
}

func isNamespaceOrPrefix(entry string) []string {
	// A bare * is refused, since it would turn every term off at once.
	if prefix, found := strings.CutSuffix(entry, "*"); found && prefix != "" {
		entry = prefix + "a"
	}
	return validation.IsDNS1123Label(entry)
}

func isProvisioner(name string) []string {
	return validation.IsQualifiedName(strings.ToLower(name))
}

// ValidateArgs checks the plugin's args without building it. path is where they stand in the config.
func ValidateArgs(path *field.Path, raw runtime.Object) error {
	return plugin.ParseArgs(path, raw, defaultArgs())
}

type resources struct {
	CPU    plugin.Quantity `json:"cpu"`
	Memory plugin.Quantity `json:"memory"`
}

func resourcesOf(cpu, memory string) resources {
	return resources{plugin.Quantity{Quantity: resource.MustParse(cpu)}, plugin.Quantity{Quantity: resource.MustParse(memory)}}
}

func (r resources) amount() rules.Amount {
	return rules.AmountOf(v1.ResourceList{v1.ResourceCPU: r.CPU.Quantity, v1.ResourceMemory: r.Memory.Quantity})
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
