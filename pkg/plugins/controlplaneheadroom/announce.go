package controlplaneheadroom

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
)

// announce sends the event for the caps that are in force and have had none, and then records that they have. It reports
// whether there were any.
func (pl *controlPlaneHeadroom) announce(ctx context.Context, pod *v1.Pod, record capRecord) (bool, error) {
	var changes []string
	first := false
	before, total := pod.DeepCopy(), int64(0)
	for name, resources := range resourcesOfPod(before) {
		history, limit := record.Caps[name], memoryIn(resources.Limits)
		total += limit
		if history.Next == 0 || history.Next != limit {
			continue
		}
		record.Caps[name] = capHistory{First: history.First, Announced: limit}
		if history.Announced == 0 {
			first = true
			continue
		}
		setMemory(&resources.Limits, memoryQuantity(history.Announced))
		changes = append(changes, describeGrowth(name, history))
	}
	if !first && len(changes) == 0 {
		return false, nil
	}
	limit, announced := sizeOf(pod).MemoryLimit, pod.DeepCopy()
	record.write(announced, recordedBurst(pod)+limit-sizeOf(before).MemoryLimit)

	reason, result, note := "MemoryCapGrown", capGrown, strings.Join(changes, ". ")
	if first {
		reason, result = "MemoryCapped", capApplied
		note = fmt.Sprintf("Memory is capped at %s for a control-plane node. To avoid the cap, set a memory limit, or label the pod %s=%s",
			new(memoryQuantity(limit)), controlPlaneLabel, never)
	}
	// The name makes a second try, by this scheduler or the next, a duplicate.
	switch err := pl.createEvent(ctx, pod, fmt.Sprintf("memory-cap.%s.%d", pod.UID, total), reason, note); {
	case err == nil:
		caps.WithLabelValues(pl.handle.ProfileName(), result).Inc()
	case isRefusal(err):
		// A cap must be able to grow where events can't be made.
		klog.FromContext(ctx).Error(err, "The API server refused an event", "pod", klog.KObj(pod), "note", note)
	case !apierrors.IsAlreadyExists(err):
		return true, err
	}
	_, err := pl.annotate(ctx, announced, pod.ResourceVersion)
	return true, err
}

func describeGrowth(name string, history capHistory) string {
	whose := "Container " + name + " was killed at its"
	if name == wholePod {
		whose = "A container was killed at the pod's"
	}
	return fmt.Sprintf("%s memory cap of %s, which is now %s", whose, new(memoryQuantity(history.Announced)), new(memoryQuantity(history.Next)))
}

// createEvent bypasses the recorder, which drops what it has not sent when the scheduler stops.
func (pl *controlPlaneHeadroom) createEvent(ctx context.Context, pod *v1.Pod, name, reason, note string) error {
	_, err := pl.handle.ClientSet().EventsV1().Events(pod.Namespace).Create(ctx, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: name}, EventTime: metav1.NowMicro(),
		Regarding:           v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		ReportingController: pl.handle.ProfileName(), ReportingInstance: pl.handle.ProfileName(),
		Type: v1.EventTypeNormal, Action: "Resizing", Reason: reason, Note: fmt.Sprintf("%.1000s", note),
	}, metav1.CreateOptions{})
	return err
}
