package plugin

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"berth.dev/berth/internal/text"
)

const (
	waitingIndex = "berth.dev/waiting"
	// pause gathers a burst of changes into one retry, and lets the scheduler's cache take them in.
	pause = 250 * time.Millisecond
)

// Requeuer retries a profile's waiting pods after a change that raises no scheduler event. As with a queueing hint,
// a pod is retried only if the change might let it fit.
type Requeuer struct {
	ctx     context.Context
	handle  fwk.Handle
	pods    cache.Indexer
	refused *PodMap[struct{}]

	mu      sync.Mutex
	changes []change
	// flushes counts the batches of changes that have been dealt with.
	flushes atomic.Int64
}

type change struct {
	cause    string
	mightFit func(*v1.Pod) bool
	// anyWaiting widens it from the pods that the plugin refused to all that wait.
	anyWaiting bool
}

// NewRequeuer returns a Requeuer that works until ctx ends.
func NewRequeuer(ctx context.Context, handle fwk.Handle) (*Requeuer, error) {
	informer := handle.SharedInformerFactory().Core().V1().Pods().Informer()
	if _, indexed := informer.GetIndexer().GetIndexers()[waitingIndex]; !indexed {
		if err := informer.AddIndexers(cache.Indexers{waitingIndex: byWaitingFor}); err != nil {
			return nil, fmt.Errorf("indexing waiting pods: %w", err)
		}
	}
	return &Requeuer{ctx: ctx, handle: handle, pods: informer.GetIndexer(), refused: NewPodMap[struct{}](handle)}, nil
}

func byWaitingFor(obj any) ([]string, error) {
	if pod, ok := obj.(*v1.Pod); ok && pod.Spec.NodeName == "" {
		return []string{pod.Spec.SchedulerName}, nil
	}
	return nil, nil
}

// Cycle tracks one scheduling cycle of one pod.
type Cycle struct {
	requeuer *Requeuer
	pod      *v1.Pod
	flushes  int64
	refused  sync.Once
}

// Begin forgets the pod's last refusal. Call it from PreFilter, before reading anything that may change.
func (r *Requeuer) Begin(pod *v1.Pod) *Cycle {
	r.refused.Delete(pod)
	return &Cycle{requeuer: r, pod: pod, flushes: r.flushes.Load()}
}

// Refused records that the plugin has refused the pod on some node. It is cheap to call for every node.
func (c *Cycle) Refused() {
	c.refused.Do(func() {
		c.requeuer.refused.Set(c.pod, struct{}{})
		if c.requeuer.flushes.Load() != c.flushes {
			c.Retry("something changed during the pod's cycle")
		}
	})
}

// Retry has the pod retried shortly, for a refusal that may rest on something out of date.
func (c *Cycle) Retry(cause string) {
	c.requeuer.WakeWaiting(cause, func(pod *v1.Pod) bool { return pod.UID == c.pod.UID })
}

// WakeRefused shortly retries the pods that the plugin refused in their last cycle and that might now fit. A nil
// mightFit means all of them. It never blocks, and calls mightFit later, from another goroutine.
func (r *Requeuer) WakeRefused(cause string, mightFit func(*v1.Pod) bool) {
	r.add(change{cause: cause, mightFit: mightFit})
}

// HasRefused reports whether any waiting pod was refused by the plugin in its last cycle.
func (r *Requeuer) HasRefused() bool { return len(r.refused.Pods()) > 0 }

// WakeWaiting is WakeRefused for a change that can also free the pods that other plugins refused.
func (r *Requeuer) WakeWaiting(cause string, mightFit func(*v1.Pod) bool) {
	r.add(change{cause: cause, mightFit: mightFit, anyWaiting: true})
}

func (r *Requeuer) add(c change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes = append(r.changes, c)
	if len(r.changes) == 1 {
		time.AfterFunc(pause, r.flush)
	}
}

