package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/kube"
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
		object.SetNamespace(NamespaceOf(object))
		err = errors.Join(err, c.objects.Delete(ctx, object))
	}
	return err
}

// ApplyDecoded is Apply for objects from files. Its errors give their positions.
func (c *Cluster) ApplyDecoded(ctx context.Context, objects []objectfile.Object) error {
	var stages [3][]int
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
	need := types.NamespacedName{Namespace: NamespaceOf(object)}
	if pod, ok := object.(*corev1.Pod); ok {
		need.Name = cmp.Or(pod.Spec.ServiceAccountName, "default")
	}
	if done.Has(need) {
		return nil
	}
	done.Insert(need)
	err := client.IgnoreAlreadyExists(c.objects.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: need.Namespace}}))
	if err != nil || need.Name == "" {
		return err
	}
	return client.IgnoreAlreadyExists(c.objects.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: need.Namespace, Name: need.Name}}))
}

// NamespaceOf returns the namespace that Apply puts a namespaced object in.
func NamespaceOf(object metav1.Object) string {
	return cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
}

// conflicts outlasts the kubelet stand-in and the scheduler, which write to new objects too.
var conflicts = wait.Backoff{Steps: 20, Duration: 5 * time.Millisecond, Jitter: 1}

func (c *Cluster) write(ctx context.Context, kind schema.GroupVersionKind, object objectfile.Value) error {
	switch object := object.(type) {
	case *corev1.Node:
		return c.writeNode(ctx, kube.CompleteNode(object))
	case *corev1.Pod:
		return c.writePod(ctx, kind, object)
	case *apiextensionsv1.CustomResourceDefinition:
		if err := c.serverSideApply(ctx, kind, object); err != nil {
			return err
		}
		return c.awaitServed(ctx, object)
	}
	return c.serverSideApply(ctx, kind, object)
}

func (c *Cluster) writeNode(ctx context.Context, node *corev1.Node) error {
	nodes := c.Client.CoreV1().Nodes()
	created, err := nodes.Create(ctx, node, metav1.CreateOptions{})
	existed := apierrors.IsAlreadyExists(err)
	if err != nil && !existed {
		return err
	}
	if !existed && len(created.Spec.Taints) == len(node.Spec.Taints) {
		return nil
	} else if !existed {
		// Admission has added the not-ready taint. Whatever else it added stays.
		return retry.RetryOnConflict(conflicts, func() error {
			current, err := nodes.Get(ctx, created.Name, metav1.GetOptions{})
			if err == nil {
				_, err = nodes.Update(ctx, kube.CompleteNode(current), metav1.UpdateOptions{})
			}
			return err
		})
	}
	// With no resourceVersion these updates are unconditional.
	if _, err := nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
		return err
	}
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (c *Cluster) writePod(ctx context.Context, kind schema.GroupVersionKind, pod *corev1.Pod) error {
	pods := c.Client.CoreV1().Pods(NamespaceOf(pod))
	// Creating costs the server far less than applying, which tells over thousands of pods.
	created, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		created, err = pod, c.serverSideApply(ctx, kind, pod)
	}
	if err != nil || pod.Status.Phase == "" {
		return err
	}
	return retry.RetryOnConflict(conflicts, func() error {
		current, err := pods.Get(ctx, created.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod.Status.QOSClass = current.Status.QOSClass
		current.Status = pod.Status
		_, err = pods.UpdateStatus(ctx, current, metav1.UpdateOptions{})
		return err
	})
}

func (c *Cluster) serverSideApply(ctx context.Context, kind schema.GroupVersionKind, object objectfile.Value) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	delete(fields, "status")
	// That is a default, and not the file's. If the sandbox owned it, kubectl berth move would leave the workload alone.
	path := []string{"spec", "template", "spec", "schedulerName"}
	if name, _, _ := unstructured.NestedString(fields, path...); name == corev1.DefaultSchedulerName {
		unstructured.RemoveNestedField(fields, path...)
	}
	body := &unstructured.Unstructured{Object: fields}
	body.SetGroupVersionKind(kind)
	namespaced, err := c.objects.IsObjectNamespaced(body)
	if err != nil {
		return err
	}
	body.SetNamespace("")
	if namespaced {
		body.SetNamespace(NamespaceOf(object))
	}
	if body.GetName() == "" {
		return c.objects.Create(ctx, body)
	}
	return c.objects.Apply(ctx, client.ApplyConfigurationFromUnstructured(body), client.FieldOwner("berth-sandbox"), client.ForceOwnership)
}

func (c *Cluster) awaitServed(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
	return kube.Await(ctx, time.Minute, func(context.Context) error {
		for _, version := range crd.Spec.Versions {
			_, err := c.objects.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, version.Name)
			if version.Served && err != nil {
				return err
			}
		}
		return nil
	})
}
