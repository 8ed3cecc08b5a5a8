package feed

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Poll calls check until ctx ends. The pause is shortest after a check that reports a change or a doubt, and otherwise grows fourfold
// up to longest. A signal on wake, which may be nil, makes the pause under way the shortest.
func Poll(ctx context.Context, shortest, longest time.Duration, wake <-chan struct{}, check func(context.Context) (changed bool)) {
	for pause := shortest; ctx.Err() == nil; pause = min(4*pause, longest) {
		if check(ctx) {
			pause = shortest
		}
		soon, due := time.After(shortest), time.After(pause)
		select {
		case <-ctx.Done():
		case <-due:
		case <-wake:
			select {
			case <-ctx.Done():
			case <-soon:
			}
		}
	}
}

// Allowed asks whether the client has a right. A review finds that out before the right is needed, and puts no refusal in the audit log.
func Allowed(ctx context.Context, client kubernetes.Interface, right authorizationv1.ResourceAttributes) (bool, error) {
	review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("asking for the right to %s %s: %w", right.Verb, right.Resource, err)
	}
	return review.Status.Allowed, nil
}
