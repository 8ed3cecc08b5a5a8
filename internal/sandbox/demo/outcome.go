package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/sandbox/kubelet"
)

// State is a pod's status, as kubectl shows it.
type State string

// The states that a pod settles in.
const (
	Running  State = "Running"
	Creating State = "ContainerCreating"
	Pending  State = "Pending"
)

// wasDown is the Why of a pod that runs, but whose workload had no Ready pod for a time.
const wasDown = "but it was DOWN on the way"

// Outcome is where one pod ended up.
type Outcome struct {
	// Workload is the pod's Deployment, or the pod itself, with its namespace unless that is the default.
	Workload string
	State    State
	Node     string
	// Why is the scheduler's or the kubelet's message for a pod that is not running.
	Why string
}

// awaitOutcomes returns once every pod runs or has been told why it can't, and two readings agree.
func awaitOutcomes(ctx context.Context, client kubernetes.Interface) (outcomes []Outcome, err error) {
	err = kube.Await(ctx, time.Minute, func(ctx context.Context) (err error) {
		before := outcomes
		outcomes, err = readOutcomes(ctx, client)
		if err == nil && !slices.Equal(before, outcomes) {
			return errors.New("pods are still moving")
		}
		return err
	})
	return outcomes, err
}

func readOutcomes(ctx context.Context, client kubernetes.Interface) ([]Outcome, error) {
	deployments, deploymentsErr := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	pods, podsErr := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	events, eventsErr := client.CoreV1().Events(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "reason=" + kubelet.ReasonNoSandbox})
	if err := cmp.Or(deploymentsErr, podsErr, eventsErr); err != nil {
		return nil, err
	}
	var outcomes []Outcome
	replicas := map[string]int32{}
	for _, pod := range pods.Items {
		outcome, ok := outcomeOf(&pod, events.Items)
		if !ok {
			return nil, fmt.Errorf("pod %s has not settled", pod.Name)
		}
		outcome.Workload = workloadOf(&pod, deployments.Items)
		replicas[outcome.Workload]++
		outcomes = append(outcomes, outcome)
	}
	for _, deployment := range deployments.Items {
		if got := replicas[shortName(&deployment)]; got != *deployment.Spec.Replicas {
			return nil, fmt.Errorf("deployment %s has %d of its %d pods", deployment.Name, got, *deployment.Spec.Replicas)
		}
	}
	return outcomes, nil
}

func outcomeOf(pod *corev1.Pod, noSandbox []corev1.Event) (_ Outcome, settled bool) {
	if pod.DeletionTimestamp != nil || (pod.Spec.NodeName == "" && pod.Status.NominatedNodeName != "") {
		return Outcome{}, false
	}
	if pod.Status.Phase == corev1.PodRunning {
		return Outcome{State: Running, Node: pod.Spec.NodeName}, true
	}
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable {
		return Outcome{State: Pending, Why: scheduled.Message}, true
	}
	for _, event := range noSandbox {
		if event.InvolvedObject.UID == pod.UID {
			return Outcome{State: Creating, Node: pod.Spec.NodeName, Why: event.Message}, true
		}
	}
	return Outcome{}, false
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
