package controlplaneheadroom

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"berth.dev/berth/internal/plugin"
	"berth.dev/berth/internal/text"
)

const (
	capKey fwk.StateKey = "Reserve" + Name
	// refusalLife is how long a pod stays off control-plane nodes after its cap is refused. A quota may free up.
	refusalLife = time.Minute
)

var caps = metrics.NewCounterVec(&metrics.CounterOpts{
	Name: "berth_memory_caps_total",
	Help: "Guests that needed a memory cap, by whether it was applied, refused by the API server, or skipped for want of the right to resize.",
}, []string{"profile", "result"})

const (
	capApplied = "applied"
	capRefused = "refused"
	capSkipped = "skipped"
)

// pendingCap says that the pod needs a cap on the node that it was given.
type pendingCap struct {
	burst int64
	// skipped is set if Berth lacks the right to resize.
	skipped bool
	// limit is the cap, once it is in place.
	limit int64
}

func (c *pendingCap) Clone() fwk.StateData { return new(*c) }

// Reserve decides on the cap while the cycle's snapshot still holds.
func (pl *controlPlaneHeadroom) Reserve(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, nodeName string) *fwk.Status {
	s, err := plugin.ReadState[*state](cycleState, stateKey)
	if err != nil {
		return nil // The rule skipped the pod.
	}
	info, err := pl.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if pl.isWorker(info) || !s.terms().needsCap {
		return nil
	}
	cycleState.Write(capKey, &pendingCap{burst: pl.policy.burst(info.Node()), skipped: !s.terms().mayResize})
	plugin.MarkWritesBeforeBind(cycleState)
	return nil
}

// Unreserve leaves a cap in place, because a limit can't be removed. The annotation keeps the pod's charge as it was.
func (*controlPlaneHeadroom) Unreserve(context.Context, fwk.CycleState, *v1.Pod, string) {}

func (*controlPlaneHeadroom) PreBindPreFlight(_ context.Context, cycleState fwk.CycleState, _ *v1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	if pending, err := plugin.ReadState[*pendingCap](cycleState, capKey); err != nil || pending.skipped {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	return nil, nil
}

// PreBind caps the pod, and lets it be bound only once the API server shows the limit.
func (pl *controlPlaneHeadroom) PreBind(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, _ string) *fwk.Status {
	pending, err := plugin.ReadState[*pendingCap](cycleState, capKey)
	if err != nil || pending.skipped {
		return nil
	}
	stored, err := pl.applyCap(ctx, pod, pending.burst)
	if err != nil {
		if apierrors.IsForbidden(err) {
			pl.resizeRight.recheck()
		}
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errCapDropped) {
			pl.noteRefusal(pod, err)
		}
		return fwk.AsStatus(fmt.Errorf("capping the pod's memory: %w", err))
	}
	pending.limit = pl.policy.sizeOf(stored).MemoryLimit
	caps.WithLabelValues(pl.handle.ProfileName(), capApplied).Inc()
	return nil
}

var errCapDropped = errors.New("the API server did not keep the limit")

// applyCap writes the annotation first. So whenever the scheduler stops, or the binding fails, the pod is either
// uncapped or capped with its charge unchanged. Each write is for one version of the pod.
func (pl *controlPlaneHeadroom) applyCap(ctx context.Context, pod *v1.Pod, burst int64) (*v1.Pod, error) {
	capped := pl.policy.capped(pod, burst)
	if capped == nil {
		return nil, errors.New("its limits and requests leave no room for one")
	}
	pods := pl.handle.ClientSet().CoreV1().Pods(pod.Namespace)
	annotate, err := json.Marshal(corev1ac.Pod(pod.Name, pod.Namespace).WithUID(pod.UID).
		WithAnnotations(map[string]string{burstAnnotation: capped.Annotations[burstAnnotation]}))
	if err != nil {
		return nil, err
	}
	stored, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, annotate, metav1.PatchOptions{}, "status")
	if err != nil {
		return nil, err
	}
	// A resize whose answer was lost may have landed since this cycle read the pod.
	if pl.policy.charge(pl.policy.sizeOf(stored), burst) != pl.policy.charge(pl.policy.sizeOf(pod), burst) {
		return nil, errors.New("the pod was resized while it was being scheduled")
	}
	if !pl.policy.needsCap(stored) {
		return stored, nil
	}
	resize, err := resizePatch(stored, pl.policy.capped(stored, burst))
	if err != nil {
		return nil, err
	}
	stored, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, resize, metav1.PatchOptions{}, "resize")
	if err == nil && pl.policy.needsCap(stored) {
		return nil, errCapDropped
	}
	return stored, err
}

// resizePatch is a patch and not an update, which would drop the fields that a newer server has.
func resizePatch(stored, capped *v1.Pod) ([]byte, error) {
	if capped == nil {
		return nil, errors.New("the pod was resized while it was being scheduled")
	}
	before, errBefore := json.Marshal(v1.Pod{Spec: stored.Spec})
	after, errAfter := json.Marshal(v1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: stored.ResourceVersion}, Spec: capped.Spec})
	if err := errors.Join(errBefore, errAfter); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, v1.Pod{})
}

// noteRefusal has Filter refuse the pod for a while, so that it can go elsewhere or preempt there.
func (pl *controlPlaneHeadroom) noteRefusal(pod *v1.Pod, err error) {
	caps.WithLabelValues(pl.handle.ProfileName(), capRefused).Inc()
	pl.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, "MemoryCapRefused", "Binding",
		"Kept off control-plane nodes until it has a memory limit, because the API server refused one: %.800v", err)
	pl.refusedCaps.Set(pod, struct{}{})
	time.AfterFunc(refusalLife, func() {
		pl.refusedCaps.Delete(pod)
		pl.requeuer.WakeRefused("the pod's cap may be tried again", func(other *v1.Pod) bool { return other.UID == pod.UID })
	})
}

// reportCap tells the owner of a bound pod what became of its cap.
func (pl *controlPlaneHeadroom) reportCap(ctx context.Context, cycleState fwk.CycleState, pod *v1.Pod, nodeName string) {
	switch pending, err := plugin.ReadState[*pendingCap](cycleState, capKey); {
	case err != nil:
	case pending.skipped:
		caps.WithLabelValues(pl.handle.ProfileName(), capSkipped).Inc()
		klog.FromContext(ctx).V(2).Info("Placed a guest with no memory cap, for want of the right to patch pods/resize", "pod", klog.KObj(pod), "node", nodeName)
	default:
		pl.notices.Send(pl.handle.EventRecorder(), pod, "MemoryCapped", fmt.Sprintf(
			"Memory is capped at %s on control-plane node %s. To avoid the cap, set a memory limit, or label the pod %s=%s",
			text.Room(v1.ResourceMemory, pending.limit), nodeName, controlPlaneLabel, never))
	}
}
