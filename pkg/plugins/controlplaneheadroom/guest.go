package controlplaneheadroom

import (
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	psa "k8s.io/pod-security-admission/api"
	psapolicy "k8s.io/pod-security-admission/policy"

	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/text"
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
	// unlimited is set if an untrusted pod has a container that no memory limit covers.
	unlimited bool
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
	level := psa.LevelVersion{Level: p.securityLevel(), Version: psa.LatestVersion()}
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
	return g
}

func limitsMemory(pod *v1.Pod) bool {
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		if container.Resources.Limits.Memory().IsZero() {
			return pod.Spec.Resources != nil && !pod.Spec.Resources.Limits.Memory().IsZero()
		}
	}
	return true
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

// checksPodSecurity reports whether podSecurity applies to the pod on a node. With no workers and no such arg, it applies
// only to a pod that needs a taint lifted. A toleration with no key does not show that a pod is meant for the control plane.
func (p *policy) checksPodSecurity(pod *v1.Pod, node *v1.Node) bool {
	if p.hasWorkers || p.PodSecurity != "" {
		return true
	}
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool {
		return p.controlPlane.Lifts(node, &taint) && !slices.ContainsFunc(rules.OwnTolerations(pod), func(t v1.Toleration) bool {
			return t.Key != "" && t.ToleratesTaint(klog.Background(), &taint, false)
		})
	})
}

// terms is how the rule applies to one guest in the cluster as it now is. It is the same for every node.
type terms struct {
	guest
	policy *policy
	// degraded is a node that is out of order, where that closes the control plane.
	degraded    *v1.Node
	localClaims []*v1.PersistentVolumeClaim
}

func (pl *controlPlaneHeadroom) termsOf(pod *v1.Pod, roles roles) terms {
	t := terms{guest: pl.guestOf(pod), policy: pl.policyFor(roles.hasWorkers())}
	if !t.trusted && t.policy.CloseWhileDegraded.applies(roles.hasWorkers()) {
		t.degraded = roles.degraded
	}
	if !t.trusted && t.policy.RefuseLocalVolumes.applies(roles.hasWorkers()) {
		t.localClaims = pl.localClaims(pod)
	}
	return t
}

// etcdIsVoter is set by k3s and RKE2.
const etcdIsVoter v1.NodeConditionType = "EtcdIsVoter"

// roles is what the rule needs to know of the cluster's nodes as a whole.
type roles struct {
	// worker is some node that is not the control plane's, if there is one.
	worker *v1.Node
	// degraded is the first by name of the control-plane nodes that are out of order, if there is one.
	degraded *v1.Node
}

func (r roles) hasWorkers() bool { return r.worker != nil }

func (p *policy) rolesOf(nodes []fwk.NodeInfo) roles {
	var r roles
	for _, info := range nodes {
		switch node := info.Node(); {
		case !p.controlPlane.Has(node):
			r.worker = node
		case degradation(node) != "" && (r.degraded == nil || node.Name < r.degraded.Name):
			r.degraded = node
		}
	}
	return r
}

// degradation says how a control-plane node is out of order, or returns "".
func degradation(node *v1.Node) string {
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type == v1.NodeReady && condition.Status != v1.ConditionTrue:
			return "is not Ready"
		case condition.Type == etcdIsVoter && condition.Status == v1.ConditionFalse:
			return "has no vote in etcd"
		}
	}
	return ""
}

// rolesCache spares each cycle from reading every node's labels. A node that has changed is a new object.
type rolesCache struct {
	mu    sync.Mutex
	nodes []*v1.Node
	roles roles
}

func (c *rolesCache) get(p *policy, nodes []fwk.NodeInfo) roles {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.EqualFunc(c.nodes, nodes, func(node *v1.Node, info fwk.NodeInfo) bool { return node == info.Node() }) {
		c.nodes, c.roles = text.Map(nodes, fwk.NodeInfo.Node), p.rolesOf(nodes)
	}
	return c.roles
}

// localClaims returns the pod's claims that would get a volume on whichever node the pod goes to. A generic ephemeral
// volume is left out, since it goes with its pod. VolumeBinding holds a pod whose claim or class is missing.
func (pl *controlPlaneHeadroom) localClaims(pod *v1.Pod) []*v1.PersistentVolumeClaim {
	var local []*v1.PersistentVolumeClaim
	for _, name := range claimNames(pod) {
		if claim, err := pl.claims.PersistentVolumeClaims(pod.Namespace).Get(name); err == nil && pl.isLocalAndUnbound(claim) {
			local = append(local, claim)
		}
	}
	return local
}

func (pl *controlPlaneHeadroom) isLocalAndUnbound(claim *v1.PersistentVolumeClaim) bool {
	class, err := pl.classes.Get(storagehelpers.GetPersistentVolumeClaimClass(claim))
	return claim.Spec.VolumeName == "" && err == nil && slices.Contains(pl.policy.LocalProvisioners, class.Provisioner)
}

func claimNames(pod *v1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}
