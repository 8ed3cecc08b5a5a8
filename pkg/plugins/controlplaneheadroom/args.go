package controlplaneheadroom

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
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

// percentAnnotation overrides maxUtilizationPercent on one node.
const percentAnnotation = "berth.dev/max-utilization-percent"

// policy is the args, made ready to evaluate for a cluster with workers, or for one with none.
type policy struct {
	*args
	hasWorkers           bool
	controlPlane         rules.ControlPlane
	baseline, unsizedPod rules.Amount
	// bootsCluster is set in the default scheduler's profile, which has to place the cluster's own pods.
	bootsCluster bool
}

// newPolicy reads the args over the defaults for that kind of cluster, so an arg that is set holds in both.
func newPolicy(raw runtime.Object, profile string, hasWorkers bool) (*policy, error) {
	a := defaultArgs()
	if !hasWorkers {
		// The control-plane nodes are the whole cluster, so a pod that they refuse has nowhere else to go.
		a.MaxUtilizationPercent, a.UnsizedPod = 100, resources{}
	}
	err := plugin.ParseArgs(field.NewPath("args"), raw, a)
	return &policy{
		args: a, hasWorkers: hasWorkers, controlPlane: rules.ControlPlane{Labels: a.NodeLabels, Taints: a.LiftTaints},
		baseline: a.Baseline.amount(), unsizedPod: a.UnsizedPod.amount(), bootsCluster: profile == v1.DefaultSchedulerName,
	}, err
}

func (a *args) securityLevel() psa.Level { return cmp.Or(a.PodSecurity, psa.LevelBaseline) }

// boundsByLimits reports whether memory limits are all that protects a node: guests then need one, and are charged it.
func (p *policy) boundsByLimits(guarded bool) bool {
	return p.RequireMemoryLimit || (!guarded && p.CapMemory.applies(p.hasWorkers))
}

// Class makes the policy a plugin.Classifier.
func (p *policy) Class(node *v1.Node) string {
	if p.controlPlane.Has(node) {
		return "control-plane"
	}
	return ""
}

// tier returns the rank of every control-plane node.
func (p *policy) tier(hasWorkers func() bool) rules.Tier {
	switch {
	case p.Use == useNever, p.Use == useNoWorkers && hasWorkers():
		return rules.TierClosed
	case p.Use == useOverflow:
		return rules.TierControlPlane
	default:
		return rules.TierShared
	}
}

// trusts reports whether the namespace is exempt from the terms that guests must meet.
func (p *policy) trusts(namespace string) bool {
	return slices.ContainsFunc(p.TrustedNamespaces, func(entry string) bool {
		prefix, isPrefix := strings.CutSuffix(entry, "*")
		return entry == namespace || (isPrefix && strings.HasPrefix(namespace, prefix))
	})
}

func (p *policy) percent(node *v1.Node) (int64, error) {
	value, found := node.Annotations[percentAnnotation]
	if !found {
		return p.MaxUtilizationPercent, nil
	}
	percent, err := strconv.ParseInt(value, 10, 64)
	if err != nil || percent < 1 || percent > 100 {
		return 0, fmt.Errorf("annotation %s is %q: it must be a whole number from 1 to 100", percentAnnotation, value)
	}
	return percent, nil
}

// limit returns the most that everything on the node may add up to. With a malformed annotation that is zero.
func (p *policy) limit(node *v1.Node) (rules.Amount, error) {
	percent, err := p.percent(node)
	allocatable := rules.AmountOf(node.Status.Allocatable)
	return rules.Amount{MilliCPU: allocatable.MilliCPU * percent / 100, Memory: allocatable.Memory * percent / 100}, err
}

// pressures returns the pressure conditions that hold on the node.
func pressures(node *v1.Node) []v1.NodeConditionType {
	var found []v1.NodeConditionType
	for _, condition := range node.Status.Conditions {
		switch condition.Type {
		case v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure:
			if condition.Status == v1.ConditionTrue {
				found = append(found, condition.Type)
			}
		}
	}
	return found
}

// localProvisioners returns the common provisioners whose volumes stay on one node.
func localProvisioners() []string {
	return []string{
		"kubernetes.io/no-provisioner",
		"rancher.io/local-path",
		// local-path's Helm chart names its provisioner after the release.
		"cluster.local/local-path-provisioner", "cluster.local/local-path-storage-local-path-provisioner",
		"microk8s.io/hostpath",
		"openebs.io/local", "local.csi.openebs.io", "zfs.csi.openebs.io", "rawfile.csi.openebs.io",
		"topolvm.io",
		"directpv-min-io",
		"kubevirt.io.hostpath-provisioner",
	}
}
