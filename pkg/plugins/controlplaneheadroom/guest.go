package controlplaneheadroom

import (
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"
	psa "k8s.io/pod-security-admission/api"
	psapolicy "k8s.io/pod-security-admission/policy"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/rules"
)

// A pod or namespace with this label and value stays off control-plane nodes.
const (
	controlPlaneLabel = "berth.dev/control-plane"
	never             = "never"
)

func optsOut(labels map[string]string) bool { return labels[controlPlaneLabel] == never }

// podOptsOut reports whether the pod or its namespace has the label. The error is for a namespace not yet seen.
func (pl *controlPlaneHeadroom) podOptsOut(pod *v1.Pod) (bool, error) {
	namespace, err := pl.namespaces.Get(pod.Namespace)
	return optsOut(pod.Labels) || (err == nil && optsOut(namespace.Labels)), err
}

// guest is what the rule needs to know of a pod that wants a control-plane node. It depends on the pod and the args alone.
type guest struct {
	size    size
	trusted bool
	// essential pods are never refused for headroom.
	essential bool
	// violations words the checks of the Pod Security Standards that the pod fails.
	violations []string
	// lacksMemoryLimit is set only where the policy requires one.
	lacksMemoryLimit bool
	// unlimited is set if the pod needs a cap, where there are caps.
	unlimited bool
	// bestEffort pods can't be resized.
	bestEffort bool
}

var podSecurity = sync.OnceValue(func() psapolicy.Evaluator {
	evaluator, err := psapolicy.NewEvaluator(psapolicy.DefaultChecks(), nil)
	utilruntime.Must(err) // It rejects only malformed checks, and these are the library's own.
	return evaluator
})

func (p *policy) guestOf(pod *v1.Pod) guest {
	g := guest{size: p.sizeOf(pod), essential: p.bootsCluster && rules.IsCritical(pod)}
	g.trusted = g.essential || p.trusts(pod.Namespace) || (p.bootsCluster && slices.ContainsFunc(pod.Spec.Tolerations, p.namesControlPlane))
	if g.trusted {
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
	g.unlimited = p.needsCap(pod)
	g.bestEffort = g.unlimited && qos.GetPodQOS(kube.ClampPod(pod)) == v1.PodQOSBestEffort
	return g
}

func (p *policy) namesControlPlane(toleration v1.Toleration) bool {
	return slices.Contains(p.LiftTaints, toleration.Key) || slices.Contains(rules.DefaultControlPlane().Taints, toleration.Key)
}

// terms is how the rule applies to one guest in the cluster as it now is. It is the same for every node.
type terms struct {
	guest
	hasWorkers bool
	// degraded is a node that is out of order, where that closes the control plane.
	degraded    *v1.Node
	localClaims []*v1.PersistentVolumeClaim
	needsCap    bool
	mayResize   bool
	// capRefused is set if the API server has just refused the pod's cap.
	capRefused bool
}

func (pl *controlPlaneHeadroom) termsOf(pod *v1.Pod, roles roles) terms {
	t := terms{guest: pl.policy.guestOf(pod), hasWorkers: roles.hasWorkers(), mayResize: !pl.resizeRight.missing.Load()}
	if t.trusted {
		return t
	}
	if pl.policy.CloseWhileDegraded.applies(t.hasWorkers) {
		t.degraded = roles.degraded
	}
	if pl.policy.RefuseLocalVolumes.applies(t.hasWorkers) {
		t.localClaims = pl.localClaims(pod)
	}
	t.needsCap = t.unlimited && pl.policy.CapMemory.applies(t.hasWorkers)
	_, t.capRefused = pl.refusedCaps.Get(pod)
	return t
}
