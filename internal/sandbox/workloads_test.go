package sandbox_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/internal/sandbox"
	"berth.dev/berth/internal/sandbox/kubelet"
	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/sandboxtest"
	kit "berth.dev/berth/test/schedtest"
)

const workloads = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: shop}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: shop}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: c, image: i}]}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: once, namespace: shop}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: disk.example.com, volumeHandle: disk}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: i}]}}
  volumeClaimTemplates:
  - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
`

func node(name string, podCIDRs ...string) *corev1.Node {
	node := kit.Node(name, "4", "8Gi").Obj()
	node.Spec.PodCIDRs = podCIDRs
	return node
}

func boundPod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}},
	}
}

// awaitPods waits until describe, over the namespace's pods, gives the wanted lines in any order.
func awaitPods(t *testing.T, cluster *sandbox.Cluster, namespace string, describe func(corev1.Pod) string, want ...string) {
	t.Helper()
	expect.Eventually(t, func() error {
		var got []string
		for _, pod := range must(cluster.Client.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
			got = append(got, strings.TrimSpace(describe(pod)))
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("pods are %q, want %q", got, want)
		}
		return nil
	})
}

func TestWorkloads(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := sandboxtest.Start(t, sandbox.Options{Controllers: true, Kubelet: true})
	sandboxtest.StartStock(t, cluster)
	client := cluster.Client
	// As kubectl would create it, with the not-ready taint and no pod capacity.
	must(client.CoreV1().Nodes().Create(ctx, node("a"), metav1.CreateOptions{}))(t)
	expect.Must(t, applyYAML(t, cluster, workloads))

	byOwner := func(pod corev1.Pod) string { return pod.OwnerReferences[0].Kind + " " + string(pod.Status.Phase) }
	others := []string{"DaemonSet Running", "Job Succeeded", "StatefulSet Running"}
	awaitPods(t, cluster, "shop", byOwner, append(others, "ReplicaSet Running", "ReplicaSet Running")...)

	web := must(client.CoreV1().Pods("shop").List(ctx, metav1.ListOptions{LabelSelector: "app=web"}))(t).Items[0]
	expect.Eventually(t, func() error {
		if budget := must(client.PolicyV1().PodDisruptionBudgets("shop").Get(ctx, "web", metav1.GetOptions{}))(t); budget.Status.DisruptionsAllowed != 1 {
			return fmt.Errorf("budget has status %+v", budget.Status)
		}
		return client.CoreV1().Pods("shop").EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: web.Name}})
	})
	if role := must(client.RbacV1().ClusterRoles().Get(ctx, "view", metav1.GetOptions{}))(t); len(role.Rules) == 0 {
		t.Error("the view role was not aggregated")
	}

	expect.Must(t, cluster.RestartAPIServer(ctx))
	expect.Must(t, client.AppsV1().Deployments("shop").Delete(ctx, "web", metav1.DeleteOptions{}))
	awaitPods(t, cluster, "shop", byOwner, others...)

	expect.Must(t, client.CoreV1().PersistentVolumes().Delete(ctx, "disk", metav1.DeleteOptions{}))
	expect.Must(t, client.CoreV1().Namespaces().Delete(ctx, "shop", metav1.DeleteOptions{}))
	expect.Eventually(t, func() error {
		_, namespaceErr := client.CoreV1().Namespaces().Get(ctx, "shop", metav1.GetOptions{})
		_, volumeErr := client.CoreV1().PersistentVolumes().Get(ctx, "disk", metav1.GetOptions{})
		if !apierrors.IsNotFound(namespaceErr) || !apierrors.IsNotFound(volumeErr) {
			return fmt.Errorf("want both gone, got %w and %w", namespaceErr, volumeErr)
		}
		return nil
	})
}

func TestKubeletResizes(t *testing.T) {
	t.Parallel()
	cluster := sandboxtest.Start(t, sandbox.Options{Kubelet: true})
	pod := boundPod("p", "n")
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	expect.Must(t, cluster.Apply(t.Context(), node("n"), pod))
	actual := func(pod corev1.Pod) string {
		if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].Resources != nil {
			return statuses[0].Resources.Requests.Memory().String()
		}
		return ""
	}
	awaitPods(t, cluster, "", actual, "1Gi")
	patch := []byte(`{"spec": {"containers": [{"name": "c", "resources": {"requests": {"memory": "2Gi"}}}]}}`)
	must(cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Patch(t.Context(), "p", types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize"))(t)
	awaitPods(t, cluster, "", actual, "2Gi")
}

func TestKubeletAddresses(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := sandboxtest.Start(t, sandbox.Options{})
	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	describe := func(pod corev1.Pod) string {
		return fmt.Sprint(pod.Name, " ", pod.Status.Phase, " ", pod.Status.PodIPs)
	}

	stop := must(kubelet.Start(ctx, cluster.Config))(t)
	t.Cleanup(stop)
	expect.Must(t, cluster.Apply(ctx, boundPod("first", "small")))
	expect.Must(t, cluster.Apply(ctx, node("small", "10.0.0.0/30", "fd00::/64")))
	const addresses = "[{10.0.0.2} {fd00::2}]"
	awaitPods(t, cluster, "", describe, "first Running "+addresses)
	stop()

	// A new stand-in knows which addresses are taken.
	host := boundPod("host", "small")
	host.Spec.HostNetwork = true
	expect.Must(t, cluster.Apply(ctx, boundPod("second", "small"), host))
	t.Cleanup(must(kubelet.Start(ctx, cluster.Config))(t))
	expect.Eventually(t, func() error {
		events := must(cluster.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreatePodSandBox,involvedObject.name=second"}))(t)
		if len(events.Items) == 0 {
			return errors.New("the second pod has no event")
		}
		return nil
	})
	awaitPods(t, cluster, "", describe, "first Running "+addresses, "second Pending []", "host Running []")

	expect.Must(t, pods.Delete(ctx, "first", metav1.DeleteOptions{}))
	awaitPods(t, cluster, "", describe, "second Running "+addresses, "host Running []")
}

// BenchmarkLargeCluster loads 5,000 nodes and 20,000 bound pods, and waits until all the pods run.
func BenchmarkLargeCluster(b *testing.B) {
	const nodes, pods = 5_000, 20_000
	var objects []runtime.Object
	for i := range nodes {
		objects = append(objects, node(fmt.Sprint("node-", i), fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)))
	}
	for i := range pods {
		objects = append(objects, boundPod(fmt.Sprint("pod-", i), fmt.Sprint("node-", i%nodes)))
	}
	for b.Loop() {
		cluster := sandboxtest.Start(b, sandbox.Options{Controllers: true, Kubelet: true})
		expect.Must(b, cluster.Apply(b.Context(), objects...))
		expect.Eventually(b, func() error {
			options := metav1.ListOptions{FieldSelector: "status.phase!=Running", ResourceVersion: "0"}
			if waiting := must(cluster.Client.CoreV1().Pods("").List(b.Context(), options))(b).Items; len(waiting) > 0 {
				return fmt.Errorf("%d pods do not run", len(waiting))
			}
			return nil
		})
		expect.Must(b, cluster.Close())
	}
}
