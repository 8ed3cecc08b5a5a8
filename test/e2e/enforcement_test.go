package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"berth.dev/berth/internal/admission"
	"berth.dev/berth/internal/kubectl"
	"berth.dev/berth/pkg/apis/v1alpha1"
	"berth.dev/berth/test/e2e/harness"
	"berth.dev/berth/test/expect"
)

const (
	enforcedPool = "search"
	// The exempt namespaces and the control-plane labels differ from the defaults, so that the controller, the
	// chart and kubectl berth policies are seen to agree.
	enforcementValues = withoutOwnPods + `
scheduler: {pluginArgs: {ControlPlaneHeadroom: {nodeLabels: [example.com/master]}}}
controller:
  exemptNamespaces: [kube-system, monitoring]
`
	allControllerRights = "  manageTaints: true\n  managePolicies: true\n"
)

var enforcedTaint = corev1.Taint{Key: "dedicated", Value: enforcedPool, Effect: corev1.TaintEffectNoSchedule}

// TestEnforcement follows one installation from the chart's default rights to its removal.
func TestEnforcement(t *testing.T) {
	harness.OnEachServer(t, func(t *testing.T, c *harness.Cluster) {
		pool := poolFor(enforcedPool)
		pool.Spec.Enforcement = v1alpha1.EnforcementDeny
		c.Install(t, enforcementValues)
		c.Create(t, pool, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: enforcedPool}})
		c.StartStockScheduler(t)

		controller := startController(t, c)
		checkPoliciesByHand(t, c)
		stopController(t, controller)

		c.Install(t, enforcementValues+allControllerRights)
		controller = startController(t, c)
		if c.Server == harness.Sandbox {
			awaitEnforced(t, c, "True AtAdmission")
		} else {
			awaitEnforced(t, c, "True WindowRemains", "a window remains", "members on other schedulers need the toleration")
		}
		checkRegistrationRace(t, c)
		checkWhoGetsIn(t, c)
		checkUninstall(t, c, controller)
	})
}

func startController(t *testing.T, c *harness.Cluster, flags ...string) *harness.Process {
	t.Helper()
	address := "127.0.0.1:" + harness.FreePort(t)
	controller := c.Run(t, "berth-controller", append([]string{"--health-probe-bind-address=" + address, "--metrics-bind-address=0"}, flags...)...)
	for _, path := range []string{"/healthz", "/readyz"} {
		expect.Eventually(t, func() error {
			response, err := http.Get("http://" + address + path)
			if err != nil {
				return err
			}
			if response.StatusCode != http.StatusOK {
				err = fmt.Errorf("%s: %s", path, response.Status)
			}
			return errors.Join(err, response.Body.Close())
		})
	}
	return controller
}

func stopController(t *testing.T, controller *harness.Process) {
	t.Helper()
	if code := controller.Stop(t); code != 0 {
		t.Errorf("berth-controller exited with code %d", code)
	}
	if controller.Logged("is forbidden") == nil {
		t.Error("a request of berth-controller's was refused")
	}
}

// awaitEnforced waits for the condition's status and reason, and for its message to have the texts.
func awaitEnforced(t *testing.T, c *harness.Cluster, want string, texts ...string) {
	t.Helper()
	expect.Eventually(t, func() error {
		got := mustKubectl(t, c, "", "get", "dedicatedpool", enforcedPool, "-o",
			`jsonpath={range .status.conditions[?(@.type=="Enforced")]}{.status} {.reason}: {.message}{end}`)
		if !strings.HasPrefix(got, want) || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) }) {
			return fmt.Errorf("the condition is %q, want %s with %q", got, want, texts)
		}
		return nil
	})
}

