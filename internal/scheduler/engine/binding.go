package engine

import (
	"context"
	"errors"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

const (
	// bindingsInFlight leaves room for events and watches among the 100 streams of one connection to an API server.
	bindingsInFlight = 32
	slowBinding      = time.Second

	confirmInterval = time.Second
	confirmTimeout  = 2 * time.Minute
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

// carefulBinder paces a profile's bindings, and finds out whether one whose answer was lost took effect.
// kube-scheduler takes it to have failed, and can give the pod's headroom or address to another before its watch shows
// otherwise. The kubelet would catch that for CPU and memory, but it knows nothing of Berth's limits.
type carefulBinder struct {
	framework.Framework
	pace pacer
}

func (p carefulBinder) RunBindPlugins(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	leave := p.pace.enter(ctx)
	status := p.Framework.RunBindPlugins(ctx, state, pod, nodeName)
	leave()
	if !status.IsError() || refused(status.AsError()) {
		return status
	}
	// The pod keeps its place for as long as this waits. The first look is delayed, to let a slow write land.
	bound := false
	_ = wait.PollUntilContextTimeout(ctx, confirmInterval, confirmTimeout, false, func(ctx context.Context) (bool, error) {
		stored, err := p.ClientSet().CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		bound = err == nil && stored.UID == pod.UID && stored.Spec.NodeName == nodeName
		return err == nil || apierrors.IsNotFound(err), nil
	})
	if bound {
		return nil
	}
	return status
}

// refused reports whether the server said no, as against saying nothing or failing part-way. A conflict is left in
// doubt, since it is also the answer to a retry of a binding that worked.
func refused(err error) bool {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return false
	}
	code := answer.Status().Code
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusConflict
}
