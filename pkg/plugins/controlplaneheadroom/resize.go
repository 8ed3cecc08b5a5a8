package controlplaneheadroom

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/component-base/metrics"
)

const (
	// refusalLife is how long a pod stays off control-plane nodes after its cap is refused. A quota may free up.
	refusalLife = time.Minute
	// dryRunTimeout bounds the wait of a scheduling cycle.
	dryRunTimeout = 2 * time.Second
)

var caps = metrics.NewCounterVec(&metrics.CounterOpts{
	Name: "berth_memory_caps_total",
	Help: "Memory caps that were applied, grown, or refused by the API server.",
}, []string{"profile", "result"})

const (
	capApplied = "applied"
	capGrown   = "grown"
	capRefused = "refused"
)

var (
	errCapDropped = errors.New("the API server did not keep the limit")
	errResized    = errors.New("the pod was resized while it was being scheduled")
)

// resize writes the wanted pod's annotations and then its limits, so that no cap is ever in force without its record.
// With no version, any will do in which the pod has the same memory.
func (pl *controlPlaneHeadroom) resize(ctx context.Context, pod, wanted *v1.Pod, version string) error {
	stored, err := pl.annotate(ctx, wanted, version)
	switch {
	case err != nil:
		return err
	case sameMemory(stored, wanted):
		return nil // An earlier try landed, and its answer was lost.
	case !sameMemory(stored, pod):
		return errResized
	}
	return pl.patchLimits(ctx, stored, wanted, metav1.PatchOptions{})
}

func sameMemory(a, b *v1.Pod) bool {
	for name, resources := range resourcesOfPod(a) {
		other := resourcesNamed(b, name)
		if memoryIn(resources.Limits) != memoryIn(other.Limits) || memoryIn(resources.Requests) != memoryIn(other.Requests) {
			return false
		}
	}
	return true
}

// annotate stores the pod's cap annotations, through the one subresource that a scheduler may patch.
func (pl *controlPlaneHeadroom) annotate(ctx context.Context, pod *v1.Pod, version string) (*v1.Pod, error) {
	change := corev1ac.Pod(pod.Name, pod.Namespace).WithUID(pod.UID).
		WithAnnotations(map[string]string{burstAnnotation: pod.Annotations[burstAnnotation], recordAnnotation: pod.Annotations[recordAnnotation]})
	if version != "" {
		change.WithResourceVersion(version)
	}
	patch, err := json.Marshal(change)
	if err != nil {
		return nil, err
	}
	return pl.handle.ClientSet().CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
}

// patchLimits sends a patch and not an update, which would drop the fields that a newer server has.
func (pl *controlPlaneHeadroom) patchLimits(ctx context.Context, stored, wanted *v1.Pod, options metav1.PatchOptions) error {
	resized := &v1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: stored.ResourceVersion}, Spec: *stored.Spec.DeepCopy()}
	for name, resources := range resourcesOfPod(resized) {
		if limit := limitOf(wanted, name); limit != memoryIn(resources.Limits) {
			setLimit(resources, limit, memoryIn(resourcesNamed(wanted, name).Requests))
		}
	}
	before, errBefore := json.Marshal(v1.Pod{Spec: stored.Spec})
	after, errAfter := json.Marshal(resized)
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, v1.Pod{})
	if err := errors.Join(errBefore, errAfter, err); err != nil {
		return err
	}
	stored, err = pl.handle.ClientSet().CoreV1().Pods(stored.Namespace).Patch(ctx, stored.Name, types.StrategicMergePatchType, patch, options, "resize")
	if err == nil && (!limitsMemory(stored) || sizeOf(stored).MemoryLimit > sizeOf(wanted).MemoryLimit) {
		return errCapDropped
	}
	return err
}

// tryCap asks whether the API server would accept the pod's cap, and changes nothing.
func (pl *controlPlaneHeadroom) tryCap(ctx context.Context, pod *v1.Pod) error {
	capped := pl.policy.capped(pod)
	if capped == nil {
		return errCapDropped
	}
	if pl.static != nil {
		return pl.static.AdmitResize(pod, capped)
	}
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	anyVersion := new(*pod)
	anyVersion.ResourceVersion = ""
	err := pl.patchLimits(ctx, anyVersion, capped, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		pl.noteRefusal(pod, err)
	}
	if err != nil && !isRefusal(err) {
		pl.keepOff(pod, err, reviewTimeout)
	}
	return err
}

func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || errors.Is(err, errCapDropped)
}

// noteRefusal acts on an error that says no to a waiting pod's cap, and ignores any other.
func (pl *controlPlaneHeadroom) noteRefusal(pod *v1.Pod, err error) {
	if isRefusal(err) {
		pl.reportRefusal(pod, "Kept off control-plane nodes until it has a memory limit", err)
		pl.keepOff(pod, err, refusalLife)
	}
}

func (pl *controlPlaneHeadroom) reportRefusal(pod *v1.Pod, outcome string, err error) {
	if apierrors.IsForbidden(err) {
		pl.resizeRight.recheck()
	}
	caps.WithLabelValues(pl.handle.ProfileName(), capRefused).Inc()
	pl.handle.EventRecorder().Eventf(pod, nil, v1.EventTypeWarning, "MemoryCapRefused", "Resizing", "%s, because the API server refused the resize: %.800v", outcome, err)
}

// keepOff has Filter refuse the pod for a while, so that it can go elsewhere or preempt there.
func (pl *controlPlaneHeadroom) keepOff(pod *v1.Pod, cause error, duration time.Duration) {
	pl.refusedCaps.Set(pod, cause)
	time.AfterFunc(duration, func() {
		pl.refusedCaps.Delete(pod)
		pl.requeuer.WakeRefused("the pod's cap may be tried again", func(other *v1.Pod) bool { return other.UID == pod.UID })
	})
}
