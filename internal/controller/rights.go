package controller

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/kube/feed"
	"berth.dev/berth/internal/text"
	"berth.dev/berth/pkg/apis/v1alpha1"
)

// kind is a resource that the controller watches.
type kind struct {
	schema.GroupVersionResource
	// object and list are empty, and are never written to.
	object client.Object
	list   client.ObjectList
}

var (
	poolKind      = &kind{v1alpha1.GroupVersion.WithResource("dedicatedpools"), &v1alpha1.DedicatedPool{}, &v1alpha1.DedicatedPoolList{}}
	nodeKind      = &kind{v1.SchemeGroupVersion.WithResource("nodes"), &v1.Node{}, &v1.NodeList{}}
	podKind       = &kind{v1.SchemeGroupVersion.WithResource("pods"), &v1.Pod{}, &v1.PodList{}}
	namespaceKind = &kind{v1.SchemeGroupVersion.WithResource("namespaces"), &v1.Namespace{}, &v1.NamespaceList{}}
	daemonSetKind = &kind{appsv1.SchemeGroupVersion.WithResource("daemonsets"), &appsv1.DaemonSet{}, &appsv1.DaemonSetList{}}

	policyResource  = admissionv1.SchemeGroupVersion.WithResource
	validatingKinds = []*kind{
		{policyResource("validatingadmissionpolicies"), &admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyList{}},
		{policyResource("validatingadmissionpolicybindings"), &admissionv1.ValidatingAdmissionPolicyBinding{}, &admissionv1.ValidatingAdmissionPolicyBindingList{}},
	}
	mutatingKinds = []*kind{
		{policyResource("mutatingadmissionpolicies"), &admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyList{}},
		{policyResource("mutatingadmissionpolicybindings"), &admissionv1.MutatingAdmissionPolicyBinding{}, &admissionv1.MutatingAdmissionPolicyBindingList{}},
	}
	policyKinds = slices.Concat(validatingKinds, mutatingKinds)
	// allKinds leaves out the pools, which come from a feed.
	allKinds = slices.Concat([]*kind{nodeKind, podKind, namespaceKind, daemonSetKind}, policyKinds)
)

// kindOf returns the kind of one of the objects that the controller watches.
func kindOf(object client.Object) *kind {
	return allKinds[slices.IndexFunc(allKinds, func(k *kind) bool { return reflect.TypeOf(k.object) == reflect.TypeOf(object) })]
}

// right is one verb on all objects of a kind.
type right struct {
	verb        string
	kind        *kind
	subresource string
}

var (
	patchNodes  = right{verb: "patch", kind: nodeKind}
	patchStatus = right{verb: "patch", kind: poolKind, subresource: "status"}
)

func (r right) resource() string {
	return strings.TrimSuffix(r.kind.GroupResource().String()+"/"+r.subresource, "/")
}

type rights []right

func rightsOn(kinds []*kind, verbs ...string) rights {
	var all rights
	for _, k := range kinds {
		for _, verb := range verbs {
			all = append(all, right{verb: verb, kind: k})
		}
	}
	return all
}

func readRights(kinds ...*kind) rights {
	return rightsOn(kinds, "list", "watch")
}

// intersect returns the rights that are in both lists.
func (rs rights) intersect(wanted ...right) rights {
	return slices.DeleteFunc(slices.Clone(rs), func(r right) bool { return !slices.Contains(wanted, r) })
}

// String reads as "list, watch pods; patch nodes".
func (rs rights) String() string {
	return strings.Join(text.Map(text.GroupBy(rs, right.resource), func(onOne []right) string {
		return strings.Join(text.Map(onOne, func(r right) string { return r.verb }), ", ") + " " + onOne[0].resource()
	}), "; ")
}

// explain names missing rights, and says how to do without or to grant them.
func (rs rights) explain() string {
	message := "berth-controller may not " + rs.String() + "."
	if slices.Contains(rs, patchNodes) {
		message += " To let it keep taints, set the chart's controller.manageTaints=true."
	}
	if len(rs.intersect(rightsOn(policyKinds, "create", "patch", "delete")...)) > 0 {
		message += " Set the chart's controller.managePolicies=true, or apply the output of `kubectl berth policies` yourself."
	}
	return message
}

func missingRights(ctx context.Context, clientset kubernetes.Interface, policies []*kind) (rights, error) {
	var missing rights
	for _, r := range slices.Concat(
		readRights(poolKind, nodeKind, podKind, namespaceKind, daemonSetKind), rights{patchStatus, patchNodes},
		rightsOn(policies, "list", "watch", "create", "patch", "delete"),
	) {
		allowed, err := feed.Allowed(ctx, clientset, authorizationv1.ResourceAttributes{Verb: r.verb, Group: r.kind.Group, Resource: r.kind.Resource, Subresource: r.subresource})
		if err != nil {
			return nil, err
		}
		if !allowed {
			missing = append(missing, r)
		}
	}
	return missing, nil
}

// view is what the controller could read and write at the last refresh. It is immutable.
type view struct {
	// mutating is set where MutatingAdmissionPolicy is served as v1.
	mutating bool
	missing  rights
	// owners own the namespace opt-in policy.
	owners []metav1.OwnerReference

	// reader shares its objects with the cache: copy one before changing it.
	reader    client.Reader
	informers map[*kind]cache.Informer
}

func (v *view) allowed(r right) bool {
	return !slices.Contains(v.missing, r)
}

// policyKinds returns the kinds of policy and binding that the server has.
func (v *view) policyKinds() []*kind {
	if v.mutating {
		return policyKinds
	}
	return validatingKinds
}

// synced reports whether the cache holds every object of the kind.
func (v *view) synced(k *kind) bool {
	return v.informers[k] != nil && v.informers[k].HasSynced()
}

// loading reports whether the cache is still filling with the kind.
func (v *view) loading(k *kind) bool {
	return v.informers[k] != nil && !v.informers[k].HasSynced()
}

// equal reports whether a loop would act the same on both views.
func (v *view) equal(other *view) bool {
	return v.mutating == other.mutating && slices.Equal(v.missing, other.missing) &&
		slices.Equal(v.owners, other.owners) && maps.Equal(v.informers, other.informers) && v.reader == other.reader
}

// lacksSomeOf reports whether the other view has an API, a right or an owner that this one does not.
func (v *view) lacksSomeOf(other *view) bool {
	return other.mutating && !v.mutating || slices.ContainsFunc(v.missing, other.allowed) || other.owners != nil && v.owners == nil
}

// list returns the objects of a kind, or none if its informer has not synced.
func list[T client.Object](ctx context.Context, v *view, k *kind, opts ...client.ListOption) ([]T, error) {
	if !v.synced(k) {
		return nil, nil
	}
	into := k.list.DeepCopyObject().(client.ObjectList)
	if err := v.reader.List(ctx, into, opts...); err != nil {
		return nil, err
	}
	objects, err := meta.ExtractList(into)
	return text.Map(objects, func(object runtime.Object) T { return object.(T) }), err
}
