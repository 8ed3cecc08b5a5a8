package apply

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/kube/objectfile"
)

// conflicts outlasts the kubelet stand-in and the scheduler, which write to new objects too.
var conflicts = wait.Backoff{Steps: 20, Duration: 5 * time.Millisecond, Jitter: 1}

func (a *Applier) write(ctx context.Context, kind schema.GroupVersionKind, object objectfile.Value) error {
	switch object := object.(type) {
	case *corev1.Node:
		return a.writeNode(ctx, kube.CompleteNode(object))
	case *corev1.Pod:
		return a.writePod(ctx, kind, object)
	case *apiextensionsv1.CustomResourceDefinition:
		if err := a.serverSideApply(ctx, kind, object); err != nil {
			return err
		}
		return a.awaitServed(ctx, object)
	}
	return a.serverSideApply(ctx, kind, object)
}

func (a *Applier) writeNode(ctx context.Context, node *corev1.Node) error {
	nodes := a.client.CoreV1().Nodes()
	created, err := nodes.Create(ctx, node, metav1.CreateOptions{})
	existed := apierrors.IsAlreadyExists(err)
	if err != nil && !existed {
		return err
	}
	if !existed {
		// Admission has added the not-ready taint. Whatever else it added stays.
		return retry.RetryOnConflict(conflicts, func() error {
			_, err := nodes.Update(ctx, kube.CompleteNode(created), metav1.UpdateOptions{})
			if apierrors.IsConflict(err) {
				if current, err := nodes.Get(ctx, created.Name, metav1.GetOptions{}); err == nil {
					created = current
				}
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

func (a *Applier) writePod(ctx context.Context, kind schema.GroupVersionKind, pod *corev1.Pod) error {
	pods := a.client.CoreV1().Pods(namespaceOf(pod))
	// Creating costs the server far less than applying, which tells over thousands of pods.
	created, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		created, err = pod, a.serverSideApply(ctx, kind, pod)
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

func (a *Applier) serverSideApply(ctx context.Context, kind schema.GroupVersionKind, object objectfile.Value) error {
	mapping, err := a.mapping(kind)
	if err != nil {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	delete(fields, "status")
	body := &unstructured.Unstructured{Object: fields}
	body.SetGroupVersionKind(kind)
	body.SetNamespace("")
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		body.SetNamespace(namespaceOf(object))
	}
	resource := a.dynamic.Resource(mapping.Resource).Namespace(body.GetNamespace())
	if body.GetName() == "" {
		_, err = resource.Create(ctx, body, metav1.CreateOptions{})
	} else {
		_, err = resource.Apply(ctx, body.GetName(), body, metav1.ApplyOptions{FieldManager: "berth-sandbox", Force: true})
	}
	return err
}

func (a *Applier) mapping(kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		a.mapper.Reset()
		return a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	}
	return mapping, err
}

func (a *Applier) awaitServed(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
	for _, version := range crd.Spec.Versions {
		kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}
		err := wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			_, err := a.mapping(kind)
			return err == nil || !version.Served, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for version %s to be served: %w", version.Name, err)
		}
	}
	return nil
}
