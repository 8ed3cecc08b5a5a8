package controller_test

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/expect"
)

// userWith returns a user whose rights are the rules, and a way to add one.
func (f *fixture) userWith(name string, groups []string, rules ...rbacv1.PolicyRule) (access sandbox.Access, grant func(rbacv1.PolicyRule)) {
	access, err := f.cluster.User(name, groups...)
	expect.Must(f, err)
	meta := metav1.ObjectMeta{Name: "test:" + name}
	grant = func(rule rbacv1.PolicyRule) {
		rules = append(rules, rule)
		f.create(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
	}
	f.create(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}},
	})
	return access, grant
}

func rule(verbs, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: resources}
}

// testRights grants a running controller one right after another.
func testRights(f *fixture) {
	const policyGroup, lacking = "admissionregistration.k8s.io", "Enforced=False/MissingRights"
	pool := newPool("rights", v1alpha1.EnforcementDeny)
	f.create(pool, newPool("relaxed", v1alpha1.EnforcementNone), newNode("rights-1", labelSet{"pool": "rights"}))
	access, grant := f.userWith("controller", nil, rule("list watch", "berth.dev", "dedicatedpools"), rule("patch", "berth.dev", "dedicatedpools/status"))
	controller := f.run(access)

	f.awaitCondition("rights", "Enforced=Unknown/MissingRights", "may not list, watch nodes")
	f.awaitCondition("rights", "NoNodes=Unknown/MissingRights")
	if got := f.awaitCondition("relaxed", "MissingRights=True/Forbidden", "nodes; list, watch pods; list, watch namespaces."); got.Nodes != nil || got.MemberNamespaces != nil {
		f.Errorf("the status has figures that could not be read: %+v", got)
	}

	grant(rule("list watch", "", "nodes", "namespaces"))
	f.awaitCondition("rights", lacking, "Enforcement waits", "list, watch daemonsets.apps")

	grant(rule("list watch", "apps", "daemonsets"))
	if got := f.awaitCondition("rights", lacking, "patch nodes", "list, watch validatingadmissionpolicies"); got.Summary.CPU != "?/4" || got.Requested != nil {
		f.Errorf("without pods the status is %+v", got)
	}

	grant(rule("list watch", "", "pods"))
	grant(rule("list watch", policyGroup, "*"))
	f.awaitCondition("rights", lacking, "Not installed: policies berth-guard-rights, berth-taint-rights and berth-toleration-rights",
		"node rights-1", "create mutatingadmissionpolicies", "controller.manageTaints", "controller.managePolicies", "kubectl berth policies")
	f.awaitCondition("relaxed", "MissingRights=False/AsExpected")
	if got := f.metric("berth_controller_pool_enforced", "rights"); got != 0 {
		f.Errorf("the gauge of a pool that is not enforced is %v", got)
	}

	// Policies that someone else applies count, for as long as they are up to date.
	grant(rule("patch", "", "nodes"))
	compiled := admission.Compile([]*v1alpha1.DedicatedPool{pool})[0]
	f.applyPolicies(admission.DefaultSettings(admission.DefaultNamespace).Policies(compiled, []string{"rights-1"}, true)...)
	f.awaitCondition("rights", atAdmission)
	f.awaitCondition("rights", "MissingRights=False/AsExpected")
	if got := f.metric("berth_controller_pool_enforced", "rights"); got != 1 {
		f.Errorf("the gauge of an enforced pool is %v", got)
	}
	f.create(newNode("rights-2", labelSet{"pool": "rights"}))
	f.awaitCondition("rights", lacking, "Out of date: policy berth-guard-rights.", "may not patch validatingadmissionpolicies")

	f.patch(pool, `{"spec":{"enforcement":"None"}}`)
	f.awaitCondition("rights", "Enforced=False/CleanupPending", "the taint on nodes rights-1 and rights-2", "berth-taint-rights")
	f.awaitCondition("rights", "MissingRights=True/Forbidden", "delete mutatingadmissionpolicies")

	grant(rule("create patch delete", policyGroup, "*"))
	f.awaitStatus("rights", func(status poolStatus) error {
		if status.Summary.Warnings != "CoversAllWorkers" {
			return fmt.Errorf("the warnings are %s", status.Summary.Warnings)
		}
		return nil
	})
	f.awaitCondition("rights", "Enforced=False/NotRequested")
	f.awaitTaints(map[string]string{"rights-1": untainted, "rights-2": untainted})
	if strings.Contains(controller.log.String(), "is forbidden") {
		f.Error("the controller tried what it knew that it may not do")
	}
}