func checkPoliciesByHand(t *testing.T, c *harness.Cluster) {
	awaitEnforced(t, c, "False MissingRights", "Not installed", "create validatingadmissionpolicies", "controller.managePolicies")

	var printed bytes.Buffer
	streams := genericiooptions.IOStreams{Out: &printed, ErrOut: t.Output()}
	if code := kubectl.Run(t.Context(), []string{"policies", "--kubeconfig", c.Kubeconfig}, streams); code != 0 {
		t.Fatalf("kubectl berth policies exited with %d", code)
	}
	mustKubectl(t, c, printed.String(), "apply", "--server-side", "-f", "-")
	if c.Server == harness.Sandbox {
		awaitEnforced(t, c, "True AtAdmission")
		return
	}
	// With no mutating policy, only the controller can taint a node.
	awaitEnforced(t, c, "False MissingRights: berth-controller may not patch nodes. To let it keep taints, set the chart's controller.manageTaints=true.")
}

func checkWhoGetsIn(t *testing.T, c *harness.Cluster) {
	toleration := []corev1.Toleration{{Key: enforcedTaint.Key, Value: enforcedTaint.Value}}
	member, copier, pinner := stockPod(enforcedPool, "member"), stockPod("default", "copier"), stockPod("default", "pinner")
	member.Spec.NodeSelector = map[string]string{corev1.LabelHostname: fleetNode(0)}
	if c.Server == harness.Released {
		member.Spec.Tolerations = toleration
	}
	c.Create(t, member)
	wantPodOn(t, c, member, fleetNode(0))

	copier.Spec.Tolerations, pinner.Spec.NodeName = toleration, fleetNode(fleetSize-1)
	for _, pod := range []*corev1.Pod{copier, pinner} {
		expect.Eventually(t, func() error {
			_, err := c.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil || !strings.Contains(err.Error(), `dedicated pool "search"`) {
				return fmt.Errorf("pod %s is not denied: %w", pod.Name, err)
			}
			return nil
		})
	}
	exempt := pinner.DeepCopy()
	exempt.Namespace = "monitoring"
	c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: exempt.Namespace}}, exempt)

	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "agent"}}, Spec: stockPod("", "").Spec}
	template.Spec.NodeSelector, template.Spec.Tolerations = member.Spec.NodeSelector, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	c.Create(t, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agent"},
		Spec:       appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	})
	expect.Eventually(t, func() error {
		if got := mustKubectl(t, c, "", "get", "pods", "-l", "app=agent", "-o", "jsonpath={.items[*].spec.nodeName}"); got != fleetNode(0) {
			return fmt.Errorf("the DaemonSet's pod is on %q", got)
		}
		return nil
	})
}

// checkUninstall takes the steps of docs/enforcement.md.
func checkUninstall(t *testing.T, c *harness.Cluster, controller *harness.Process) {
	mustKubectl(t, c, "", "patch", "dedicatedpool", enforcedPool, "--type=merge", "-p", `{"spec":{"enforcement":"None"}}`)
	mustKubectl(t, c, "", "wait", "dedicatedpools", "--all", "--timeout=2m", `--for=jsonpath={.status.conditions[?(@.type=="Enforced")].reason}=NotRequested`)
	stopController(t, controller)
	nodes, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	expect.Must(t, err)
	for _, node := range nodes.Items {
		if hasEnforcedTaint(&node) || node.Annotations[admission.RecordAnnotation] != "" {
			t.Fatalf("node %s is left with %v and %v", node.Name, node.Spec.Taints, node.Annotations)
		}
	}

	_, err = c.Helm(t, "", "uninstall", "berth")
	expect.Must(t, err)
	kinds := "validatingadmissionpolicies,validatingadmissionpolicybindings"
	if c.Server == harness.Sandbox {
		kinds += ",mutatingadmissionpolicies,mutatingadmissionpolicybindings"
	}
	expect.Eventually(t, func() error {
		if left := mustKubectl(t, c, "", "get", kinds, "-o", "name"); left != "" {
			return fmt.Errorf("left behind:\n%s", left)
		}
		return nil
	})
}
