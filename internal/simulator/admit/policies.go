package admit

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/version"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	berthpolicies "berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/rules"
	"berth.dev/berth/internal/rules/pools"
	"berth.dev/berth/internal/simulator/cluster"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// Berth's own policies are CEL, which takes most of the API server to run. test/cli holds this file to their answers.

// enforcement is the pools whose policies are in effect.
type enforcement struct {
	pools  *pools.Set
	exempt []string
}

func (s *Server) newEnforcement() *enforcement {
	var enforced []*pools.Pool
	for _, object := range cluster.All[*v1alpha1.DedicatedPool](s.state) {
		asked := object.Spec.Enforcement == v1alpha1.EnforcementWarn || object.Spec.Enforcement == v1alpha1.EnforcementDeny
		if !asked || meta.IsStatusConditionFalse(object.Status.Conditions, v1alpha1.ConditionEnforced) {
			continue
		}
		if pool := pools.Compile(object); pool.Broken == nil {
			enforced = append(enforced, pool)
		}
	}
	namespace := berthpolicies.DefaultNamespace
	if installed := s.state.Berth.Deployment; installed != nil {
		namespace = installed.Namespace
	}
	return &enforcement{pools.NewSet(enforced...), berthpolicies.DefaultSettings(namespace).ExemptNamespaces}
}

// mutates reports whether the server runs mutating policies. Files that give no version are taken to be of one that does.
func (s *Server) mutates() bool {
	server, err := version.ParseGeneric(s.state.ServerVersion)
	return err != nil || server.AtLeast(berthpolicies.MutatingSince)
}

// HasOptInPolicy reports whether the state holds a policy that sends a namespace's pods to Berth.
func HasOptInPolicy(state *cluster.State, namespace *v1.Namespace) bool {
	covers := func(name string) bool {
		return cluster.Get[*admissionv1.MutatingAdmissionPolicy](state, "", name) != nil &&
			berthpolicies.Binds(cluster.Get[*admissionv1.MutatingAdmissionPolicyBinding](state, "", name), namespace)
	}
	return (namespace.Labels[berthpolicies.ScheduleLabel] == "true" && covers(berthpolicies.OptInName)) || covers(berthpolicies.OptInAllName)
}

func (s *Server) optIn(pod *v1.Pod, namespace *v1.Namespace) {
	// Where policies can't be seen, the label is taken to work.
	presumed := namespace.Labels[berthpolicies.ScheduleLabel] == "true" && s.mutates() &&
		!s.state.HoldsAll(&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{})
	maintains := namespace.Labels[berthpolicies.ScheduleLabel] != "true" && rules.MaintainsNode(&pod.Spec)
	if (presumed || HasOptInPolicy(s.state, namespace)) && rules.DaemonSetRef(pod) == nil && !rules.IsStatic(pod) && !maintains {
		pod.Spec.SchedulerName = berthpolicies.SchedulerFor(pod.Spec.SchedulerName, pod.Labels)
	}
}

// enforcePools gives a member its pools' tolerations, and refuses an outsider that has one or names a pool's node.
func (s *Server) enforcePools(pod *v1.Pod, namespace *v1.Namespace) *Refusal {
	enforced := s.pools()
	if rules.IsStatic(pod) {
		return nil
	}
	own := enforced.pools.MembershipOf(pod, namespace.Labels).Own
	for _, pool := range own {
		toleration := rules.TolerationFor(pool.Taint)
		hasIt := slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool {
			return t.Key == pool.Taint.Key && t.Operator != v1.TolerationOpExists && t.ToleratesTaint(klog.Background(), &pool.Taint, false)
		})
		if s.mutates() && !hasIt {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration)
		}
	}
	if rules.DaemonSetRef(pod) != nil || slices.Contains(enforced.exempt, pod.Namespace) {
		return nil
	}
	node := cluster.Get[*v1.Node](s.state, "", pod.Spec.NodeName)
	for _, pool := range enforced.pools.All() {
		refusal := &Refusal{Rule: PoolEnforcement, Object: pool.Object, Text: fmt.Sprintf("pool %s has enforcement: Deny, and the pod is not a member, yet it ", pool.Name)}
		sharesTaint := slices.ContainsFunc(own, func(other *pools.Pool) bool { return other.Taint == pool.Taint })
		switch {
		case pool.Object.Spec.Enforcement != v1alpha1.EnforcementDeny, slices.Contains(own, pool):
		case node != nil && pool.Selects(node):
			refusal.Text += "names the pool's node " + node.Name
			return refusal
		case pod.Spec.NodeName == "" && !sharesTaint && corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &pool.Taint, false):
			refusal.Text += "tolerates the pool's taint " + pool.Taint.ToString()
			return refusal
		}
	}
	return nil
}
