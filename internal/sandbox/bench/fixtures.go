package bench

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/storage/volume"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"
)

const claimName = "bench-shared"

// sharedClaim returns the bound claim that the workload "claims" mounts, and its volume.
func sharedClaim() (*v1.PersistentVolumeClaim, *v1.PersistentVolume) {
	size, modes := v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}, []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: claimName, Annotations: map[string]string{volume.AnnBindCompleted: "yes"}},
		Spec:       v1.PersistentVolumeClaimSpec{AccessModes: modes, VolumeName: claimName, Resources: v1.VolumeResourceRequirements{Requests: size}},
		Status:     v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound},
	}
	return claim, &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claimName}, Spec: v1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes, PersistentVolumeSource: v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{Server: "nfs.invalid", Path: "/"}},
	}}
}

func (t *track) createClaim(ctx context.Context) error {
	core := t.cluster.Client.CoreV1()
	claim, disk := sharedClaim()
	if _, err := core.PersistentVolumes().Create(ctx, disk, metav1.CreateOptions{}); err != nil {
		return err
	}
	stored, err := core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	stored.Status = claim.Status
	_, err = core.PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, stored, metav1.UpdateOptions{})
	return err
}

// createSamples has a CRD stand in for metrics-server. The samples are stamped ahead, so each scheduler takes them as new.
func (t *track) createSamples(ctx context.Context) error {
	config := rest.CopyConfig(t.cluster.Config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	_, err := apiextensionsclient.NewForConfigOrDie(config).CustomResourceDefinitions().Create(ctx, &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "nodes." + metricsv1beta1.GroupName, Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved, a stand-in"}},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: metricsv1beta1.GroupName, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "nodes", Kind: "NodeMetrics"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: metricsv1beta1.SchemeGroupVersion.Version, Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)}},
			}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	client := metricsclient.NewForConfigOrDie(config).RESTClient()
	return inParallel(ctx, t.layout.nodes, func(ctx context.Context, i int) error {
		sample := &metricsv1beta1.NodeMetrics{
			ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)}, Timestamp: metav1.NewTime(time.Now().Add(24 * time.Hour)), Usage: resources("2", "8Gi"),
		}
		// A new CRD takes a moment to be served.
		return retry.OnError(wait.Backoff{Steps: 50, Duration: 200 * time.Millisecond}, apierrors.IsNotFound, func() error {
			return client.Post().Resource("nodes").Body(sample).Do(ctx).Error()
		})
	})
}

// createGuard gives a master a Ready pod of berth-guard's.
func (t *track) createGuard(ctx context.Context, node string) error {
	pods := t.cluster.Client.CoreV1().Pods(metav1.NamespaceSystem)
	guard := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "berth-guard-" + node, Labels: map[string]string{"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "guard"}}, Spec: podSpec("0")}
	guard.Spec.NodeName, guard.Spec.HostNetwork = node, true
	guard, err := pods.Create(ctx, guard, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	guard.Status.Phase, guard.Status.Conditions = v1.PodRunning, []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}}
	_, err = pods.UpdateStatus(ctx, guard, metav1.UpdateOptions{})
	return err
}
