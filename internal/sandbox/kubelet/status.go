package kubelet

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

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
