// Package kube holds small helpers for Kubernetes objects and API servers.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Serves goes by discovery, because a cluster's version does not say which APIs are turned on.
func Serves(ctx context.Context, client discovery.ServerResourcesInterfaceWithContext, resource schema.GroupVersionResource) (bool, error) {
	served, err := client.ServerResourcesForGroupVersionWithContext(ctx, resource.GroupVersion().String())
	if apierrors.IsNotFound(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("asking whether %s are served: %w", resource.GroupResource(), err)
	}
	return slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }), nil
}

// PreferredVersion returns the API version, such as metrics.k8s.io/v1beta1, that the server would have a group's clients use.
func PreferredVersion(ctx context.Context, client rest.Interface, group string) (string, error) {
	var served metav1.APIGroup
	data, err := client.Get().AbsPath("/apis", group).SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &served)
	}
	return served.PreferredVersion.GroupVersion, err
}
