package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/metrics"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"berth.dev/berth/internal/plugin"
)

const (
	// maxConflicts is how often a binding is sent again because the pod has changed, before the pod is requeued.
	maxConflicts   = 5
	settleInterval = time.Second
)

// binder takes the place of a profile's DefaultBinder. It paces bindings, gives them the plugins' annotations, and
// returns only when the outcome is certain. kube-scheduler frees a pod's place at any error, though the binding may
// still land. The kubelet would catch that for CPU and memory, but it knows nothing of Berth's limits.
type binder struct {
	framework.Framework
	pace pacer
	// custom is set if the profile has Bind plugins of its own, which are then only paced.
	custom bool
	// events is nil where there is no server to send events to.
	events *heldEvents
}

func newBinder(profile framework.Framework, pace pacer, held *heldEvents) binder {
	stock := []config.Plugin{{Name: names.DefaultBinder}}
	return binder{Framework: profile, pace: pace, events: held, custom: !slices.Equal(profile.ListPlugins().Bind.Enabled, stock)}
}

func (b binder) EventRecorder() events.EventRecorderLogger {
	if b.events == nil {
		return b.Framework.EventRecorder()
	}
	return holdingRecorder{b.Framework.EventRecorder(), b.ProfileName(), b.events}
}

func (b binder) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if b.custom {
		defer b.pace.enter(ctx)()
		return b.Framework.RunBindPlugins(ctx, state, pod, nodeName)
	}
	start := time.Now()
	status := fwk.AsStatus(b.bind(ctx, &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
			ResourceVersion: b.latestVersion(pod), Annotations: plugin.BindingAnnotations(state),
		},
		Target: v1.ObjectReference{Kind: "Node", Name: nodeName},
	}))
	metrics.FrameworkExtensionPointDuration.WithLabelValues(metrics.Bind, status.Code().String(), b.ProfileName()).Observe(metrics.SinceInSeconds(start))
	return status
}

// RunPostBindPlugins annotates a pod that was bound by an extender or a custom plugin, which are given no annotations.
func (b binder) RunPostBindPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) {
	binds := func(extender fwk.Extender) bool { return extender.IsBinder() && extender.IsInterested(pod) }
	if annotations := plugin.BindingAnnotations(state); len(annotations) > 0 && (b.custom || slices.ContainsFunc(b.Extenders(), binds)) {
		if _, err := b.patchStatus(ctx, corev1ac.Pod(pod.Name, pod.Namespace).WithUID(pod.UID).WithAnnotations(annotations)); err != nil {
			klog.FromContext(ctx).Error(err, "Could not annotate a bound pod", "pod", klog.KObj(pod))
		}
	}
	b.Framework.RunPostBindPlugins(ctx, state, pod, nodeName)
}

// latestVersion asks the informer, because the scheduler's copy of a pod is as old as its cycle.
func (b binder) latestVersion(pod *v1.Pod) string {
	if latest, err := b.SharedInformerFactory().Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name); err == nil {
		return latest.ResourceVersion
	}
	return pod.ResourceVersion
}

// bind returns nil if the pod is on the node, and an error once this binding can no longer put it there. The server
// applies a binding only to the resourceVersion that it names, so any later version of the pod settles the matter.
func (b binder) bind(ctx context.Context, binding *v1.Binding) error {
	for conflicts := 0; ; conflicts++ {
		sendErr := b.send(ctx, binding)
		if sendErr == nil {
			return nil
		}
		bindErr := fmt.Errorf("binding the pod to node %s: %w", binding.Target.Name, sendErr)
		stored := b.settle(ctx, binding, bindErr)
		switch {
		case stored == nil || stored.UID != binding.UID:
			return bindErr
		case stored.Spec.NodeName == binding.Target.Name:
			return nil
		case !apierrors.IsConflict(sendErr) || stored.Spec.NodeName != "" || stored.DeletionTimestamp != nil || conflicts == maxConflicts:
			return bindErr
		}
		binding = binding.DeepCopy()
		binding.ResourceVersion = stored.ResourceVersion
	}
}

func (b binder) send(ctx context.Context, binding *v1.Binding) error {
	defer b.pace.enter(ctx)()
	// A cacher exists under SchedulerAsyncAPICalls, and orders the binding among the pod's other writes.
	cacher := b.APICacher()
	if cacher == nil {
		klog.FromContext(ctx).V(3).Info("Attempting to bind pod to node", "pod", klog.KObj(binding), "node", klog.KRef("", binding.Target.Name))
		return util.BindPod(ctx, b.ClientSet(), binding)
	}
	onFinish, err := cacher.BindPod(binding)
	if err != nil {
		return err
	}
	return cacher.WaitOnFinish(ctx, onFinish)
}

