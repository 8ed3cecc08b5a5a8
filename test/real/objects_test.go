//go:build linux

package real

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/test/expect"
	"berth.dev/berth/test/real/harness"
)

// tenant is a namespace whose pods are gone from the nodes before the next test starts.
type tenant struct {
	*harness.Cluster
	namespace string
}

func newTenant(t testing.TB, c *harness.Cluster) tenant {
	t.Helper()
	namespace, err := c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "tenant-"}}, metav1.CreateOptions{})
	expect.Must(t, err)
	tn := tenant{c, namespace.Name}
	t.Cleanup(func() { tn.remove(t) })
	expect.Eventually(t, func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(tn.namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return tn
}

// remove does not wait for the namespace's controller, which is slow, and stops while any API is unavailable.
func (tn tenant) remove(t testing.TB) {
	ctx, all := context.Background(), metav1.ListOptions{}
	pods := tn.Client.CoreV1().Pods(tn.namespace)
	if t.Failed() {
		events, err := tn.Client.CoreV1().Events(tn.namespace).List(ctx, all)
		expect.Must(t, err)
		for _, event := range events.Items {
			t.Logf("event for %s: %s: %s", event.InvolvedObject.Name, event.Reason, event.Message)
		}
	}
	expect.Eventually(t, func() error {
		if err := tn.Client.CoreV1().Namespaces().Delete(ctx, tn.namespace, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
		if err := pods.DeleteCollection(ctx, metav1.DeleteOptions{}, all); err != nil {
			return err
		}
		left, err := pods.List(ctx, all)
		if err == nil && len(left.Items) > 0 {
			return fmt.Errorf("%d pods are left in %s", len(left.Items), tn.namespace)
		}
		return err
	})
}

// app returns the template of a pod for Berth that has no memory limit.
// on may be nil, and args are the rig's.
func (tn tenant) app(name string, on *harness.Node, memory string, args ...string) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-", Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{
				Name: "main", Image: harness.RigImage, Args: args,
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse(memory),
				}},
			}},
		},
	}
	if !tn.OnlyScheduler {
		template.Spec.SchedulerName = "berth"
	}
	if on != nil {
		template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: on.Name}
	}
	return template
}

func (tn tenant) createPod(t testing.TB, template corev1.PodTemplateSpec) *corev1.Pod {
	t.Helper()
	pod, err := tn.Client.CoreV1().Pods(tn.namespace).Create(t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	expect.Must(t, err)
	return pod
}

func (tn tenant) deploy(t testing.TB, replicas int32, template corev1.PodTemplateSpec) {
	t.Helper()
	template.Spec.RestartPolicy = corev1.RestartPolicyAlways
	_, err := tn.Client.AppsV1().Deployments(tn.namespace).Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: template.Labels["app"]},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template},
	}, metav1.CreateOptions{})
	expect.Must(t, err)
}

func (tn tenant) deletePods(t testing.TB, app string) {
	t.Helper()
	expect.Must(t, tn.Client.CoreV1().Pods(tn.namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app=" + app}))
}

// pods returns an app's pods, and outlasts an API server that is slow to answer.
func (tn tenant) pods(t testing.TB, app string) []corev1.Pod {
	t.Helper()
	var list *corev1.PodList
	expect.Eventually(t, func() (err error) {
		list, err = tn.Client.CoreV1().Pods(tn.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		return err
	})
	return list.Items
}

// states counts pods by what stateOf says of them.
type states map[string]int

const notTried = "Not tried"

// stateOf returns such as "Running on worker", "Terminating on narrow" or "Refused: pod IP".
func stateOf(pod *corev1.Pod) string {
	switch _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); {
	case pod.DeletionTimestamp != nil:
		return "Terminating on " + pod.Spec.NodeName
	case pod.Spec.NodeName != "":
		return fmt.Sprintf("%s on %s", pod.Status.Phase, pod.Spec.NodeName)
	case scheduled == nil:
		return notTried
	default:
		for _, cause := range []string{"pod IP", "headroom", "dedicated pool"} {
			if strings.Contains(scheduled.Message, cause) {
				return "Refused: " + cause
			}
		}
		return "Refused: " + scheduled.Message
	}
}

// expect waits until an app's pods are in exactly these states, and returns them.
func (tn tenant) expect(t testing.TB, app string, want states) (pods []corev1.Pod) {
	t.Helper()
	expect.Eventually(t, func() error {
		pods = tn.pods(t, app)
		got := states{}
		for i := range pods {
			got[stateOf(&pods[i])]++
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the pods of %s are %v, want %v", app, got, want)
		}
		return nil
	})
	return pods
}

// verdict waits until the scheduler has tried an app's only pod, and returns its state.
func (tn tenant) verdict(t testing.TB, app string) (state string) {
	t.Helper()
	expect.Eventually(t, func() error {
		state = stateOf(&tn.pods(t, app)[0])
		if state == notTried {
			return fmt.Errorf("the scheduler has not tried %s", app)
		}
		return nil
	})
	return state
}

// addressFailures returns the events in which host-local had no address to give.
func (tn tenant) addressFailures(t testing.TB) []corev1.Event {
	t.Helper()
	var list *corev1.EventList
	expect.Eventually(t, func() (err error) {
		list, err = tn.Client.CoreV1().Events(tn.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=FailedCreatePodSandBox"})
		return err
	})
	return slices.DeleteFunc(list.Items, func(event corev1.Event) bool { return !strings.Contains(event.Message, "no IP addresses available") })
}
