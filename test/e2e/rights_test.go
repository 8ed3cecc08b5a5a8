package e2e

import (
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

type right struct {
	verb string
	// resource is as kubectl has it, such as leases.coordination.k8s.io or pods/status.
	resource        string
	namespace, name string
}

func checkRights(t *testing.T, c *harness.Cluster) {
	reviews := c.Account(t, "berth-scheduler").Client.AuthorizationV1().SelfSubjectAccessReviews()
	allowed := func(r right) bool {
		resource, subresource, _ := strings.Cut(r.resource, "/")
		parsed := schema.ParseGroupResource(resource)
		answer, err := reviews.Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: r.verb, Group: parsed.Group, Resource: parsed.Resource, Subresource: subresource, Namespace: r.namespace, Name: r.name,
			},
		}}, metav1.CreateOptions{})
		expect.Must(t, err)
		return answer.Status.Allowed
	}

	for _, namespace := range []string{"", "default", "kube-system", harness.Namespace} {
		var refused []right
		for _, verb := range []string{"create", "update", "patch"} {
			for _, resource := range []string{"nodes", "nodes/status", "pods", "pods/exec", "pods/ephemeralcontainers", "namespaces", "serviceaccounts/token", "dedicatedpools.berth.dev"} {
				// A policy confines that one, as TestLiftedTaintsAreTolerated shows.
				if verb != "patch" || resource != "pods" {
					refused = append(refused, right{verb: verb, resource: resource})
				}
			}
		}
		for _, verb := range []string{"get", "list", "watch"} {
			refused = append(refused, right{verb: verb, resource: "secrets"}, right{verb: verb, resource: "configmaps"}, right{verb: verb, resource: "nodes/proxy"})
		}
		for _, verb := range []string{"get", "update", "patch", "delete"} {
			refused = append(refused, right{verb: verb, resource: "leases.coordination.k8s.io", name: "kube-scheduler"})
		}
		for _, r := range append(refused, right{verb: "delete", resource: "nodes"}) {
			r.namespace = namespace
			if allowed(r) {
				t.Errorf("the scheduler may %+v", r)
			}
		}
	}
	if allowed(right{verb: "create", resource: "leases.coordination.k8s.io", namespace: "kube-system"}) {
		t.Error("the scheduler may create leases in kube-system")
	}

	// A Kubernetes release that teaches the scheduler a new resource adds it to these roles, and so fails here.
	for _, name := range []string{"system:kube-scheduler", "system:volume-scheduler"} {
		role, err := c.Client.RbacV1().ClusterRoles().Get(t.Context(), name, metav1.GetOptions{})
		expect.Must(t, err)
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				resource, subresource, found := strings.Cut(resource, "/")
				resource = schema.GroupResource{Group: rule.APIGroups[0], Resource: resource}.String()
				if found {
					resource += "/" + subresource
				}
				for _, verb := range rule.Verbs {
					if r := (right{verb: verb, resource: resource}); !unused(r) && !allowed(r) {
						t.Errorf("%s may %s %s, and Berth may not", name, verb, resource)
					}
				}
			}
		}
	}
}

// unused reports whether kube-scheduler's roles have a right that the scheduler's code never needs as Berth runs it.
func unused(r right) bool {
	switch {
	case strings.HasSuffix(r.resource, ".coordination.k8s.io"), r.resource == "bindings":
		return true
	case r.verb == "get":
		// Everything else is read through informers.
		return !slices.Contains([]string{"pods", "resourceclaims.resource.k8s.io"}, r.resource)
	case r.verb == "list", r.verb == "watch":
		return strings.Contains(r.resource, "/")
	case r.verb == "update":
		return slices.Contains([]string{"pods/status", "events", "events.events.k8s.io"}, r.resource)
	case r.verb == "patch":
		return strings.HasPrefix(r.resource, "persistentvolume")
	}
	return false
}
