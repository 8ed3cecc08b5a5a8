package controlplaneheadroom

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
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
	// whyNoCap is set if another unlimited pod can't be capped.
	whyNoCap string
}

var podSecurity = sync.OnceValue(func() psapolicy.Evaluator {
	evaluator, err := psapolicy.NewEvaluator(psapolicy.DefaultChecks(), nil)
	utilruntime.Must(err) // It rejects only malformed checks, and these are the library's own.
	return evaluator
})

func (p *policy) guestOf(pod *v1.Pod) guest {
	g := guest{size: sizeOf(pod), essential: p.bootsCluster && rules.IsCritical(pod), trusted: p.isTrusted(pod)}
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
	g.unlimited = !limitsMemory(pod)
	g.lacksMemoryLimit = g.unlimited && p.RequireMemoryLimit
	g.bestEffort = g.unlimited && qos.GetPodQOS(kube.ClampPod(pod)) == v1.PodQOSBestEffort
	if g.unlimited {
		g.whyNoCap = p.whyNoCap(pod, g.size)
	}
	return g
}

// guestOf remembers the last pod, since a cycle asks for its signature and again for its terms.
func (pl *controlPlaneHeadroom) guestOf(pod *v1.Pod) guest {
	return pl.lastGuest.Get("", pod, pl.policy.guestOf)
}

func (p *policy) isTrusted(pod *v1.Pod) bool {
	return p.trusts(pod.Namespace) || (p.bootsCluster && (rules.IsCritical(pod) || slices.ContainsFunc(rules.OwnTolerations(pod), p.toleratesControlPlane)))
}

func (p *policy) toleratesControlPlane(toleration v1.Toleration) bool {
	keyless := toleration.Key == "" && (toleration.Effect == "" || toleration.Effect == v1.TaintEffectNoSchedule)
	return keyless || slices.Contains(p.LiftTaints, toleration.Key) || slices.Contains(rules.DefaultControlPlane().Taints, toleration.Key)
}

// vets reports whether podSecurity applies on a node. The only scheduler of a cluster with no workers has nowhere else to
// send a pod, so it refuses only one that needs a taint lifted.
func (p *policy) vets(node *v1.Node, hasWorkers bool) bool {
	return !p.bootsCluster || hasWorkers || slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return p.controlPlane.Lifts(node, &taint) })
}

// terms is how the rule applies to one guest in the cluster as it now is. It is the same for every node.
type terms struct {
	guest
	hasWorkers bool
	// degraded is a node that is out of order, where that closes the control plane.
	degraded    *v1.Node
	localClaims []*v1.PersistentVolumeClaim
	needsCap    bool
	// charge includes the cap.
	charge rules.Amount
	// lacksRight is set if the pod needs a cap and Berth may not resize pods.
	lacksRight bool
	// capErr is the API server's recent refusal of the cap.
	capErr error
}

func (pl *controlPlaneHeadroom) termsOf(pod *v1.Pod, roles roles) terms {
	t := terms{guest: pl.guestOf(pod), hasWorkers: roles.hasWorkers()}
	t.charge = pl.policy.charge(t.size)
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
	if t.needsCap {
		t.charge.Memory = capFor(t.charge.Memory)
		t.lacksRight = pl.resizeRight.missing.Load()
		t.capErr, _ = pl.refusedCaps.Get(pod)
	}
	// Offline there is no server to ask, but the scheduler has left its answer in the pod.
	if _, last := podutil.GetPodCondition(&pod.Status, v1.PodScheduled); t.needsCap && pl.static != nil && last != nil {
		t.lacksRight = strings.Contains(last.Message, reasonNoRight)
		if strings.Contains(last.Message, reasonCapRefused) {
			t.capErr = errors.New("the pod's MemoryCapRefused event has the cause")
		}
	}
	return t
}