// settle returns the pod at a later version than the failed binding's, or nil if it is gone. The pod keeps its place
// for as long as that takes. A refusal gets one try: it leaves doubt only if the client had sent the request before.
func (b binder) settle(ctx context.Context, binding *v1.Binding, bindErr error) (stored *v1.Pod) {
	_ = wait.PollUntilContextCancel(ctx, settleInterval, true, func(ctx context.Context) (bool, error) {
		pod, err := b.supersede(ctx, binding, bindErr)
		if err == nil {
			stored = pod
			return true, nil
		}
		// A proxy or a starting server can answer 404 too, so the watch has to agree.
		if refused(bindErr) || (apierrors.IsNotFound(err) && !b.watched(binding)) {
			return true, nil
		}
		klog.FromContext(ctx).V(2).Info("A binding's outcome is still unknown, so the pod keeps its place", "pod", klog.KObj(binding), "err", err)
		return false, nil
	})
	return stored
}

// supersede reads the pod, and if the binding could still apply to it, moves it on by recording the failure in it.
func (b binder) supersede(ctx context.Context, binding *v1.Binding, bindErr error) (*v1.Pod, error) {
	defer b.pace.enter(ctx)()
	pod, err := b.ClientSet().CoreV1().Pods(binding.Namespace).Get(ctx, binding.Name, metav1.GetOptions{})
	if err != nil || pod.ResourceVersion != binding.ResourceVersion || pod.Spec.NodeName != "" {
		return pod, err
	}
	// The probe time makes this a change even if the pod has failed in the same way before.
	failed := corev1ac.PodCondition().WithType(v1.PodScheduled).WithStatus(v1.ConditionFalse).
		WithReason(v1.PodReasonSchedulerError).WithMessage(bindErr.Error()).WithLastProbeTime(metav1.Now())
	pod, err = b.patchStatus(ctx, corev1ac.Pod(pod.Name, pod.Namespace).WithResourceVersion(pod.ResourceVersion).
		WithStatus(corev1ac.PodStatus().WithConditions(failed)))
	if err == nil && pod.ResourceVersion == binding.ResourceVersion {
		return nil, errors.New("the pod's status is unchanged")
	}
	return pod, err
}

func (b binder) watched(binding *v1.Binding) bool {
	pod, err := b.SharedInformerFactory().Core().V1().Pods().Lister().Pods(binding.Namespace).Get(binding.Name)
	return err == nil && pod.UID == binding.UID
}

// patchStatus uses the only right that a scheduler has to write to a pod. It covers annotations too.
func (b binder) patchStatus(ctx context.Context, change *corev1ac.PodApplyConfiguration) (*v1.Pod, error) {
	patch, err := json.Marshal(change)
	if err != nil {
		return nil, err
	}
	return b.ClientSet().CoreV1().Pods(*change.Namespace).Patch(ctx, *change.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
}

// refused reports whether the server said no, as against saying nothing or failing part-way. A conflict is left in
// doubt, since it is also the answer to a retry of a binding that worked.
func refused(err error) bool {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return false
	}
	code := answer.Status().Code
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusConflict && code != http.StatusRequestTimeout
}

const (
	// bindingsInFlight leaves room for events and watches among the 100 streams of one connection to an API server.
	bindingsInFlight = 32
	slowBinding      = time.Second
)

// pacer bounds the bindings in flight, and the scheduling loop waits its turn behind them. The loop can outrun an API
// server, and thousands of requests at once would each open a connection and pay for a TLS handshake.
type pacer chan struct{}

// enter waits for a place, and returns the function that gives it up. A slow request loses its place, so that pods
// stuck in an admission webhook can't hold up the rest.
func (p pacer) enter(ctx context.Context) (leave func()) {
	select {
	case p <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	slow := time.AfterFunc(slowBinding, func() { <-p })
	return func() {
		if slow.Stop() {
			<-p
		}
	}
}

// extenderTimeout is twice the time that an API server gives a request by default.
const extenderTimeout = 2 * time.Minute

// extenderBinder paces an extender's bindings. It can't revoke one whose answer was lost, so it keeps the pod's place
// until the pod is bound or deleted, or for extenderTimeout.
type extenderBinder struct {
	fwk.Extender
	// ctx is the scheduler's, since Bind takes none.
	ctx   context.Context
	cache cache.Cache
	pace  pacer
}

func (e extenderBinder) Bind(binding *v1.Binding) error {
	leave := e.pace.enter(e.ctx)
	err := e.Extender.Bind(binding)
	leave()
	// After an ignorable extender's error the scheduler binds the pod to the same node itself.
	if _, lost := errors.AsType[*url.Error](err); !lost || utilnet.IsConnectionRefused(err) || e.IsIgnorable() {
		return err
	}
	pod := &v1.Pod{ObjectMeta: binding.ObjectMeta}
	timedOut := wait.PollUntilContextTimeout(e.ctx, settleInterval, extenderTimeout, true, func(context.Context) (bool, error) {
		assumed, err := e.cache.IsAssumedPod(pod)
		return !assumed, err
	}) != nil
	if known, getErr := e.cache.GetPod(pod); !timedOut && getErr == nil && known.Spec.NodeName == binding.Target.Name {
		return nil
	}
	return err
}
