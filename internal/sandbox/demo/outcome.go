package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/sandbox/kubelet"
)

// State is a pod's status, as kubectl shows it.
type State string

// The states that a pod comes to rest in.
const (
	Running  State = "Running"
	Creating State = "ContainerCreating"
	Pending  State = "Pending"
)

// Fate is where one pod came to rest.
type Fate struct {
	// Workload is the pod's Deployment, or the pod itself, with its namespace unless that is the default.
	Workload string
	State    State
	Node     string
	// Why is the scheduler's or the kubelet's message for a pod that is not running.
	Why string
}

func await(ctx context.Context, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	})
	if err != nil && last != nil {
		return fmt.Errorf("%w: %w", err, last)
	}
	return err
}

// awaitFates returns once every pod runs or has been told why it can't, and two readings agree.
func awaitFates(ctx context.Context, client kubernetes.Interface) (fates []Fate, err error) {
	err = await(ctx, func(ctx context.Context) (err error) {
		before := fates
		if fates, err = readFates(ctx, client); err == nil && !slices.Equal(before, fates) {
			return errors.New("pods are still moving")
		}
		return err
	})
	return fates, err
}

func readFates(ctx context.Context, client kubernetes.Interface) ([]Fate, error) {
	deployments, err := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	events, err := client.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + kubelet.ReasonNoSandbox})
	if err != nil {
		return nil, err
	}
	var fates []Fate
	replicas := map[string]int32{}
	for _, pod := range pods.Items {
		fate, ok := fateOf(&pod, events.Items)
		if !ok {
			return nil, fmt.Errorf("pod %s has not come to rest", pod.Name)
		}
		fate.Workload = workloadOf(&pod, deployments.Items)
		replicas[fate.Workload]++
		fates = append(fates, fate)
	}
	for _, deployment := range deployments.Items {
		if got := replicas[shortName(&deployment)]; got != *deployment.Spec.Replicas {
			return nil, fmt.Errorf("deployment %s has %d of its %d pods", deployment.Name, got, *deployment.Spec.Replicas)
		}
	}
	return fates, nil
}

func fateOf(pod *corev1.Pod, noSandbox []corev1.Event) (_ Fate, atRest bool) {
	if pod.Status.Phase == corev1.PodRunning {
		return Fate{State: Running, Node: pod.Spec.NodeName}, true
	}
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable {
		return Fate{State: Pending, Why: scheduled.Message}, true
	}
	for _, event := range noSandbox {
		if event.InvolvedObject.UID == pod.UID {
			return Fate{State: Creating, Node: pod.Spec.NodeName, Why: event.Message}, true
		}
	}
	return Fate{}, false
}

func workloadOf(pod *corev1.Pod, deployments []appsv1.Deployment) string {
	for _, deployment := range deployments {
		selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
		if err == nil && deployment.Namespace == pod.Namespace && selector.Matches(labels.Set(pod.Labels)) {
			return shortName(&deployment)
		}
	}
	return shortName(pod)
}

func shortName(object metav1.Object) string {
	if object.GetNamespace() == metav1.NamespaceDefault {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}
