package engine

import (
	"context"
	"errors"
	"net/url"
	"time"

	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
)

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
