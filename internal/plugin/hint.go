package plugin

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"
)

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
