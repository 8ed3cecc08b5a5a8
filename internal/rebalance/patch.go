package rebalance

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/kubectl/pkg/polymorphichelpers"

	"berth.dev/berth/internal/simulator/cluster"
)

// about points a request at one object.
func about(request *rest.Request, object cluster.Object) *rest.Request {
	kind := cluster.KindOf(object)
	return request.AbsPath(rest.DefaultVersionedAPIPath(dynamic.LegacyAPIPathResolverFunc(kind.GroupVersionKind()), kind.GroupVersionKind().GroupVersion())).
		Namespace(object.GetNamespace()).Resource(kind.Resource).Name(object.GetName()).SetHeader("Accept", runtime.ContentTypeJSON)
}

// Patch changes a workload.
func (m *Mover) Patch(ctx context.Context, workload cluster.Object, patchType types.PatchType, patch []byte) error {
	err := about(m.Client.CoreV1().RESTClient().Patch(patchType), workload).Param("fieldManager", fieldManager).Body(patch).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("changing %s in namespace %s: %w", cluster.Ref(workload), workload.GetNamespace(), err)
	}
	return nil
}

// AwaitRollout waits as kubectl rollout status does.
func (m *Mover) AwaitRollout(ctx context.Context, workload cluster.Object) error {
	viewer, err := polymorphichelpers.StatusViewerFor(cluster.KindOf(workload).GroupVersionKind().GroupKind())
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, pollInterval, m.Timeout, true, func(ctx context.Context) (bool, error) {
		var current unstructured.Unstructured
		data, err := about(m.Client.CoreV1().RESTClient().Get(), workload).DoRaw(ctx)
		if err != nil || current.UnmarshalJSON(data) != nil {
			return false, nil //nolint:nilerr // One failed read says nothing of the rollout.
		}
		_, done, err := viewer.Status(&current, 0)
		return done, err
	})
}
