package controlplaneheadroom

import (
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	psa "k8s.io/pod-security-admission/api"
	psapolicy "k8s.io/pod-security-admission/policy"

	"berth.dev/berth/internal/rules"
)

// guest is what the rule needs to know of a pod that wants a control-plane node. It is the same for every node.
type guest struct {
	charge rules.Amount
	// violations words the checks of the Pod Security Standards that the pod fails.
	violations []string
	// lacksMemoryLimit is set only where the policy requires one.
	lacksMemoryLimit bool
}

var podSecurity = sync.OnceValue(func() psapolicy.Evaluator {
	evaluator, err := psapolicy.NewEvaluator(psapolicy.DefaultChecks(), nil)
	utilruntime.Must(err) // It rejects only malformed checks, and these are the library's own.
	return evaluator
})

func (p *policy) guestOf(pod *v1.Pod) guest {
	g := guest{charge: p.charge(pod)}
	if slices.Contains(p.TrustedNamespaces, pod.Namespace) {
		return g
	}
	level := psa.LevelVersion{Level: p.PodSecurity, Version: psa.LatestVersion()}
	for _, result := range podSecurity().EvaluatePod(level, &pod.ObjectMeta, &pod.Spec) {
		switch {
		case result.Allowed:
		case result.ForbiddenDetail == "":
			g.violations = append(g.violations, result.ForbiddenReason)
		default:
			g.violations = append(g.violations, fmt.Sprintf("%s (%s)", result.ForbiddenReason, result.ForbiddenDetail))
		}
	}
	g.lacksMemoryLimit = p.RequireMemoryLimit && !limitsMemory(pod)
	return g
}

func limitsMemory(pod *v1.Pod) bool {
	if pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Memory().IsZero() {
		return true
	}
	unlimited := func(container v1.Container) bool { return container.Resources.Limits.Memory().IsZero() }
	return !slices.ContainsFunc(pod.Spec.InitContainers, unlimited) && !slices.ContainsFunc(pod.Spec.Containers, unlimited)
}
