package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/kube/objectfile"
)

// Apply creates or updates typed or unstructured objects, and leaves its arguments as they are.
//
// Namespaces and CRDs go first and workloads last; otherwise up to a hundred objects keep their order.
// Missing namespaces, and the service accounts of bare pods, are created. A node is replaced whole,
// status included, as kube.CompleteNode leaves it. A pod keeps its status if it states a phase.
// An object that is refused does not stop the rest.
func (c *Cluster) Apply(ctx context.Context, objects ...runtime.Object) error {
	decoded := make([]objectfile.Object, len(objects))
	for i, object := range objects {
		value, ok := object.(objectfile.Value)
		if !ok {
			return fmt.Errorf("a %T is not a single API object", object)
		}
		decoded[i].Value = value
	}
	return c.ApplyDecoded(ctx, decoded)
}

// Delete deletes objects that were given to Apply.
func (c *Cluster) Delete(ctx context.Context, objects ...runtime.Object) (err error) {
	for _, object := range objects {
		object := fresh(object.(objectfile.Value))
		object.SetNamespace(namespaceOf(object))
		err = errors.Join(err, c.objects.Delete(ctx, object))
	}
	return err
}

// ApplyDecoded is Apply for objects from files. Its errors give their positions.
func (c *Cluster) ApplyDecoded(ctx context.Context, objects []objectfile.Object) error {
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
			errs[i] = c.ensureNeeds(ctx, objects[i].Value, ensured)
		}
		workqueue.ParallelizeUntil(ctx, min(1+len(stage)/101, 16), len(stage), func(piece int) {
			if i := stage[piece]; errs[i] == nil {
				errs[i] = c.write(ctx, kinds[i], fresh(objects[i].Value))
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
func (c *Cluster) ensureNeeds(ctx context.Context, object objectfile.Value, done sets.Set[types.NamespacedName]) error {
	need := types.NamespacedName{Namespace: namespaceOf(object)}
	if pod, ok := object.(*corev1.Pod); ok {
		need.Name = cmp.Or(pod.Spec.ServiceAccountName, "default")
	}
	if done.Has(need) {
		return nil
	}
	done.Insert(need)
	return c.ensure(ctx, need.Namespace, need.Name)
}

// ensure creates a namespace and, if one is named, a service account in it. They may exist already.
func (c *Cluster) ensure(ctx context.Context, namespace, account string) error {
	err := client.IgnoreAlreadyExists(c.objects.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	if err != nil || account == "" {
		return err
	}
	return client.IgnoreAlreadyExists(c.objects.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: account}}))
}

func namespaceOf(object metav1.Object) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}
