package sandbox

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/objectfile"
)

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
	pods := c.Client.CoreV1().Pods(namespaceOf(pod))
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
		body.SetNamespace(namespaceOf(object))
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
