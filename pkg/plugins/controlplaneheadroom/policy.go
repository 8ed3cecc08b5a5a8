package controlplaneheadroom

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	psa "k8s.io/pod-security-admission/api"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/rules"
)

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
