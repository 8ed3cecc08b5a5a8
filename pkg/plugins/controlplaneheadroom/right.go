package controlplaneheadroom

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
)

const (
	reviewInterval = 30 * time.Second
	reviewTimeout  = 5 * time.Second
	// deniedInterval is short, since pods may be waiting for the right.
	deniedInterval = 4 * time.Second
	// confirmInterval is the wait before a denial is confirmed.
	confirmInterval = 250 * time.Millisecond
)

// resizeRight follows whether Berth may resize pods. A server that is starting may refuse what RBAC allows, so the
// right is taken to be held until it has been denied twice running. A failed review changes nothing.
type resizeRight struct {
	missing atomic.Bool
	due     chan struct{}
}

func newResizeRight() *resizeRight { return &resizeRight{due: make(chan struct{}, 1)} }

// recheck brings the next review forward.
func (r *resizeRight) recheck() {
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// follow reviews the right until ctx ends, and calls granted when it is no longer missing.
func (r *resizeRight) follow(ctx context.Context, client kubernetes.Interface, granted func()) {
	logger := klog.FromContext(ctx)
	for denied := false; ; {
		wait := reviewInterval
		switch allowed, err := mayResize(ctx, client); {
		case err != nil:
			wait = reviewTimeout
		case allowed:
			if denied = false; r.missing.Swap(false) {
				logger.Info("Berth may now resize pods, so it caps their memory on control-plane nodes")
				granted()
			}
		case !denied:
			denied, wait = true, confirmInterval
		default:
			if wait = deniedInterval; !r.missing.Swap(true) {
				logger.Error(nil, "Berth lacks the right to patch pods/resize, so control-plane nodes take only pods with a memory limit")
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-r.due:
		case <-time.After(wait):
		}
	}
}

func mayResize(ctx context.Context, client kubernetes.Interface) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "patch", Resource: "pods", Subresource: "resize"},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	// An authorizer that could not be reached has not said no.
	if !review.Status.Allowed && !review.Status.Denied && review.Status.EvaluationError != "" {
		return false, errors.New(review.Status.EvaluationError)
	}
	return review.Status.Allowed, nil
}
