package controlplaneheadroom

import (
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/rules"
)

// percentAnnotation overrides maxUtilizationPercent on one node.
const percentAnnotation = "berth.dev/max-utilization-percent"

// policy is the args, made ready to evaluate.
type policy struct {
	*args
	controlPlane         rules.ControlPlane
	baseline, unsizedPod rules.Amount
}

func newPolicy(a *args) *policy {
	return &policy{a, rules.ControlPlane{Labels: a.NodeLabels, Taints: a.LiftTaints}, a.Baseline.amount(), a.UnsizedPod.amount()}
}

// Class makes the policy a plugin.Classifier.
func (p *policy) Class(node *v1.Node) string {
	if p.controlPlane.Has(node) {
		return "control-plane"
	}
	return ""
}

// tier returns the rank of every control-plane node.
func (p *policy) tier(hasWorkers bool) rules.Tier {
	switch {
	case p.Use == useNever, p.Use == useNoWorkers && hasWorkers:
		return rules.TierClosed
	case p.Use == useOverflow:
		return rules.TierControlPlane
	default:
		return rules.TierShared
	}
}

// limit returns the most that everything on the node may add up to. With a malformed annotation that is zero.
func (p *policy) limit(node *v1.Node) (rules.Amount, error) {
	percent := p.MaxUtilizationPercent
	if value, found := node.Annotations[percentAnnotation]; found {
		var err error
		percent, err = strconv.ParseInt(value, 10, 64)
		if err != nil || percent < 1 || percent > 100 {
			return rules.Amount{}, fmt.Errorf("annotation %s is %q: it must be a whole number from 1 to 100", percentAnnotation, value)
		}
	}
	allocatable := rules.AmountOf(node.Status.Allocatable)
	return rules.Amount{MilliCPU: allocatable.MilliCPU * percent / 100, Memory: allocatable.Memory * percent / 100}, nil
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
