// Package apply loads objects into a cluster that has no real nodes.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/util/workqueue"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/objectfile"
)

// Applier writes objects to one cluster.
type Applier struct {
	client  kubernetes.Interface
	dynamic dynamic.Interface
	mapper  *restmapper.DeferredDiscoveryRESTMapper
}

// New returns an Applier for any cluster.
func New(config *rest.Config) (*Applier, error) {
	config = kube.Unthrottled(config, "berth-sandbox-apply")
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Applier{client, dynamicClient, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(client.Discovery()))}, nil
}

// Apply creates or updates typed or unstructured objects, and leaves its arguments as they are.
//
// Namespaces and CRDs go first and workloads last; otherwise up to a hundred objects keep their order.
// Missing namespaces, and the service accounts of bare pods, are created. A node is replaced whole,
// status included, as registration.Complete leaves it. A pod keeps its status if it states a phase.
// An object that is refused does not stop the rest.
func (a *Applier) Apply(ctx context.Context, objects ...runtime.Object) error {
	decoded := make([]objectfile.Object, len(objects))
	for i, object := range objects {
		value, ok := object.(objectfile.Value)
		if !ok {
			return fmt.Errorf("a %T is not a single API object", object)
		}
		decoded[i].Value = value
	}
	return a.ApplyDecoded(ctx, decoded)
}

// ApplyDecoded is Apply for objects from files. Its errors give their positions.
func (a *Applier) ApplyDecoded(ctx context.Context, objects []objectfile.Object) error {
	var stages [stageCount][]int
	errs := make([]error, len(objects))
	kinds := make([]schema.GroupVersionKind, len(objects))
	for i, object := range objects {
		kinds[i], errs[i] = objectfile.KindOf(object.Value)
		if errs[i] == nil {
			stage := stageOf(kinds[i].Kind)
			stages[stage] = append(stages[stage], i)
		}
	}
	ensured := sets.New[types.NamespacedName]()
	for _, stage := range stages {
		for _, i := range stage {
			errs[i] = a.ensureNeeds(ctx, objects[i].Value, ensured)
		}
		workqueue.ParallelizeUntil(ctx, min(1+len(stage)/101, 16), len(stage), func(piece int) {
			if i := stage[piece]; errs[i] == nil {
				errs[i] = a.write(ctx, kinds[i], fresh(objects[i].Value))
			}
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	for i, object := range objects {
		if errs[i] == nil {
			continue
		}
		errs[i] = fmt.Errorf("%s %q: %w", kinds[i].Kind, object.Value.GetName(), errs[i])
		if object.Position.File != "" {
			errs[i] = &objectfile.Error{Position: object.Position, Err: errs[i]}
		}
	}
	return errors.Join(errs...)
}

const stageCount = 3

// stageOf puts an object after those it needs, and pods after the nodes and rules that place them.
func stageOf(kind string) int {
	switch kind {
	case "Namespace", "CustomResourceDefinition":
		return 0
	case "Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job":
		return 2
	}
	return 1
}

// fresh returns a copy of an object without what its last cluster wrote on it.
func fresh(object objectfile.Value) objectfile.Value {
	object = object.DeepCopyObject().(objectfile.Value)
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	object.SetCreationTimestamp(metav1.Time{})
	object.SetDeletionTimestamp(nil)
	object.SetDeletionGracePeriodSeconds(nil)
	return object
}

// ensureNeeds creates an object's namespace, and a pod's service account, unless they are in done.
func (a *Applier) ensureNeeds(ctx context.Context, object objectfile.Value, done sets.Set[types.NamespacedName]) (err error) {
	need := types.NamespacedName{Namespace: namespaceOf(object)}
	if pod, ok := object.(*corev1.Pod); ok {
		need.Name = cmp.Or(pod.Spec.ServiceAccountName, "default")
	}
	switch {
	case done.Has(need):
	case need.Name != "":
		err = a.EnsureServiceAccount(ctx, need.Namespace, need.Name)
	default:
		err = a.ensureNamespace(ctx, need.Namespace)
	}
	if err == nil {
		done.Insert(need)
	}
	return err
}

// EnsureServiceAccount creates a service account and its namespace, if they are missing.
func (a *Applier) EnsureServiceAccount(ctx context.Context, namespace, name string) error {
	if err := a.ensureNamespace(ctx, namespace); err != nil {
		return err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := a.client.CoreV1().ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{})
	return unlessItExists(err)
}

func (a *Applier) ensureNamespace(ctx context.Context, name string) error {
	_, err := a.client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return unlessItExists(err)
}

func unlessItExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func namespaceOf(object metav1.Object) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}
