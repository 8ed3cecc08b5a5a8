// Package headroom is the rule for lending a control-plane node's spare capacity.
package headroom

import (
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	psa "k8s.io/pod-security-admission/api"

	"berth.dev/berth/internal/rules"
)

// PercentAnnotation overrides Policy.MaxUtilizationPercent on one node.
const PercentAnnotation = "berth.dev/max-utilization-percent"

// Use says when pods may go to control-plane nodes.
type Use string

// The values of Use.
const (
	Never     Use = "Never"
	NoWorkers Use = "NoWorkers"
	Overflow  Use = "Overflow"
	Always    Use = "Always"
)

// Policy is the rule's settings.
type Policy struct {
	Use                   Use
	MaxUtilizationPercent int64
	Baseline              Amount
	UnsizedPod            Amount
	RequireMemoryLimit    bool
	PodSecurity           psa.Level
	TrustedNamespaces     []string
	LiveUsage             bool
	LiftTaints            []string
	NodeLabels            []string
}

// DefaultPolicy returns the settings that apply where a config gives none.
func DefaultPolicy() *Policy {
	const mebibyte = 1 << 20
	roles := []string{
		"node-role.kubernetes.io/control-plane",
		"node-role.kubernetes.io/master",
		"node-role.kubernetes.io/controlplane",
	}
	return &Policy{
		Use:                   Overflow,
		MaxUtilizationPercent: 80,
		Baseline:              Amount{MilliCPU: 500, Memory: 1024 * mebibyte},
		UnsizedPod:            Amount{MilliCPU: 100, Memory: 200 * mebibyte},
		PodSecurity:           psa.LevelBaseline,
		TrustedNamespaces:     []string{"kube-system"},
		LiveUsage:             true,
		LiftTaints:            roles,
		NodeLabels:            slices.Concat(roles, []string{"node-role.kubernetes.io/etcd", "node.kubernetes.io/microk8s-controlplane"}),
	}
}

// IsControlPlane goes by label alone, so that the rule holds on a node that lacks its taint.
func (p *Policy) IsControlPlane(node *v1.Node) bool {
	for _, key := range p.NodeLabels {
		if _, found := node.Labels[key]; found {
			return true
		}
	}
	return false
}

// Tier returns the rank of every control-plane node. Only NoWorkers looks at hasWorkers.
func (p *Policy) Tier(hasWorkers bool) rules.Tier {
	switch {
	case p.Use == Never, p.Use == NoWorkers && hasWorkers:
		return rules.TierClosed
	case p.Use == Overflow:
		return rules.TierControlPlane
	default:
		return rules.TierShared
	}
}

// Lifts reports whether a pod may pass this taint of the node with no toleration.
func (p *Policy) Lifts(node *v1.Node, taint *v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoSchedule && slices.Contains(p.LiftTaints, taint.Key) && p.IsControlPlane(node)
}

// Limit returns the most that everything on the node may add up to. It fails on a malformed annotation.
func (p *Policy) Limit(node *v1.Node) (Amount, error) {
	percent := p.MaxUtilizationPercent
	if text, found := node.Annotations[PercentAnnotation]; found {
		var err error
		if percent, err = strconv.ParseInt(text, 10, 64); err != nil || percent < 1 || percent > 100 {
			return Amount{}, fmt.Errorf("annotation %s is %q: it must be a whole number from 1 to 100", PercentAnnotation, text)
		}
	}
	allocatable := AmountOf(node.Status.Allocatable)
	return Amount{allocatable.MilliCPU * percent / 100, allocatable.Memory * percent / 100}, nil
}

// Pressure returns the pressure conditions that hold on the node.
func Pressure(node *v1.Node) []v1.NodeConditionType {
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