func (r *Requeuer) flush() {
	r.mu.Lock()
	changes := r.changes
	r.changes = nil
	r.mu.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	// A cycle that records its refusal too late for the list below sees this count move.
	r.flushes.Add(1)
	refused, waiting := r.refused.Pods(), sync.OnceValue(r.waiting)

	logger, chosen := klog.FromContext(r.ctx), map[string]*v1.Pod{}
	for _, c := range changes {
		candidates := refused
		if c.anyWaiting {
			candidates = waiting()
		}
		for _, pod := range candidates {
			if chosen[string(pod.UID)] != nil {
				continue
			}
			retry := c.mightFit == nil || c.mightFit(pod)
			logRetry(logger, pod, c.cause, retry)
			if retry {
				chosen[string(pod.UID)] = pod
			}
		}
	}
	// The handle has no queue until the scheduler is built, and the informer has no pods until after that.
	if len(chosen) > 0 {
		r.handle.Activate(logger, chosen)
	}
}

func (r *Requeuer) waiting() []*v1.Pod {
	objects, _ := r.pods.ByIndex(waitingIndex, r.handle.ProfileName()) // It fails only for an unknown index.
	return text.Map(objects, func(object any) *v1.Pod { return object.(*v1.Pod) })
}

func logRetry(logger klog.Logger, pod *v1.Pod, cause string, retry bool) {
	switch verbose := logger.V(5); {
	case !verbose.Enabled():
	case retry:
		verbose.Info("Retrying the pod, which might fit after a change", "pod", klog.KObj(pod), "change", cause)
	default:
		verbose.Info("Not retrying the pod, which a change can't help", "pod", klog.KObj(pod), "change", cause)
	}
}

// HintFor retries a pod when frees says that the change could help it. before is nil for an object that was added,
// and after for one that was deleted.
func HintFor[T any](resource fwk.EventResource, action fwk.ActionType, frees func(pod *v1.Pod, before, after *T) bool) fwk.ClusterEventWithHint {
	event := fwk.ClusterEvent{Resource: resource, ActionType: action}
	cause := event.Label()
	return fwk.ClusterEventWithHint{
		Event: event,
		QueueingHintFn: func(logger klog.Logger, pod *v1.Pod, oldObj, newObj any) (fwk.QueueingHint, error) {
			before, after, err := util.As[*T](oldObj, newObj)
			retry := err != nil || frees(pod, before, after)
			logRetry(logger, pod, cause, retry)
			if retry {
				return fwk.Queue, err
			}
			return fwk.QueueSkip, nil
		},
	}
}

// Hint is HintFor where the answer is the same for every pod.
func Hint[T any](resource fwk.EventResource, action fwk.ActionType, frees func(before, after *T) bool) fwk.ClusterEventWithHint {
	return HintFor(resource, action, func(_ *v1.Pod, before, after *T) bool { return frees(before, after) })
}

// OnChange calls changed for each change after the informer's first list, with nil as in HintFor.
func OnChange[T any](informer cache.SharedInformer, changed func(before, after *T)) error {
	_, err := follow(informer, false, changed)
	return err
}

// OnEach is OnChange with the first list included. What it returns says when changed has seen that list.
func OnEach[T any](informer cache.SharedInformer, changed func(before, after *T)) (cache.InformerSynced, error) {
	return follow(informer, true, changed)
}

func follow[T any](informer cache.SharedInformer, withFirstList bool, changed func(before, after *T)) (cache.InformerSynced, error) {
	call := func(oldObj, newObj any) {
		if before, after, err := util.As[*T](oldObj, newObj); err == nil && (before != nil || after != nil) {
			changed(before, after)
		}
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if withFirstList || !initial {
				call(nil, obj)
			}
		},
		UpdateFunc: call,
		DeleteFunc: func(obj any) { call(obj, nil) },
	})
	if err != nil {
		return nil, err
	}
	return registration.HasSynced, nil
}

// NodeOf returns the node whose room a pod takes up. The scheduler reports a deleted nominee as an assigned pod.
func NodeOf(pod *v1.Pod) string {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName
	}
	return pod.Status.NominatedNodeName
}

// MembershipChanged reports whether a waiting pod changed in what decides its pools and its exemption.
func MembershipChanged(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return false
	}
	return !maps.Equal(before.Labels, after.Labels) ||
		!equality.Semantic.DeepEqual(before.Spec.Tolerations, after.Spec.Tolerations) ||
		!equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences)
}
