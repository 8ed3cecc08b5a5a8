package admit

import (
	"cmp"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/version"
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
	settings, err := s.state.PolicySettings()
	if err != nil {
		s.state.Notef("%v, so the default namespaces are taken to be exempt from pools", err)
	}
	return &enforcement{pools.NewSet(enforced...), settings.ExemptNamespaces}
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

// SchedulerOf returns the scheduler that a new pod gets once the opt-in policies have seen it.
func (s *Server) SchedulerOf(pod *v1.Pod) string {
	namespace := cmp.Or(cluster.Get[*v1.Namespace](s.state, "", pod.Namespace), &v1.Namespace{})
	labelled := namespace.Labels[berthpolicies.ScheduleLabel] == "true"
	// Where policies can't be seen, the label is taken to work.
	presumed := labelled && s.mutates() && !s.state.HoldsAll(&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{})
	if (presumed || HasOptInPolicy(s.state, namespace)) && rules.DaemonSetRef(pod) == nil && !rules.IsStatic(pod) && (labelled || !rules.MaintainsNode(&pod.Spec)) {
		return berthpolicies.SchedulerFor(pod.Spec.SchedulerName, pod.Labels)
	}
	return pod.Spec.SchedulerName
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
		case pod.Spec.SchedulerName == berthpolicies.SchedulerName && pool.LendsToNamespace(namespace.Labels):
		case pod.Spec.NodeName == "" && !sharesTaint && rules.Tolerates(pod.Spec.Tolerations, pool.Taint):
			refusal.Text += "tolerates the pool's taint " + pool.Taint.ToString()
			return refusal
		}
	}
	return nil
}
