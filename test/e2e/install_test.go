package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

// everyOption turns on each template that needs no CRD of someone else's.
const everyOption = `
imagePullSecrets: [{name: login}]
scheduler: {replicas: 2, podLabels: {a: b}, podAnnotations: {c: d}}
controller: {replicas: 2, manageTaints: true, managePolicies: true}
`

func TestInstallWithKubectl(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		manifest := chart.Path(t, "manifests/install.yaml")
		// The guard runs on nodes with the old master label too, and the server warns of any selector that names it.
		applyStrictly := func(stdin string, args ...string) {
			_, err := c.Kubectl(t, stdin, append([]string{"apply", "--validate=strict", "--warnings-as-errors"}, args...)...)
			if err == nil || !strings.Contains(err.Error(), "node-role.kubernetes.io/master") || !strings.Contains(err.Error(), "error: 1 warning received") {
				t.Errorf("got %v, want only the warning about the master label", err)
			}
		}
		c.Create(t, masterNode("only", "2"))
		c.StartStockScheduler(t)
		applyStrictly("", "-f", manifest)
		mustKubectl(t, c, "", "wait", "--for=condition=Established", "crd/dedicatedpools.berth.dev")

		t.Run("its pods start on one tainted master under the restricted level", func(t *testing.T) {
			mustKubectl(t, c, "", "-n", harness.Namespace, "wait", "--for=condition=Available", "--timeout=2m", "deployments", "--all")
			if _, err := c.Kubectl(t, "", "-n", harness.Namespace, "run", "lax", "--image=app"); err == nil || !strings.Contains(err.Error(), "restricted") {
				t.Errorf("the namespace does not enforce the restricted level: %v", err)
			}
		})
		t.Run("it schedules", func(t *testing.T) {
			scheduler := c.StartScheduler(t)
			pod := berthPod("default", "first", "100m")
			c.Create(t, pod)
			wantPodOn(t, c, pod, "only")
			scheduler.CheckNothingForbidden(t)
		})
		t.Run("the server adds no default to the policy, which Argo CD would take for drift", func(t *testing.T) {
			policy, err := c.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(t.Context(), "berth-tolerations", metav1.GetOptions{})
			expect.Must(t, err)
			var sent admissionv1.ValidatingAdmissionPolicy
			expect.Must(t, json.Unmarshal([]byte(policy.Annotations[corev1.LastAppliedConfigAnnotation]), &sent))
			if diff := cmp.Diff(sent.Spec, policy.Spec); diff != "" {
				t.Error(diff)
			}
		})
		t.Run("rights", func(t *testing.T) { checkRights(t, c) })
		t.Run("every option passes strict validation", func(t *testing.T) {
			rendered, err := chart.Render(t, everyOption)
			expect.Must(t, err)
			applyStrictly(rendered, "--dry-run=server", "-f", "-")
		})
		t.Run("every example passes strict validation", func(t *testing.T) { checkExamples(t, c) })
		t.Run("the documented uninstall keeps the pools", func(t *testing.T) {
			c.Create(t, poolFor("search"))
			mustKubectl(t, c, "", "delete", "-f", manifest, "-l", "app.kubernetes.io/component!=crd", "--wait=false")
			mustKubectl(t, c, "", "get", "dedicatedpool", "search")
			if left := mustKubectl(t, c, "", "get", "-A", "deployments,clusterroles", "-l", "app.kubernetes.io/name=berth", "-o", "name"); left != "" {
				t.Errorf("left behind:\n%s", left)
			}
		})
	})
}

func checkExamples(t *testing.T, c *harness.Cluster) {
	files := []string{"--recursive", "-f", chart.Path(t, "manifests/crds"), "-f", chart.Path(t, "manifests/examples")}
	// A dry run makes none of the namespaces that the examples' other objects are in.
	listing := []string{"create", "--dry-run=client", "--validate=false", "-o", `jsonpath={.metadata.namespace}{"\n"}`}
	for name := range strings.FieldsSeq(mustKubectl(t, c, "", append(listing, files...)...)) {
		c.Create(t, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"}})
	}
	mustKubectl(t, c, "", append([]string{"apply", "--validate=strict", "--dry-run=server"}, files...)...)
}

func TestHelmLifecycle(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		c.Create(t, masterNode("only", "2"))
		c.StartStockScheduler(t)
		schedulerPod := func() (pod corev1.Pod) {
			mustKubectl(t, c, "", "-n", harness.Namespace, "rollout", "status", "--timeout=2m", "deployment/berth-scheduler")
			expect.Eventually(t, func() error {
				pods, err := c.Client.CoreV1().Pods(harness.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=scheduler"})
				if err != nil {
					return err
				}
				if len(pods.Items) != 1 {
					return fmt.Errorf("want one scheduler pod, got %d", len(pods.Items))
				}
				pod = pods.Items[0]
				return nil
			})
			return pod
		}
		expect.Must(t, c.InstallPoolCRD(t.Context())) // berth-sandbox up does, and Helm must take the CRD over.
		c.Install(t, "")
		c.Create(t, poolFor("search"))
		before := schedulerPod()

		// This stands for the CRD of an older release.
		const crd, columns = "crd/dedicatedpools.berth.dev", "jsonpath={.spec.versions[0].additionalPrinterColumns}"
		want := mustKubectl(t, c, "", "get", crd, "-o", columns)
		older := strings.Replace(mustKubectl(t, c, "", "get", crd, "-o", "json"), `"name": "Placement"`, `"name": "Older"`, 1)
		mustKubectl(t, c, older, "apply", "--server-side", "--field-manager=helm", "--force-conflicts", "-f", "-")
		if mustKubectl(t, c, "", "get", crd, "-o", columns) == want {
			t.Fatal("the CRD was not changed")
		}

		// By resources alone the emptier master would win.
		c.Create(t, workerNode("worker", "200m", nil))
		c.Install(t, "scheduler: {pluginArgs: {PodCIDR: {reserved: 2}}}")
		if after := schedulerPod(); after.Name == before.Name || after.Spec.NodeName != "worker" {
			t.Errorf("after a change of args, %s is on %s; want a new pod, on the worker", after.Name, after.Spec.NodeName)
		}
		if got := mustKubectl(t, c, "", "get", crd, "-o", columns); got != want {
			t.Errorf("the upgrade left the CRD's columns at %s, want %s", got, want)
		}

		_, err := c.Helm(t, "", "uninstall", "berth")
		expect.Must(t, err)
		mustKubectl(t, c, "", "get", "dedicatedpool", "search")
		c.Install(t, "")
		mustKubectl(t, c, "", "get", "dedicatedpool", "search")
	})
}
