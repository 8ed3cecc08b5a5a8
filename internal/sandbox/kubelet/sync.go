package kubelet

import (
	"context"
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"berth.dev/berth/internal/kube"
)

// jobRunTime is how long a Job's pod runs, give or take the second that timestamps round off.
const jobRunTime = 3 * time.Second

// syncNode registers a node that has just been created. After that its labels and status are the user's.
func (k *kubelet) syncNode(ctx context.Context, name key) error {
	node, err := k.nodes.Get(name.Name)
	if err != nil {
		return err
	}
	want := kube.CompleteNode(node)
	switch {
	case len(want.Spec.Taints) == len(node.Spec.Taints):
	case !equality.Semantic.DeepEqual(want.Status, node.Status):
		want.Labels, want.Spec = node.Labels, node.Spec
		_, err = k.client.Nodes().UpdateStatus(ctx, want, metav1.UpdateOptions{})
	default:
		_, err = k.client.Nodes().Update(ctx, want, metav1.UpdateOptions{})
	}
	return err
}

func (k *kubelet) syncPod(ctx context.Context, name key) error {
	pod, err := k.pods.Pods(name.Namespace).Get(name.Name)
	switch {
	case err != nil:
		return err
	case pod.DeletionTimestamp != nil:
		return k.finishDeletion(ctx, pod)
	case pod.Status.Phase == corev1.PodPending:
		return k.startPod(ctx, pod)
	case pod.Status.Phase == corev1.PodRunning && pod.Status.ObservedGeneration > 0 && pod.Status.ObservedGeneration < pod.Generation:
		// Its spec has changed, and any resize is carried out at once.
		pod = pod.DeepCopy()
		setResources(pod)
		return k.report(ctx, pod)
	case pod.Status.Phase == corev1.PodRunning && belongsToJob(pod) && pod.Status.StartTime != nil:
		if left := jobRunTime - time.Since(pod.Status.StartTime.Time); left > 0 {
			k.queue.AddAfter(name, left)
			return nil
		}
		return k.report(ctx, withState(pod, corev1.PodSucceeded, exited(0, "Completed")))
	}
	return nil
}

func (k *kubelet) startPod(ctx context.Context, pod *corev1.Pod) error {
	node, err := k.nodes.Get(pod.Spec.NodeName)
	if err != nil {
		return err
	}
	var addresses []netip.Addr
	stale := false
	if !pod.Spec.HostNetwork {
		k.withBook(pod, func(book *addressBook) {
			// If the pod has just gone, its release has been and an address would leak.
			if current, _ := k.pods.Pods(pod.Namespace).Get(pod.Name); current != pod {
				stale = true
				return
			}
			addresses, err = book.allocate(pod.UID, node)
			if err != nil {
				book.waiting.Insert(cache.MetaObjectToName(pod))
			}
		})
	}
	switch {
	case stale:
		return nil
	case err == nil:
		return k.report(ctx, running(pod, node, addresses))
	case len(pod.Status.ContainerStatuses) == 0:
		// The event follows when this update comes back.
		return k.report(ctx, withState(pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}))
	}
	k.recorder.Eventf(pod, corev1.EventTypeWarning, ReasonNoSandbox, "Failed to create pod sandbox: %v", err)
	return nil
}

func (k *kubelet) finishDeletion(ctx context.Context, pod *corev1.Pod) error {
	// Whoever holds a finalizer, such as the Job controller, waits to see the pod end.
	if len(pod.Finalizers) > 0 && !podutil.IsPodTerminal(pod) {
		const bySIGTERM = 128 + 15
		return k.report(ctx, withState(pod, corev1.PodFailed, exited(bySIGTERM, "Error")))
	}
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 && len(pod.Finalizers) > 0 {
		return nil
	}
	return k.client.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	})
}

func (k *kubelet) report(ctx context.Context, pod *corev1.Pod) error {
	_, err := k.client.Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func belongsToJob(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.APIVersion == "batch/v1" && owner.Kind == "Job"
}

// ReasonNoSandbox is the reason of the event for a pod that could not be given an address.
const ReasonNoSandbox = "FailedCreatePodSandBox"

func running(pod *corev1.Pod, node *corev1.Node, addresses []netip.Addr) *corev1.Pod {
	pod = withState(pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
	status := &pod.Status
	status.PodIP, status.PodIPs, status.HostIP, status.HostIPs = "", nil, "", nil
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && address.Type == corev1.NodeInternalIP {
			status.HostIP, status.HostIPs = ip.String(), []corev1.HostIP{{IP: ip.String()}}
			if pod.Spec.HostNetwork {
				addresses = []netip.Addr{ip}
			}
			break
		}
	}
	for _, address := range addresses {
		status.PodIP = addresses[0].String()
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: address.String()})
	}
	setResources(pod)
	return pod
}

// setResources reports each container's resources. Without them, the API server takes the node for one that can't resize.
func setResources(pod *corev1.Pod) {
	pod.Status.ObservedGeneration = pod.Generation
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
			if i, found := podutil.GetIndexOfContainerStatus(statuses, container.Name); found {
				statuses[i].Resources = &corev1.ResourceRequirements{Requests: container.Resources.Requests, Limits: container.Resources.Limits}
				statuses[i].AllocatedResources = container.Resources.Requests
			}
		}
	}
}

func exited(code int32, reason string) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason, FinishedAt: metav1.Now()}}
}

// withState returns a copy of pod in the given phase, with all its containers in the given state.
func withState(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) *corev1.Pod {
	pod = pod.DeepCopy()
	status := &pod.Status
	status.Phase = phase
	if status.StartTime == nil {
		status.StartTime = new(metav1.Now())
	}
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, c := range pod.Spec.InitContainers {
		initState := state
		if phase != corev1.PodPending && !podutil.IsRestartableInitContainer(&c) {
			initState = exited(0, "Completed")
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, containerStatus(c, initState))
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, containerStatus(c, state))
	}
	setCondition(status, corev1.PodScheduled, true)
	setCondition(status, corev1.PodInitialized, phase != corev1.PodPending || len(pod.Spec.InitContainers) == 0)
	for _, condition := range []corev1.PodConditionType{corev1.PodReadyToStartContainers, corev1.ContainersReady, corev1.PodReady} {
		setCondition(status, condition, phase == corev1.PodRunning)
	}
	return pod
}

func containerStatus(c corev1.Container, state corev1.ContainerState) corev1.ContainerStatus {
	up := state.Running != nil
	return corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: state, Ready: up, Started: &up}
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	podutil.UpdatePodCondition(status, &condition)
}
