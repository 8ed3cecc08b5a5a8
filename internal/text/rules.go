package text

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/pod-security-admission/policy"

	"berth.dev/berth/internal/rules/headroom"
	"berth.dev/berth/internal/rules/podips"
)

// Part returns the CPU or the memory of an amount, as Need and Room take it.
func Part(amount headroom.Amount, name v1.ResourceName) int64 {
	if name == v1.ResourceCPU {
		return amount.MilliCPU
	}
	return amount.Memory
}

// Violation words a failed check of the Pod Security Standards.
func Violation(check policy.CheckResult) string {
	if check.ForbiddenDetail == "" {
		return check.ForbiddenReason
	}
	return fmt.Sprintf("%s (%s)", check.ForbiddenReason, check.ForbiddenDetail)
}

// AddressSource says where a node's number of pod addresses comes from.
func AddressSource(plan podips.Plan) string {
	if plan.Source == podips.SourceAnnotation {
		return "by annotation " + podips.OverrideAnnotation
	}
	if len(plan.Ranges) == 0 {
		return fmt.Sprintf("%s has no range for it yet", plan.Source)
	}
	var ranges []string
	for _, prefix := range plan.Ranges {
		ranges = append(ranges, prefix.String())
	}
	return fmt.Sprintf("%s, %s", strings.Join(ranges, " and "), plan.Source)
}
