package controlplaneheadroom

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"berth.dev/berth/internal/kube"
	"berth.dev/berth/internal/plugin"
)

// maxGrowth is how many times its first value a cap may become.
const maxGrowth = 4

var errNoRoom = errors.New("the node has no free headroom for a larger memory cap")

func mayBeCapped(pod *v1.Pod) bool { return metav1.HasAnnotation(pod.ObjectMeta, burstAnnotation) }

// syncCaps takes one step. Its write brings the pod back for the next.
func (pl *controlPlaneHeadroom) syncCaps(ctx context.Context, pod *v1.Pod) error {
	pod = kube.ClampPod(pod)
	record := pl.policy.recordOf(pod)
	if announced, err := pl.announce(ctx, pod, record); announced || err != nil {
		return err
	}
	killed := killedAtCap(pod, record)
	if len(killed) == 0 || pod.DeletionTimestamp != nil {
		return nil
	}
	node, err := pl.nodes.Get(pod.Spec.NodeName)
	if err != nil {
		return err
	}
	grown, withdraw := pl.promiseGrowth(ctx, pod, node, record, killed)
	if grown == nil {
		return errNoRoom
	}
	// After any other error the resize may have landed, so the room stays promised.
	if err = pl.resize(ctx, pod, grown, pod.ResourceVersion); isRefusal(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		withdraw()
	}
	if isRefusal(err) {
		pl.reportRefusal(pod, "The memory cap can't grow", err)
	}
	return err
}

// runsOf returns how many of a container's runs have ended, and how the last one did.
func runsOf(status v1.ContainerStatus) (int32, *v1.ContainerStateTerminated) {
	switch {
	case status.State.Terminated != nil:
		return status.RestartCount + 1, status.State.Terminated
	case status.State.Running != nil:
		return status.RestartCount, status.LastTerminationState.Terminated
	default:
		return status.RestartCount + 1, status.LastTerminationState.Terminated
	}
}

func statusesOf(pod *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// capOver names the limit that holds a container.
func capOver(pod *v1.Pod, container string) string {
	if limitOf(pod, container) == 0 {
		return wholePod
	}
	return container
}

// killedAtCap names the caps that may still grow, and at which a container that will run again has been killed.
func killedAtCap(pod *v1.Pod, record capRecord) (names []string) {
	statuses := statusesOf(pod)
	for container := range containersOf(pod) {
		status, _ := podutil.GetContainerStatus(statuses, container.Name)
		runs, end := runsOf(status)
		if end == nil || end.Reason != "OOMKilled" || !podutil.ContainerShouldRestart(*container, pod.Spec, end.ExitCode) {
			continue
		}
		name := capOver(pod, container.Name)
		limit, history := limitOf(pod, name), record.Caps[name]
		answered := runs <= record.Runs[container.Name] && history.Next <= limit
		// Until the kubelet has carried a resize out, the container dies at the cap before.
		lagging := name != wholePod && status.Resources != nil && memoryIn(status.Resources.Limits) < limit
		if limit < maxGrowth*history.First && !answered && !lagging && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// grown returns a copy of the pod with the named caps doubled, as far as a charge of at most budget allows. It returns
// nil if none can grow.
func (p *policy) grown(pod *v1.Pod, record capRecord, names []string, budget int64) *v1.Pod {
	grown, grew := pod.DeepCopy(), false
	for _, name := range names {
		history, limits := record.Caps[name], &resourcesNamed(grown, name).Limits
		limit := memoryIn(*limits)
		history.Next = min(2*limit, maxGrowth*history.First)
		setMemory(limits, memoryQuantity(history.Next))
		if excess := sizeOf(grown).MemoryLimit - budget; excess > 0 {
			history.Next = max((history.Next-excess)/mebibyte*mebibyte, limit)
			setMemory(limits, memoryQuantity(history.Next))
		}
		if history.Next == limit {
			continue
		}
		record.Caps[name], grew = history, true
		for _, status := range statusesOf(pod) {
			if capOver(pod, status.Name) == name {
				record.Runs[status.Name], _ = runsOf(status)
			}
		}
	}
	if !grew {
		return nil
	}
	// The burst follows with the event, once the resize is known to have landed.
	record.write(grown, recordedBurst(pod))
	return grown
}

// promiseGrowth sets room aside for the pod's larger caps, and returns the pod with them, or nil.
func (pl *controlPlaneHeadroom) promiseGrowth(ctx context.Context, pod *v1.Pod, node *v1.Node, record capRecord, names []string) (grown *v1.Pod, withdraw func()) {
	// A pod whose first binding failed may have taken its cap to a worker.
	if !pl.policy.controlPlane.Has(node) {
		return pl.policy.grown(pod, record, names, memoryIn(node.Status.Allocatable)), func() {}
	}
	samples := pl.usage.Latest(ctx)
	pl.ledger.deciding.Lock()
	defer pl.ledger.deciding.Unlock()
	promised := pl.ledger.on(node.Name)
	pods, _ := pl.pods.List(labels.Everything()) // A lister's List can't fail.
	info := framework.NewNodeInfo(slices.DeleteFunc(pods, func(other *v1.Pod) bool {
		return plugin.NodeOf(other) != node.Name && promised[other.UID] == 0
	})...)
	info.SetNode(node)
	account, charge := pl.accountOf(info, info, samples), max(sizeOf(pod).MemoryLimit, promised[pod.UID])
	if len(pressures(node)) > 0 {
		return nil, nil
	}
	if grown = pl.policy.grown(pod, record, names, charge+account.left().Memory); grown == nil {
		return nil, nil
	}
	pl.ledger.promise(node.Name, pod.UID, max(sizeOf(grown).MemoryLimit, charge))
	pl.ledger.growths.Add(1)
	return grown, func() {
		pl.ledger.promise(node.Name, pod.UID, promised[pod.UID])
		pl.requeuer.WakeRefused("a cap did not grow", nil)
	}
}
